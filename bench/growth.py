"""How warploom's own compile time and memory grow from 50 to 500 statements. The vendor's compiler does not run."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path


def chain(count: int) -> str:
    lets = "".join(f"let t{n + 1}[i] = t{n}[i] * 1.5 + x[i]\n" for n in range(count))
    return f"kernel k(x: f32[N]) -> (y: f32[N]) {{\nlet t0[i] = x[i]\n{lets}y[i] = t{count}[i]\n}}"


def one_loop(count: int) -> str:
    stores = "".join(f"a[i, {n + 1}] = a[i, {n}] * 2\n" for n in range(count))
    return f"kernel k(inout a: f32[N, 600]) {{ for i in 0..N {{\n{stores}}} }}"


def stencils(count: int) -> str:
    pair = "for i in 1..N - 1 { a[i] = b[i - 1] + b[i + 1] }\nfor i in 1..N - 1 { b[i] = a[i - 1] + a[i + 1] }\n"
    return f"kernel k(inout a: f32[N], inout b: f32[N]) {{\n{pair * (count // 2)}}}"


def normalisations(count: int) -> str:
    pairs = "".join(
        f"let s{n}[r] = sum(t{n}[r, c] for c)\nlet t{n + 1}[r, c] = t{n}[r, c] / s{n}[r]\n" for n in range(count // 2)
    )
    head = "kernel k(x: f32[R, C]) -> (y: f32[R, C]) {\nlet t0[r, c] = x[r, c]\n"
    return f"{head}{pairs}y[r, c] = t{count // 2}[r, c]\n}}"


def cost(command: Path, program: Callable[[int], str], count: int) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".loom") as file:
        file.write(program(count))
        file.flush()
        words = [str(command), "compile", file.name, "--target", "sm_90"]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    return "failed" if status else f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss // 1024} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.growth", description=__doc__)
    parser.add_argument("--command", type=Path, default=Path("build/warploom"))
    command = parser.parse_args().command
    for program in (chain, one_loop, stencils, normalisations):
        print(f"{program.__name__:16}", *(f"{count}: {cost(command, program, count):20}" for count in (50, 500)))


if __name__ == "__main__":
    main()
