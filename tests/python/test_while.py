"""Loops that data ends."""

import re
from dataclasses import replace

import numpy as np
import pytest

import warploom
from tests.support.compare import assert_close, random_inputs, written_arrays
from tests.support.paths import INTERPRETER, SM_90
from tests.support.random_programs import random_program

COLLATZ = """kernel collatz(x: i64[N]) -> (steps: i32[N]) {
  for i in 0..N {
    var n: i64 = x[i]
    while n != 1 { n = n // 2 if n % 2 == 0 else 3 * n + 1; steps[i] += 1 }
  }
}"""
HALVING = "kernel halve(inout x: f32[N]) -> (steps: i32) { while max(x[k] for k) > 1 { x[i] *= 0.5; steps += 1 } }"


def test_each_point_has_its_own_count(path):
    assert path.kernel(COLLATZ)(np.tile([1, 2, 27, 6, 97], 999)).tolist() == [0, 1, 111, 8, 118] * 999


@pytest.mark.parametrize("count", [5, 40_000])
def test_a_loop_around_parallel_work(path, count):
    kernel = path.kernel(HALVING)
    for largest, steps in ((100, 7), (1, 0), (3, 2)):
        x = np.linspace(0, largest, count, dtype=np.float32)
        assert (kernel(x), x[-1]) == (steps, largest / 2**steps)


def test_explain_says_that_the_host_waits():
    assert "the host waits" in SM_90.kernel(HALVING).explain(sizes={"N": 1 << 20})
    assert "the host waits" not in SM_90.kernel(COLLATZ).explain(sizes={"N": 1 << 20})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in 0..N { if x[i] > 2 { break }; y[i] = x[i] }", [1, 2, 0, 0]),
        ("for i in N - 1..-1 step -1 { y[i] = x[i]; if x[i] < 5 { break } }", [0, 0, 4, 8]),
        ("for i in 0..N { for j in 0..1_000_000_000_000 { if j > i { break } else { y[i] += x[j] } } }", [1, 3, 7, 15]),
        ("var i: i32; while true { if x[i] == 4 { break }; i += 1; y[i] = 1 }", [0, 1, 1, 0]),
        ("for i in 0..N { while y[i] < x[i] { var j: i32; while j < 3 { j += 1; y[i] += 1 } } }", [3, 3, 6, 9]),
        ("for t in 0..1_000_000_000_000 { y[i] += x[i]; if y[3] > 20 { break } }", [3, 6, 12, 24]),
        ("for i in 0..N { y[i] = 5; break }", [5, 0, 0, 0]),
    ],
)
def test_where_a_loop_ends(path, body, expected):
    text = f"kernel k(x: f32[N]) -> (y: f32[N]) {{ {body} }}"
    for kernel in (INTERPRETER.kernel(text), path.kernel(text)):
        assert kernel(np.float32([1, 2, 4, 8])).tolist() == expected


def test_what_such_a_loop_cannot_do():
    with pytest.raises(warploom.Error, match="has no gradient"):
        INTERPRETER.kernel(HALVING.replace("steps: i32", "steps: f32")).grad()


def respelled(program, seed):
    """The same program as the callee of another, with some of its loops as `while` and some ended by `break`."""
    choices = np.random.default_rng(seed)

    def loop(found):
        index, begin, end, step = found[1], found[2], found[3], int(found[4] or 1)
        goes_on = "<" if step > 0 else ">"
        forms = [
            found[0],
            f"var next_{index}: i64 = {begin}; let end_{index} = {end}\n"
            f"while next_{index} {goes_on} end_{index} {{ let {index} = next_{index}; next_{index} += {step}",
            f"let end_{index} = {end}\nfor {index} in {begin}..end_{index} + {step} * 9 step {step} {{\n"
            f"if not {index} {goes_on} end_{index} {{ break }}",
        ]
        return forms[choices.integers(3)]

    text = str(program)
    signature = text[: text.index("{")].replace("random", "caller")
    names = {role: ", ".join(a.name for a in program.arrays if a.role == role) for role in ("in", "inout", "out")}
    callee = re.sub(r"for (\w) in (.*?)\.\.(.*?)(?: step (-?\d))? \{$", loop, text, flags=re.M)
    return f"{callee}{signature}{{ {names['out']} = random({names['in']}, {names['inout']}) }}"


def test_random_programs_mean_the_same(path, long):
    for seed in range(300 if long else 3):
        program = random_program(f"while {path} {seed}")
        # When a narrow sum is rounded depends on the loops around it.
        program = replace(program, arrays=tuple(replace(a, type=a.type.replace("bf16", "f32")) for a in program.arrays))
        plain = INTERPRETER.kernel(str(program))
        inputs = random_inputs(plain, program.sizes, seed, exact=True)
        expected = written_arrays(plain, INTERPRETER, inputs, program.sizes)
        text = respelled(program, seed)
        for name, found in written_arrays(path.kernel(text), path, inputs, program.sizes).items():
            assert_close(found, expected[name], name=f"'{name}' at {program.sizes} of\n{text}\n")
