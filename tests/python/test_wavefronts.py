"""Recurrences in two dimensions, which run by diagonals, and reductions over corners."""

import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import CPU, GFX942, SM_90

HEAD = "kernel k(x: i32[B, M, N], inout c: i32[B, M + 2, N + 8])"
FORWARDS = "for i in 1..M + 1 { for j in 4..N + 4"
BACKWARDS = "for i in M..0 step -1 { for j in N + 3..3 step -1"
RECURRENCES = {
    "alignment": (FORWARDS, "min(c[b, i - 1, j - 1], min(c[b, i - 1, j], c[b, i, j - 1]))"),
    "integral image": (FORWARDS, "c[b, i - 1, j] + c[b, i, j - 1] - c[b, i - 1, j - 1]"),
    "relaxation": (FORWARDS, "(c[b, i - 1, j + 1] + c[b, i, j - 1] + c[b, i, j + 1] + c[b, i + 1, j - 1]) // 4"),
    "two ahead": (FORWARDS, "max(c[b, i - 1, j + 2], c[b, i, j - 2] - c[b, i, j - 1] // 2)"),
    "backwards": (BACKWARDS, "max(c[b, i + 1, j], c[b, i, j + 1]) - c[b, i + 1, j + 1] // 2"),
    "too far ahead": (FORWARDS, "max(c[b, i - 1, j + 3], c[b, i, j - 1] // 2 + c[b, i, j - 2] // 2)"),
}


def text_of(name):
    loops, value = RECURRENCES[name]
    return f"{HEAD} {{ for b in 0..B {{ {loops} {{ c[b, i, j] = x[b, i - 1, j - 4] + {value} }} }} }} }}"


@pytest.mark.parametrize("name", RECURRENCES)
@pytest.mark.parametrize(("path", "rows", "columns"), [(SM_90, 17, 50), (GFX942, 70, 16)], ids=str)
def test_it_keeps_its_meaning(name, path, rows, columns):
    kernel = assert_matches_interpreter(text_of(name), path, exact=True, B=2, M=rows, N=columns)
    assert ("wavefront" in kernel.explain(sizes={"B": 2, "M": rows, "N": columns})) == (name != "too far ahead")


@pytest.mark.parametrize("path", [SM_90, CPU], ids=str)
@pytest.mark.parametrize(
    "value", ["sum(x[a, b] for a in 0..i + 1, b in 0..j + 1)", "max(x[a, b] for a in i..M, b in 0..j) + x[i, j]"]
)
def test_a_reduction_over_a_corner_goes_an_axis_at_a_time(path, value):
    text = f"kernel k(x: f32[M, N]) -> (y: f32[M, N]) {{ y[i, j] = {value} }}"
    kernel = assert_matches_interpreter(text, path, exact=True, M=33, N=35)
    assert "row_totals" in kernel.explain(sizes={"M": 33, "N": 35})


def test_a_loop_that_data_ends_stays_in_order():
    text = text_of("alignment").replace("{ c[b, i, j] =", "{ if x[b, i - 1, j - 4] > 2 { break }; c[b, i, j] =")
    assert_matches_interpreter(text, SM_90, exact=True, B=2, M=17, N=20)


def test_many_small_problems_keep_a_thread_each():
    assert "wavefront" not in SM_90.kernel(text_of("alignment")).explain(sizes={"B": 1 << 20, "M": 20, "N": 20})
