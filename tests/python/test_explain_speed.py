"""`explain`'s estimates, floor, workspace and warnings, and the warning that Python gives for a slow call."""

import re
import warnings

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.paths import CPU, INTERPRETER, SM_80, SM_90

SQUARE = {"M": 4096, "N": 4096, "K": 4096}
MEMORY_BYTES_PER_US = 3e6  # of sm_90
# Each step needs the one before, and no rewrite can change that.
CHAOS = """kernel chaos(x: f32[T]) -> (y: f32[T]) {
  for t in 1..T { y[t] = abs(1.9 * y[t - 1] - x[t]) - 1 }
}"""


def product(a, b, term="a[m, k] * b[n, k]"):
    return f"""kernel product(a: {a}[M, K], b: {b}[N, K]) -> (c: f32[M, N]) {{
      c[m, n] = sum({term} for k)
    }}"""


def section(explanation, title):
    """Each row's cells; none if there is no such section."""
    _, _, rest = explanation.partition(f"\n{title}\n")
    return [re.split(r"  +", line.strip()) for line in rest.split("\n\n")[0].splitlines()]


def times_in(explanation):
    scales = {"us": 1, "ms": 1e3, "s": 1e6}
    rows = section(explanation, "Estimated time")
    return {name: float(time.split()[0]) * scales[time.split()[1]] for name, time, *_ in rows}


def warnings_of(path, text, **sizes):
    return "\n".join(" ".join(row) for row in section(path.kernel(text).explain(sizes=sizes), "Warnings"))


@pytest.mark.parametrize("file", sorted((ROOT / "bench" / "chains").glob("*.loom")), ids=lambda file: file.stem)
def test_every_launch_has_a_time_and_their_sum_is_above_the_floor(file):
    text = file.read_text()
    sizes = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", re.search("# sizes: .*", text)[0])}
    explanation = SM_90.kernel(text).explain(sizes=sizes)
    times = times_in(explanation)
    total, floor = times.pop("in all"), times.pop("the floor")
    launches = [name for name, *_ in section(explanation, "Launches") if name != "workspace"]
    assert [f"{name}_kernel" for name in times] == launches
    assert sum(times.values()) == pytest.approx(total, rel=0.02)
    assert total >= floor > 0


def test_a_copy_takes_as_long_as_memory_does():
    text = "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
    times = times_in(SM_90.kernel(text).explain(sizes={"N": 1 << 26}))
    assert times["the floor"] == pytest.approx((8 << 26) / MEMORY_BYTES_PER_US, rel=0.01)
    assert times["in all"] < 1.1 * times["the floor"]


def test_decoding_is_no_faster_than_memory():
    text = (ROOT / "examples" / "attention.loom").read_text().replace("q: bf16[B, H, S, D]", "q: bf16[B, H, 1, D]")
    text = text.replace("o: bf16[B, H, S, D]", "o: bf16[B, H, 1, D]")
    assert text.count("[B, H, 1, D]") == 2
    times = times_in(SM_90.kernel(text).explain(sizes={"B": 64, "H": 8, "S": 8192, "D": 128}))
    assert times["in all"] >= 2 * 2 * 64 * 8 * 8192 * 128 / MEMORY_BYTES_PER_US


def test_the_floor_leaves_out_what_a_mask_or_a_gather_skips():
    def floor(text, **sizes):
        return times_in(SM_90.kernel(text).explain(sizes=sizes))["the floor"]

    sizes = {"B": 4, "H": 32, "S": 4096, "D": 128}
    full, causal = ((ROOT / "examples" / f"{name}.loom").read_text() for name in ("attention", "attention_causal"))
    assert floor(causal, **sizes) == pytest.approx(floor(full, **sizes) / 2, rel=0.15)
    gather = "kernel k(table: f32[V, D], at: i32[T]) -> (y: f32[T, D]) { y[t, d] = table[at[t], d] }"
    assert floor(gather, V=1 << 18, T=1024, D=1024) == pytest.approx((8 << 20) / MEMORY_BYTES_PER_US, rel=0.01)


def test_a_loop_in_one_thread_is_slow_and_says_why():
    explanation = SM_90.kernel(CHAOS).explain(sizes={"T": 1 << 20})
    assert times_in(explanation)["in all"] > 4 * (1 << 20) / 2000  # Four cycles a step, at 2 GHz.
    found = warnings_of(SM_90, CHAOS, T=1 << 20)
    assert "1 of its 132 multiprocessors" in found
    assert re.search(r"at <text>:2:\d+: for t in 1\.\.T", found)
    assert "`for t` makes 1048575 trips in order" in found


def test_a_launch_that_the_host_repeats_counts_each_time():
    text = (
        "kernel k(inout a: f32[T, N]) { for t in 1..T { for i in 1..N { a[t, i] = a[t - 1, i] + a[t - 1, i - 1] } } }"
    )
    once, often = (times_in(SM_90.kernel(text).explain(sizes={"T": t, "N": 1 << 20}))["in all"] for t in (11, 101))
    assert often == pytest.approx(10 * once, rel=0.05)
    assert often < 100 * 3 * (8 << 20) / MEMORY_BYTES_PER_US  # Each launch moves two rows, not the array.


@pytest.mark.parametrize(
    ("path", "a", "b", "advice", "mended"),
    [
        (SM_90, "f32", "bf16", "`bf16(...)` around the f32 factor", "bf16(a[m, k]) * b[n, k]"),
        (SM_80, "f16", "f32", "`f16(...)` around the f32 factor", "a[m, k] * f16(b[n, k])"),
        (SM_80, "f32", "f32", "`tf32(...)` around both factors", "tf32(a[m, k]) * tf32(b[n, k])"),
        (SM_90, "i32", "i32", "`i8(...)` around both factors", "i8(a[m, k]) * i8(b[n, k])"),
    ],
    ids=str,
)
def test_a_product_that_misses_the_matrix_units_gets_advice_that_works(path, a, b, advice, mended):
    found = warnings_of(path, product(a, b), **SQUARE)
    assert "a product misses the matrix units" in found
    assert "c[m, n] = sum(a[m, k] * b[n, k] for k)" in found
    assert advice in found
    assert not warnings_of(path, product(a, b, mended), **SQUARE)


def test_a_setting_that_keeps_a_product_off_the_matrix_units_is_named():
    assert "mma=none is set" in warnings_of(SM_90.with_settings(mma="none"), product("f16", "f16"), **SQUARE)


def test_a_product_with_a_vector_needs_no_matrix_units():
    assert not warnings_of(SM_90, product("f32", "f32"), M=1, N=8192, K=8192)


@pytest.mark.parametrize("path", [SM_90, CPU], ids=str)
def test_workspace_is_listed_by_array_and_too_much_of_it_is_pointed_out(path):
    text = """kernel k(x: f32[N], at: i32[N]) -> (y: f32[N]) {
      var table: f32[N, N]
      table[i, j] = x[i] * x[j]
      for t in 1..N { table[t, j] = abs(table[t, j] - table[t - 1, at[j]]) }
      y[i] = table[at[i], i]
    }"""
    explanation = path.kernel(text).explain(sizes={"N": 4096})
    assert section(explanation, "Workspace by array")[0] == ["table", "67.1 MB", "f32[4096, 4096]"]
    assert "table 67.1 MB of workspace, for 49.2 kB of arguments" in warnings_of(path, text, N=4096)
    assert "workspace" not in warnings_of(path, text, N=64)


def test_the_page_has_the_estimates_and_the_warnings():
    page = SM_90.kernel(CHAOS).page(sizes={"T": 1 << 20})
    assert "<h3>Estimated time</h3>" in page
    assert "<h3>Warnings</h3>" in page
    assert "&lt;text&gt;:2" in page


def test_python_warns_once_of_a_large_slow_call():
    kernel, large = SM_80.kernel(CHAOS), np.ones(1 << 17, np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel(large[:2000])
        INTERPRETER.kernel(CHAOS)(large)
        assert not caught
        for length in (len(large), len(large), len(large) - 1):
            kernel(large[:length])
    [warning] = caught
    assert (warning.category, warning.filename) == (warploom.PerformanceWarning, __file__)
    assert "most of the GPU is idle" in str(warning.message)


@pytest.mark.parametrize("byte", ["i8", "u8"])
def test_the_floor_of_a_product_with_bytes_is_the_matrix_units(byte):
    floors = [times_in(SM_90.kernel(product("bf16", b)).explain(sizes=SQUARE))["the floor"] for b in (byte, "bf16")]
    assert floors[0] == floors[1]


def test_a_small_matrix_for_each_pixel_is_near_the_floor():
    text = """kernel k(image: u8[H, W, 3], m: f32[3, 3]) -> (y: f16[3, H, W]) {
      y[c, h, w] = sum(m[c, j] * image[h, w, j] for j)
    }"""
    times = times_in(SM_90.kernel(text).explain(sizes={"H": 2160, "W": 3840}))
    assert times["in all"] < 2 * times["the floor"]
