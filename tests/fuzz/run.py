"""Seeds and runs the fuzzer for each reader. The printed IR and JSON seeds come from the built command."""

import argparse
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.loom"))
CALLER = b"""
kernel bits(x: u32[N], inout z: c64[N]) -> (y: u64[N], last: f32) {
  y[i] = u64(~x[i]) * 0x9E3779B97F4A7C15 // 3
  for i in 0..N { z[i] *= exp(2j * f4e2m1(x[i])); if bitcast(f32, x[i]) > 0 { last = atan2(i, 2); break } }
}
kernel caller(q: f16[2, S, 8], x: u32[N], inout z: c64[N]) -> (o: f16[2, S, 8]) {
  let y, last = bits(x, z)
  o = window(q, q, q)
}
"""
READERS = ["language", "ir", "json", "einsum", "npy", "npz", "safetensors", "index"]


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(save):
    file = io.BytesIO()
    save(file, x=np.ones((2, 3), "f4"), y=np.arange(3))
    return file.getvalue()


def safetensors(dtype, shape, size):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}, "__metadata__": {"a": "b"}})
    return len(header).to_bytes(8, "little") + header.encode() + bytes(size)


def emitted(command, form):
    for example in EXAMPLES[::3]:
        for stage in ("loops", "tiles", "threads"):
            flags = ["--target", "sm_90", "--emit", form, "--stage", stage]
            yield subprocess.run([command, "compile", example, *flags], capture_output=True, check=True).stdout


def seeds(reader, command):
    if reader == "language":
        generic = EXAMPLES[0].with_name("generic").joinpath("attention.loom").read_bytes()
        return [example.read_bytes() for example in EXAMPLES] + [generic + CALLER]
    if reader == "einsum":
        return [b"ik,kj->ij", b"...ii->...i", b"ab,bc,cd,da", b"bqhd, bkhd -> bhqk", b",i->"]
    if reader == "npy":
        arrays = [np.ones((2, 3), ">f4", order="F"), np.float16(1), np.zeros((0, 2), "u8"), np.ones(3, bool)]
        return [npy(np.asarray(array), (version, 0)) for array in arrays for version in (1, 2, 3)]
    if reader == "npz":
        return [npz(np.savez), npz(np.savez_compressed)]
    if reader == "index":
        return [b'{"metadata": {"total_size": 8}, "weight_map": {"x": "a.safetensors", "w": "b.safetensors"}}']
    if reader == "safetensors":
        return [safetensors("BF16", [2, 3], 12), safetensors("I64", [], 8), safetensors("F8_E4M3", [0], 0)]
    return emitted(command, reader)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the fuzzer's build folder, inside the main one")
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=READERS)
    options = parser.parse_args()
    for reader in options.readers:
        corpus = options.folder / "corpus" / reader
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds(reader, options.folder.parent / "warploom")):
            (corpus / f"seed-{number}").write_bytes(seed)
        limits = ["-seed=1", f"-max_total_time={options.seconds}", "-timeout=20", f"-artifact_prefix={corpus}-"]
        environment = os.environ | {"WARPLOOM_READER": reader}
        done = subprocess.run([options.folder / "fuzz_readers", corpus, *limits], env=environment, capture_output=True)
        log = done.stderr.decode(errors="replace")
        if done.returncode != 0:
            sys.exit(f"{reader}: {log[-8000:]}")
        print(f"{reader}: {log.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
