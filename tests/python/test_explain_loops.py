"""`explain` says where each loop went, and why, under every kind of schedule."""

import re

import pytest

from tests import ROOT
from tests.support.paths import CPU, SM_90

MATMUL = "kernel k(a: f16[M, K], b: f16[K, N]) -> (c: f32[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"
DIFFUSION = """kernel k(inout a: f32[T, N]) {
  for t in 1..T { for i in 1..N { a[t, i] = a[t - 1, i] + a[t - 1, i - 1] } }
}"""


def loops_of(path, text, **sizes):
    """By index: the place and the reason."""
    explanation = path.kernel(text).explain(sizes=sizes)
    rows = re.findall(r"^  for (\w+)  +(\S.*?)  +(.*)$", explanation, re.MULTILINE)
    return {index: (place, reason) for index, place, reason in rows}


def places_of(path, text, **sizes):
    return {index: place for index, (place, _) in loops_of(path, text, **sizes).items()}


@pytest.mark.parametrize(
    ("path", "inner"), [(CPU.with_settings(threads=2), "threads, SIMD lanes"), (SM_90, "grid, block.x")], ids=str
)
def test_a_time_loop_is_on_the_host_because_of_two_accesses(path, inner):
    loops = loops_of(path, DIFFUSION, T=10, N=1 << 20)
    assert (loops["t"][0], loops["i"][0]) == ("host, in order", inner)
    assert re.search(r"read of a\[t - 1, i\].* write to a\[t, i\]", loops["t"][1])


def test_a_map_around_a_grid_binding_is_on_the_host():
    text = "kernel k(x: f32[R, C]) -> (y: f32[R, C]) { for r in 0..R { for c in 0..C @grid.x { y[r, c] = x[r, c] } } }"
    assert loops_of(SM_90, text, R=4, C=64) == {
        "r": ("host, in order", "it is outside the bound loops"),
        "c": ("grid.x", "as bound"),
    }


def test_a_recurrence_on_the_cpu_names_its_accesses():
    text = "kernel k(inout a: f32[R, C]) { for r in 0..R { for c in 1..C { a[r, c] += a[r, c - 1] * a[r, c - 1] } } }"
    loops = loops_of(CPU.with_settings(threads=2), text, R=512, C=512)
    assert loops["r"][0].startswith("threads")
    assert loops["c"][0] == "in order"
    assert "a[r, c - 1]" in loops["c"][1]


@pytest.mark.parametrize(
    ("path", "places"),
    [
        (CPU.with_settings(threads=2), ["threads, registers", "threads, SIMD lanes", "in order"]),
        (SM_90.with_settings(split_k=1), ["grid, warp", "grid, warp", "matrix units"]),
        (SM_90.with_settings(split_k=2), ["grid, warp", "grid, warp", "grid, matrix units"]),
    ],
    ids=["cpu", "gpu", "split"],
)
def test_the_loops_of_a_product(path, places):
    assert places_of(path, MATMUL, M=1024, N=1024, K=1024) == dict(zip("mnk", places, strict=True))


def test_the_loops_of_attention():
    text = (ROOT / "examples" / "attention.loom").read_text(encoding="utf-8")
    places = places_of(SM_90, text, B=4, H=16, S=2048, D=128)
    assert places == {"b": "grid", "h": "grid", "i": "grid, warp", "j": "in order", "d": "matrix units"}
