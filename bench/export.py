"""Times an exported kernel, built by plain nvcc, beside the same kernel compiled at its call."""

import argparse
import ctypes
import functools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

import warploom
from bench import timing
from bench.workloads import Compute

KERNEL = Path(__file__).parents[1] / "examples" / "linear_gelu.loom"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
SHAPES = [(4096, 4096, 4096), (16, 8192, 1024)]


def build(command: Path, folder: Path, target: str, sizes: Mapping[str, int]) -> ctypes.CDLL:
    source, library = folder / ("layer.cpp" if target == "cpu" else "layer.cu"), folder / "layer.so"
    flags = [f"--size={name}={value}" for name, value in sizes.items()]
    subprocess.run([command, "compile", KERNEL, f"--target={target}", "--untuned", *flags, "-o", source], check=True)
    if target == "cpu":
        compiler = ["c++", "-std=c++20", "-fopenmp", "-fPIC"]
    else:
        chip = target.removeprefix("sm_").replace("90", "90a")
        compiler = [NVCC or "nvcc", "-gencode", f"arch=compute_{chip},code=sm_{chip}", "-Xcompiler", "-fPIC"]
    subprocess.run([*compiler, "-shared", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def launcher(library: ctypes.CDLL, sizes: Mapping[str, int], device: str) -> Compute:
    """A function from x, w and bias to y, on the current stream."""
    library.layer_launch.restype = library.layer_scratch_needed.restype = ctypes.c_char_p
    numbers, scratch = list(map(ctypes.c_int64, sizes.values())), (ctypes.c_size_t * 5)()
    assert library.layer_scratch_needed(*numbers, scratch) is None
    lent = [torch.zeros(scratch[field] + 256, dtype=torch.uint8, device=device) for field in (1, 3)]

    def launch(*inputs: Tensor) -> Tensor:
        scratch[0], scratch[2] = ((memory.data_ptr() + 255) // 256 * 256 for memory in lent)
        y = inputs[0].new_empty(sizes["M"], sizes["N"])
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if y.is_cuda else None)
        arrays = [ctypes.c_void_p(x.data_ptr()) for x in (*inputs, y)]
        assert library.layer_launch(*arrays, *numbers, scratch, stream) is None
        return y

    return launch


def operands(m: int, k: int, n: int, device: str) -> timing.Inputs:
    return tuple(torch.randint(-2, 3, shape, device=device).bfloat16() for shape in ((m, k), (n, k), (n,)))


def checked_pair(command: Path, folder: Path, inputs: timing.Inputs) -> dict[str, Compute]:
    """Both ways to run the kernel. Raises unless they agree on `inputs`."""
    x, w, _ = inputs
    kernel = warploom.load(KERNEL, target="cuda" if x.is_cuda else "cpu", use_tuned=False)
    sizes = dict(zip(kernel.sizes, (*x.shape, len(w)), strict=True))
    exported = launcher(build(command, folder, kernel.target(*inputs), sizes), sizes, x.device.type)
    torch.testing.assert_close(exported(*inputs), kernel(*inputs))
    return {"exported": exported, "just in time": kernel}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.export", description=__doc__)
    parser.add_argument("--command", type=Path, default=Path("build/warploom"))
    command = parser.parse_args().command
    if not (NVCC and torch.cuda.is_available()):
        sys.exit("this needs nvcc and a GPU")
    torch.cuda.set_stream(torch.cuda.Stream())
    for shape in SHAPES:
        sets = timing.input_sets(functools.partial(operands, *shape, "cuda"))
        with tempfile.TemporaryDirectory() as folder:
            pair = checked_pair(command, Path(folder), sets[0])
        times = timing.side_by_side({name: timing.prepare(run, sets) for name, run in pair.items()}, 9)
        print(shape, *(f"{name}: {us:.1f} us" for name, us in times.items()), sep="  ")


if __name__ == "__main__":
    main()
