"""Generated source grows in step with the program, up to the language's limits, and stays right."""

import numpy as np
import pytest

import warploom
from tests.support import command


def kernel(body):
    return f"kernel k(x: f32[N]) -> (y: f32[N]) {{\n{body}\n}}"


def chain(link):
    def program(count):
        links = (f"let t{n + 1}[i in 0..N] = {link.replace('T', f't{n}')}" for n in range(count))
        return kernel("\n".join(["let t0[i] = x[i]", *links, f"y[i] = t{count}[i]"]))

    return program


def pads(count):
    return kernel("y[i] = " + " + ".join(f"pad(x[i + {n - count // 2}], 0)" for n in range(count)))


def clamps(count):
    return kernel("y[i] = x[" + "min(max(" * count + "i" + " - 1, 0), N - 1)" * count + "]")


def selects(count):
    return kernel("y[i] = " + "".join(f"x[i] * {n} if i < {n} else " for n in range(count)) + "0")


def loops(end):
    def program(count):
        heads = "".join(f"for i{n} in 0..{end.replace('OUTER', f'i{n - 1}') if n else 'N'} {{\n" for n in range(count))
        return kernel(f"{heads}y[i0] += x[i{count - 1}]" + "}" * count)

    return program


PROGRAMS = {
    "rolls": (chain("T[i - 1 if i > 0 else N - 1]"), 40),
    "halves": (chain("T[i // 2 + i % 2]"), 40),
    "squares": (chain("T[i] * T[i] - T[i]"), 40),
    "stencils": (chain("pad(T[i - 1], 0) - pad(T[i + 1], 0)"), 20),
    "pads": (pads, 390),
    "clamps": (clamps, 60),
    "selects": (selects, 96),
    "loops": (loops("N"), 60),
    "triangles": (loops("OUTER + 1"), 60),
}


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_twice_the_program_gives_about_twice_the_source(tmp_path, name, target):
    program, count = PROGRAMS[name]

    def source_bytes(length):
        (tmp_path / "k.loom").write_text(program(length))
        return len(command.warploom("compile", tmp_path / "k.loom", "--target", target, "--size", "N=1000").stdout)

    assert source_bytes(count) < min(3 * source_bytes(count // 2), 500_000)


@pytest.mark.parametrize(
    ("name", "count", "length"),
    [("rolls", 20, 50), ("pads", 9, 300), ("pads", 70, 300), ("clamps", 15, 50), ("triangles", 14, 3)],
)
def test_long_programs_stay_right(name, count, length):
    text, x = PROGRAMS[name][0](count), np.arange(length, dtype=np.float32)
    expected = warploom.kernel(text, target="interpreter")(x)
    np.testing.assert_array_equal(warploom.kernel(text, target="sm_90", emulate=True)(x), expected)
