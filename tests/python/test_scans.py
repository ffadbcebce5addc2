"""Recurrences that run as parallel scans: which loops do, and that they keep their meaning."""

import random

import numpy as np
import pytest

from tests.support import assert_matches_interpreter
from tests.support.compare import random_inputs
from tests.support.paths import CPU, GFX942, SM_90, multiprocessors

# In braces: the subscripts of point `p` at some step, in the order of the layout.
SCANS = {
    "in place on a copy": "y[{at}] = x[{at}]; for t in 1..T { y[{at}] += y[{last}] }",
    "sum so far": "y[{at}] = sum(x[{other}] for j in 0..t + 1)",
    "sum before": "y[{at}] = sum(x[{other}] if j < t else 0 for j)",
    "sum from here": "y[{at}] = sum(x[{other}] for j in t..T) - max(a[{other}] for j in t + 1..T)",
    "greatest": "y[{first}] = x[{first}]; for t in 1..T { y[{at}] = max(y[{last}], x[{at}]) }",
    "product": "for p in 0..P { var s: f32 = 1; for t in 0..T { s *= 1 + x[{at}] / 64; y[{at}] = s } }",
    "gated": "var s: f32[P]; for t in 0..T { s[p] = sigmoid(a[{at}]) * s[p] + x[{at}]; y[{at}] = s[p] }",
    "average": "for t in 0..T { h[p] += 0.25 * (x[{at}] - h[p]); y[{at}] = h[p] }",
    "returns": """for p in 0..P {
      var s: f32 = h[p]
      for t in T - 1..-1 step -1 { s = x[{at}] + (0 if a[{at}] > 2 else 0.9 * s); y[{at}] = s }
      h[p] = s
    }""",
    "last seen": "for p in 0..P { var s: f32; for t in 0..T { if a[{at}] > 2 { s = x[{at}] }; y[{at}] = s } }",
    "hash": "for p in 0..P { var s: i32; for t in 0..T { s = s * 31 + i32(x[{at}] * 9); y[{at}] = s % 101 } }",
    "two states": """for p in 0..P {
      var low: f32 = inf; var n: i32
      for t in 0..T step 2 { y[{at}] = low + n; low = min(low, x[{at}]); n += i32(a[{at}] > 0) }
    }""",
    "compaction": """for p in 0..P {
      var n: i64
      for t in 0..T { if a[{at}] > 0 { y[{count}] = x[{at}]; n += 1 } }
      h[p] = n
    }""",
}


def scan_text(name, by_rows, type_name="f32"):
    steps = {"at": "t", "last": "t - 1", "first": "0", "other": "j", "count": "n"}
    body = SCANS[name]
    for word, step in steps.items():
        body = body.replace(f"{{{word}}}", f"p, {step}" if by_rows else f"{step}, p")
    shape = "[P, T]" if by_rows else "[T, P]"
    return f"kernel k(x: {type_name}{shape}, a: {type_name}{shape}, inout h: f32[P]) -> (y: f32{shape}) {{ {body} }}"


def scans_in(kernel, **sizes):
    return [decisions["scan"] for decisions in kernel._decisions(sizes=sizes) if "scan" in decisions]


@pytest.mark.parametrize("by_rows", [True, False], ids=["rows", "columns"])
@pytest.mark.parametrize("name", SCANS)
def test_a_long_recurrence_is_a_scan(name, by_rows):
    assert scans_in(SM_90.kernel(scan_text(name, by_rows)), P=16, T=1 << 20) == ["look_back"]


def check_random_scan(seed, path):
    chance = random.Random(seed)
    name = list(SCANS)[seed % len(SCANS)]
    by_rows = chance.random() < 0.5
    settings = {
        "scan": chance.choice(["walk", "look_back"]),
        "threads": chance.choice([64, 128]),
        "unroll": 1 + seed % 2,
    }
    sizes = {"P": chance.choice([1, 3, 8, 24]), "T": chance.choice([333, 512, 701])}
    text = scan_text(name, by_rows, chance.choice(["f32", "bf16"]))
    path = path.with_settings(**settings) if path.is_gpu else path
    kernel = assert_matches_interpreter(text, path, seed=seed, **sizes)
    assert not path.is_gpu or scans_in(kernel, **sizes) == [settings["scan"]]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(len(SCANS) * (8 if metafunc.config.getoption("--long") else 1)))


def test_any_layout_and_settings(seed):
    check_random_scan(seed, [SM_90, GFX942][seed // 2 % 2])


@pytest.mark.parametrize("name", [name for name in SCANS if name.startswith("sum")])
def test_a_running_reduction_on_the_cpu(name):
    kernel = assert_matches_interpreter(scan_text(name, True), CPU, P=3, T=300)
    assert "takes a reduction on from the one before" in kernel.explain(sizes={"P": 3, "T": 300})


@pytest.mark.parametrize("name", SCANS)
def test_threads_of_a_cpu_share_a_scan(name):
    kernel = assert_matches_interpreter(scan_text(name, len(name) % 2 == 0), CPU.with_settings(threads=5), P=2, T=301)
    assert "part on threads" in kernel.explain(sizes={"P": 2, "T": 301})


@pytest.mark.parametrize("by_rows", [True, False], ids=["rows", "columns"])
def test_states_that_feed_each_other_go_in_stages(by_rows):
    shape, at = ("[P, T]", "p, t") if by_rows else ("[T, P]", "t, p")
    text = f"""kernel k(x: f32{shape}) -> (y: f32{shape}, worst: f32[P]) {{
      for p in 0..P {{
        var total: f32; var peak: f32
        for t in T - 1..-1 step -1 {{
          total += x[{at}]; peak = max(peak, total); y[{at}] = peak; worst[p] max= peak - total
        }}
      }}
    }}"""
    assert len(scans_in(SM_90.kernel(text), P=16, T=1 << 20)) == 2
    assert_matches_interpreter(text, SM_90.with_settings(scan="look_back"), exact=True, P=3, T=301)


def test_on_a_cpu_what_is_finite_in_order_stays_finite():
    text = (
        "kernel k(a: f32[T], x: f32[T]) -> (y: f32[T]) { var s: f32; for t in 0..T { s = a[t] * s + x[t]; y[t] = s } }"
    )
    a, x = np.full(400, 1e10, np.float32), np.zeros(400, np.float32)
    x[-2] = 1
    assert CPU.with_settings(threads=4).kernel(text)(a, x).tolist() == [0] * 398 + [1, 1e10]


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
def test_tiles_look_back_over_several_windows_on_one_multiprocessor(path):
    text = "kernel k(inout x: i32[T]) { for t in 1..T { x[t] += x[t - 1] } }"
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 9001, np.int32)
    expected = x.cumsum(dtype=np.int32).cumsum(dtype=np.int32)
    with multiprocessors(1):
        kernel = path.with_settings(scan="look_back", threads=64, unroll=1, vector=1).kernel(text)
        kernel(x)
        kernel(x)
    assert np.array_equal(x, expected)


@pytest.mark.parametrize("length", [0, 1, 2, 3])
def test_the_shortest_loops(length):
    path = SM_90.with_settings(scan="look_back")
    assert_matches_interpreter(scan_text("returns", True), path, P=2, T=length)


@pytest.mark.parametrize("way", ["walk", "look_back"])
def test_what_is_finite_in_order_stays_finite(way):
    """The factors of a run overflow together, but meet a state that is 0 or that the terms hold still."""
    text = """kernel k(a: f32[P, T], x: f32[P, T], inout h: f32[P]) -> (y: f32[P, T]) {
      for t in 0..T { h[p] = a[p, t] * h[p] + x[p, t]; y[p, t] = h[p] }
    }"""
    a = np.repeat(np.float32([[1e20], [2], [0.5]]), 1000, 1)
    x = np.repeat(np.float32([[0], [-1], [1]]), 1000, 1)
    h = np.float32([0, 1, 2])
    y = SM_90.with_settings(scan=way, threads=64, unroll=1).kernel(text)(a, x, h)
    assert h.tolist() == [0, 1, 2]
    assert np.array_equal(y, np.repeat(h[:, None], 1000, 1))


def test_nan_and_infinity_spread_as_in_order():
    text = scan_text("in place on a copy", True)
    inputs = random_inputs(SM_90.kernel(text), {"P": 3, "T": 700})
    inputs["x"][0, 300], inputs["x"][1, 5], inputs["x"][1, 600] = np.nan, np.inf, -np.inf
    inputs["x"][2] = 0
    inputs["x"][2, 3:6] = -3e38, 3e38, 3e38
    assert_matches_interpreter(text, SM_90, inputs)


def test_a_scan_leaves_the_row_that_it_was_fused_with(path):
    text = """kernel k(x: f32[P, T]) -> (y: f32[P, T]) {
      let top[p] = max(x[p, t] for t)
      let total[p] = sum(exp(x[p, t] - top[p]) for t)
      y[p, t] = sum(exp(x[p, j] - top[p]) for j in 0..t + 1) / total[p]
    }"""
    kernel = assert_matches_interpreter(text, path, P=3, T=300)
    assert not path.is_gpu or scans_in(kernel, P=3, T=300)


@pytest.mark.parametrize(
    "body",
    [
        "var s: bf16; for t in 0..T { s += x[t]; y[t] = s }",
        "var s: f32; for t in 0..T { s = s * s + x[t]; y[t] = s }",
        "var s: f32; for t in 0..T { if s < 9 { s += x[t] }; y[t] = s }",
        "for t in 2..T { y[t] = y[t - 1] + y[t - 2] + x[t] }",
        "var s: f32; for t in 0..T { s += x[t]; y[t // 2] = s }",
        "var n: i64; for t in 0..T { y[n] = x[t]; if x[t] > 0 { n += 1 } }",
    ],
)
def test_other_loops_stay_in_order(body):
    assert not scans_in(SM_90.kernel(f"kernel k(x: f32[T]) -> (y: f32[T]) {{ {body} }}"), T=1 << 20)
