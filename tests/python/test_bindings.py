"""Loops that the user binds to levels, and the two hazards of widening a kernel."""

import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.paths import GFX942, SM_90

ACROSS_THE_FOLD = """kernel shares(x: f32[R, C], inout total: f32[R]) -> (y: f32[R, C]) {
  for r in 0..R OUTER {
    for c in 0..C INNER { total[r] += x[r, c] }
    for c in 0..C INNER { y[r, c] = x[r, c] * total[r] }
  }
}"""
REPEATED_UPDATE = """kernel counts(x: f32[R, C], inout count: i32[R]) -> (y: f32[R, C]) {
  for r in 0..R OUTER {
    count[r] += 1
    for c in 0..C INNER { y[r, c] = x[r, c] + 1 }
  }
}"""
hazards = pytest.mark.parametrize("text", [ACROSS_THE_FOLD, REPEATED_UPDATE], ids=["across", "repeated"])


def bound(text, outer="", inner=""):
    return text.replace("OUTER", outer).replace("INNER", inner)


def source(text, **sizes):
    return SM_90.kernel(text).source(sizes=sizes)


@pytest.fixture
def shuffled():
    warploom.emulator.configure(seed=7)
    yield
    warploom.emulator.configure()


@hazards
def test_the_automatic_schedule_avoids_the_hazard(text, shuffled):
    assert_matches_interpreter(bound(text), SM_90, exact=True, R=5, C=1500)


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        (ACROSS_THE_FOLD, r"total\[r\] at \S*:3:.* total\[r\] at \S*:4:"),
        (REPEATED_UPDATE, r"count\[r\] at \S*:3:.* at \S*:4:"),
    ],
    ids=["across", "repeated"],
)
def test_a_grid_binding_is_refused_with_both_statements(text, statements):
    with pytest.raises(warploom.Error, match=r"cannot be bound to @grid\.y: .*" + statements):
        source(bound(text, "@grid.x", "@grid.y"), R=5, C=100)


@hazards
@pytest.mark.parametrize(
    ("path", "outer", "inner"),
    [(SM_90, "@grid.x", "@block.x(96)"), (SM_90, "@block.y", "@block.x(20)"), (GFX942, "@warp", "@lane")],
    ids=["block", "rows of a block", "lanes"],
)
def test_a_block_binding_gets_its_barriers(text, path, outer, inner, shuffled):
    assert_matches_interpreter(bound(text, outer, inner), path, exact=True, R=11, C=301)


def test_a_temporary_that_a_bound_loop_writes_is_shared(shuffled):
    text = """kernel mirror(x: f32[R, C]) -> (y: f32[R, C], z: f32[R, 48]) {
      for r in 0..R @block.y(4) {
        var long: f32[C]; var short: f32[48]
        for c in 0..C @block.x { long[c] = x[r, c] * 2 }
        for c in 0..48 @block.x { short[c] = long[c % 7] + c }
        for c in 0..C @block.x { y[r, c] = long[C - 1 - c] }
        for c in 0..48 @block.x { z[r, c] = short[47 - c] }
      }
    }"""
    assert_matches_interpreter(text, SM_90, exact=True, R=10, C=75)


def test_all_six_axes_with_any_start_and_step():
    text = """kernel six(inout y: i32[9, 5, 4, 7, 20, 70]) {
      for a in 1..9 step 3 @grid.z { for b in 4..-1 step -2 @grid.y { for c in 0..4 @grid.x(3) {
        for d in 0..7 @block.z { for e in 19..2 step -1 @block.y { for f in e..70 step 2 @block.x {
          y[a, b, c, d, e, f] += 1
        } } }
      } } }
    }"""
    assert_matches_interpreter(text, SM_90, exact=True)


def test_loops_outside_a_binding_run_on_the_host():
    text = """kernel steps(inout a: f32[N], inout b: f32[N]) {
      for t in 0..3 {
        for i in 1..N @grid.x { b[i] = a[i - 1] + a[i] }
        for i in 0..N @block.x { a[i] = b[i] }
      }
    }"""
    assert_matches_interpreter(text, SM_90, exact=True, N=70)


def test_a_grid_reduction_inside_a_block_binding(shuffled):
    text = """kernel columns(x: f32[R, C]) -> (y: f32[C]) {
      for r in 0..R @grid.x(4) { for c in 0..C @block.x { y[c] += x[r, c] } }
    }"""
    assert_matches_interpreter(text, SM_90, exact=True, R=23, C=75)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for i in 1..N @grid.x { a[i, 0] = a[i - 1, 0] }", r"a\[i, 0\].* a\[i - 1, 0\]|a\[i - 1, 0\].* a\[i, 0\]"),
        ("for i in 0..N @block.x { for j in 0..N @lane { a[i, j] = 0 } }", "already has those threads"),
        ("for i in 0..N @block.y(64) { for j in 0..N @block.x(64) { a[i, j] = 0 } }", "exceeds the limit of 1024"),
        (
            "for i in 0..N { for j in 0..N @block.x(40) { a[i, j] = 0 }; for j in 0..N @lane { a[i, j] += 1 } }",
            "whole warps",
        ),
        (
            "for i in 0..N @block.y { for t in 0..i { for j in 0..N @block.x(64) { a[i, j] *= 2 }; a[i, t] += 1 } }",
            "bounds differ between them",
        ),
    ],
    ids=["race", "level twice", "too large", "part of a warp", "divergent barrier"],
)
def test_a_binding_that_cannot_hold_is_refused(body, reason):
    with pytest.raises(warploom.Error, match=reason):
        source(f"kernel bad(inout a: f32[N, N]) {{ {body} }}", N=50)
