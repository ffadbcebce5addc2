"""An exported kernel, built by plain nvcc, beside the same kernel compiled at its call. A dry run exports for `cpu`."""

import ctypes
import shutil
import subprocess

import pytest

import warploom
from tests.support import command

torch = pytest.importorskip("torch")

KERNEL = command.EXAMPLES / "linear_gelu.loom"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def build(folder, target, sizes):
    source, library = folder / ("layer.cpp" if target == "cpu" else "layer.cu"), folder / "layer.so"
    flags = [f"--size={name}={value}" for name, value in sizes.items()]
    command.warploom("compile", KERNEL, f"--target={target}", "--untuned", *flags, "-o", source)
    if target == "cpu":
        compiler = ["c++", "-std=c++20", "-fopenmp", "-fPIC"]
    else:
        architecture = target.removeprefix("sm_").replace("90", "90a")
        compiler = [NVCC, "-gencode", f"arch=compute_{architecture},code=sm_{architecture}", "-Xcompiler", "-fPIC"]
    subprocess.run([*compiler, "-shared", source, "-o", library], check=True)
    return ctypes.CDLL(library)


def launcher(library, sizes, device):
    """A function from x, w and bias to y, on the current stream."""
    library.layer_launch.restype = library.layer_scratch_needed.restype = ctypes.c_char_p
    numbers, scratch = list(map(ctypes.c_int64, sizes.values())), (ctypes.c_size_t * 5)()
    assert library.layer_scratch_needed(*numbers, scratch) is None
    lent = [torch.zeros(scratch[field] + 256, dtype=torch.uint8, device=device) for field in (1, 3)]

    def launch(*inputs):
        scratch[0], scratch[2] = ((memory.data_ptr() + 255) // 256 * 256 for memory in lent)
        y = inputs[0].new_empty(sizes["M"], sizes["N"])
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if y.is_cuda else None)
        arrays = [ctypes.c_void_p(x.data_ptr()) for x in (*inputs, y)]
        assert library.layer_launch(*arrays, *numbers, scratch, stream) is None
        return y

    return launch


@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (16, 8192, 1024)], ids=["square", "skinny"])
def test_an_export_gives_the_same_result_as_fast(path, tmp_path, shape):
    from bench import timing

    if path.hardware and not NVCC:
        pytest.skip("needs nvcc")
    kernel = warploom.load(KERNEL, target="cuda" if path.hardware else "cpu", use_tuned=False)
    m, k, n = shape if path.hardware else (extent // 64 + 16 for extent in shape)
    sizes = dict(zip(kernel.sizes, (m, k, n), strict=True))
    sets = timing.input_sets(
        lambda: tuple(torch.randint(-2, 3, x, device=path.device).bfloat16() for x in ((m, k), (n, k), (n,)))
    )
    exported = launcher(build(tmp_path, kernel.target(*sets[0]), sizes), sizes, path.device)
    torch.testing.assert_close(exported(*sets[0]), kernel(*sets[0]))
    if path.hardware:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            bursts = {"exported": timing.prepare(exported, sets), "just in time": timing.prepare(kernel, sets)}
            times = timing.side_by_side(bursts, 9)
        print(shape, {name: f"{us:.1f} us" for name, us in times.items()})
        assert times["exported"] < 1.1 * times["just in time"]
