"""Each choice of the tile schedule, on the emulator and on small whole numbers, where results are exact."""

import math
import re

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support import Path, assert_matches_interpreter, row_classes, row_copies
from tests.support.paths import multiprocessors
from tests.support.products import settings_of

LINEAR = """kernel linear(x: bf16[M, K], w: bf16[N, K], bias: bf16[N], r: bf16[M, N]) -> (y: bf16[M, N]) {
  y[m, n] = relu(sum(x[m, k] * w[n, k] for k) + bias[n]) + r[m, n]
}"""
COLUMNS = """kernel columns(a: f16[K, M], b: f16[K, N]) -> (c: f32[M, N]) {
  c[m, n] = sum(a[k, m] * b[k, n] for k)
}"""


def decisions(text, target="sm_90", settings="", **sizes):
    return Path(target, settings_of(settings)).kernel(text)._decisions(sizes=sizes)[0]


@pytest.mark.parametrize(
    ("target", "text", "settings"),
    [
        ("sm_90", LINEAR, "tile=64x64x64 teams=1 cluster=4 stages=2"),
        ("sm_90", LINEAR, "tile=64x48x64 teams=2 cluster=2 stages=3"),
        ("sm_90", LINEAR, "tile=64x48x64 teams=2 cluster=2x2 stages=3"),
        ("sm_90", LINEAR, "tile=128x128x64 teams=2 swap=on early=off"),
        ("sm_90", LINEAR, "tile=192x24x128 warps=12x1 store=shared persistent=off"),
        ("sm_90", LINEAR, "tile=64x64x32 teams=2 split_k=3 store=direct"),
        ("sm_90", LINEAR, "tile=64x16x64 split_k=7 pack=all"),
        ("sm_90", LINEAR, "tile=128x64x64 cluster=2 pack=awkward"),
        ("sm_90", LINEAR, "tile=128x64x64 cluster=1x2 pack=awkward"),
        ("sm_90", COLUMNS, "tile=128x96x64 cluster=2 swap=on split_k=2"),
        ("sm_90", COLUMNS, "tile=64x32x64 cluster=2x4 split_k=2 stages=2"),
        ("sm_90", LINEAR, "tile=64x64x64 cluster=2 split_k=2 evict_first=both prefetch=4"),
        ("sm_90", COLUMNS, "tile=64x64x64 by_threads=rows evict_first=columns prefetch=2"),
        ("sm_80", LINEAR, "tile=64x64x64 warps=2x2 stages=2 split_k=2"),
        ("sm_80", COLUMNS, "tile=128x32x32 warps=4x1 swap=on groups=3 band=2"),
        ("gfx942", LINEAR, "tile=64x64x64 split_k=3"),
    ],
    ids=lambda value: value.split("(")[0].removeprefix("kernel "),
)
def test_a_schedule_is_right_over_several_waves(target, text, settings):
    path = Path(target, settings_of(settings))
    with multiprocessors(max(2, math.prod(map(int, path.settings.get("cluster", "1").split("x"))))):
        assert_matches_interpreter(text, path, exact=True, M=200, N=136, K=264)


@pytest.mark.parametrize("case", row_copies.CASES, ids=str)
def test_a_producers_threads_copy_rows_that_start_anywhere(case):
    with multiprocessors(2):
        row_copies.check(case, Path("sm_90"), 131, 77, 259)


@pytest.mark.parametrize("case", row_classes.CASES, ids=str)
def test_rows_that_start_alike_are_read_where_they_lie(case):
    with multiprocessors(4):
        row_classes.check(case, Path("sm_90"), 531, 37, 131)


def test_classes_may_be_empty_and_rows_may_end_before_an_aligned_element():
    row_classes.check(row_classes.CASES[0], Path("sm_90"), 5, 3, 3, starts=(0, 1, 3))


def test_a_large_misaligned_operand_is_not_repacked_unless_settings_say_how_to_fetch_it():
    def repacks_x(settings):
        source = Path("sm_90", settings).kernel(LINEAR).source(sizes={"M": 6000, "N": 640, "K": 30001})
        return "x_packed" in source

    assert not repacks_x({})
    assert repacks_x({"pack": "needed"})
    assert repacks_x({"classes": "off", "by_threads": "none"})


@pytest.mark.parametrize("settings", ["classes=on", "by_threads=both tile=64x8x64"])
def test_an_operand_may_be_overlapping_windows(settings):
    generator = np.random.default_rng(0)
    w, x = (generator.integers(-3, 4, shape).astype("f2") for shape in ((70, 72), 79))
    windows = np.lib.stride_tricks.sliding_window_view(x, 8)
    text = "kernel f(a: f16[M, K], b: f16[K, N]) -> (c: f32[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"
    result = Path("sm_90", settings_of(settings)).kernel(text)(w, windows)
    np.testing.assert_array_equal(result, w.astype("f4") @ windows.astype("f4"))


def test_a_block_that_takes_several_items_keeps_room_for_its_epilogue():
    path = Path("sm_90", settings_of("mma=mma_sync tile=128x256x64 stream_k=on"))
    source = path.kernel(LINEAR).source(sizes={"M": 5000, "N": 512, "K": 512})
    assert int(re.search(r"(\d+) bytes of dynamic shared memory", source)[1]) <= 232_448


def test_a_misaligned_operand_is_realigned_where_it_is_read_once_and_repacked_where_it_is_read_often():
    def repacks_w(**sizes):
        return "w_packed" in Path("sm_90").kernel(LINEAR).source(sizes=sizes)

    assert not repacks_w(M=24, N=12000, K=3001)
    assert repacks_w(M=6000, N=6000, K=3001)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_two_operands_are_repacked_in_one_launch(target):
    path, sizes = Path(target, {"pack": "all", "split_k": "1"}), {"M": 70, "N": 133, "K": 77}
    assert path.kernel(LINEAR).ir("tiles", sizes=sizes).count("launch ") == 2
    assert_matches_interpreter(LINEAR, path, exact=True, **sizes)


def test_only_a_large_operand_that_is_read_once_is_streamed():
    def streamed(text=LINEAR, **sizes):
        source = Path("sm_90").kernel(text).source(sizes=sizes)
        return set(re.findall(r"_once\(&(\w)_tile", source)), set(re.findall(r"bulk_prefetch\((\w)_map", source))

    assert streamed(M=48, N=12000, K=5120) == ({"w"}, {"w"})
    assert streamed(M=48, N=1200, K=512) == (set(), set())
    assert streamed(M=6000, N=6000, K=5120) == (set(), set())
    # One wave reads everything at once, but the matrix units are the limit, and prefetches would hold them up.
    assert streamed(M=1536, N=2560, K=8192) == ({"x", "w"}, set())
    assert streamed(M=200_000, N=128, K=256) == (set(), set())  # The result cannot stay in the cache anyway.
    windows = """kernel f(x: bf16[T, C], w: bf16[N, 5, C]) -> (y: bf16[T, N]) {
      y[t, n] = sum(pad(x[t + r, c], 0) * w[n, r, c] for r, c)
    }"""
    assert streamed(windows, T=100_000, C=64, N=32) == (set(), set())


@pytest.mark.parametrize("sizes", [{"M": 9, "N": 3000, "K": 1001}, {"M": 20, "N": 24, "K": 33}], ids=str)
def test_asking_for_a_cache_hint_brings_the_bulk_copies_that_take_it(sizes):
    source = Path("sm_90", settings_of("evict_first=both prefetch=3")).kernel(LINEAR).source(sizes=sizes)
    assert set(re.findall(r"_once\(&(\w)_tile", source)) == {"x", "w"}
    assert set(re.findall(r"bulk_prefetch\((\w)_", source)) == {"x", "w"}


def test_one_row_by_long_rows_is_a_loop_nest_unless_a_tile_is_asked_for():
    assert "tile" not in decisions(LINEAR, M=1, N=8192, K=8192)
    assert "tile" in decisions(LINEAR, settings="mma=wgmma", M=1, N=8192, K=8192)
    assert "tile" in decisions(LINEAR, settings="pack=all", M=1, N=8192, K=8192)
    assert "tile" in decisions(COLUMNS, M=1, N=8192, K=8192)


@pytest.mark.parametrize("type_name", ["f8e4m3", "i8", "f32", "f64"])
def test_each_type_has_a_tiled_path(type_name):
    result = {"i8": "i32", "f64": "f64"}.get(type_name, "f32")
    text = f"""kernel f(a: {type_name}[M, K], b: {type_name}[K, N]) -> (c: {result}[M, N]) {{
      c[m, n] = sum(a[m, k] * b[k, n] for k)
    }}"""
    assert "tile" in decisions(text, M=70, N=48, K=272)
    assert_matches_interpreter(text, "sm_90", exact=True, M=70, N=48, K=272)


def test_a_result_whose_rows_end_inside_sixteen_bytes_takes_no_bulk_store():
    text = """kernel f(x: bf16[M, K], w: bf16[N, K], inout y: bf16[M, 256]) {
      for m in 0..M { for n in 0..N { y[m, n] = sum(x[m, k] * w[n, k] for k) } }
    }"""
    assert decisions(text, M=512, N=200, K=64)["store"] == "bulk"
    assert decisions(text, M=512, N=203, K=64)["store"] == "shared"


def test_the_tile_shrinks_until_the_waves_fill_the_chip():
    def area(size):
        rows, columns, _ = map(int, decisions(COLUMNS, M=size, N=size, K=size)["tile"].split("x"))
        return rows * columns

    assert 100 <= 1024 * 1024 / area(1024) <= 132
    assert area(4096) >= 128 * 192


def test_only_the_smaller_of_two_straddling_operands_is_repacked():
    source = Path("sm_90", {"pack": "awkward"}).kernel(LINEAR).source(sizes={"M": 5000, "N": 2000, "K": 2664})
    assert "w_packed" in source
    assert "x_packed" not in source


def test_clusters_share_both_operands_only_where_rows_straddle_lines():
    def clusters(k):
        candidates = Path("sm_90").kernel(LINEAR)._candidates(sizes={"M": 400, "N": 880, "K": k})
        return {candidate["cluster"] for candidate in candidates}

    assert any("x" in cluster for cluster in clusters(2696))
    assert not any("x" in cluster for cluster in clusters(2688))


def test_a_long_thin_sum_is_split():
    assert int(decisions(COLUMNS, M=64, N=64, K=100_000)["split_k"]) > 1


@pytest.mark.parametrize(
    ("target", "settings", "reason"),
    [
        ("sm_90", "tile=128x256x64 stages=9", "do not fit in shared memory"),
        ("sm_90", "tile=256x256x64 warps=8x1", "does not fit in registers"),
        ("sm_90", "tile=100x64x64", "whole instructions"),
        ("sm_90", "tile=128x64", "write 3 numbers"),
        ("sm_90", "by_threads=columns cluster=2", "shares only bulk copies"),
        ("sm_90", "by_threads=rows cluster=1x2", "shares only bulk copies"),
        ("sm_90", "cluster=4x4", "a power of two, up to"),
        ("sm_90", "cluster=3", "a power of two, up to"),
        ("sm_90", "cluster=2x", "write 2 numbers"),
        ("sm_90", "by_threads=both resident=2", "multiprocessor to itself"),
        ("sm_90", "evict_first=all", "choose from none, rows, columns, both"),
        ("sm_90", "prefetch=2", "operands that evict_first names"),
        ("sm_90", "prefetch=2 evict_first=both dependent=off", "needs dependent=on"),
        ("sm_90", "evict_first=rows by_threads=rows", "only bulk copies"),
        ("sm_80", "evict_first=rows", "only bulk copies"),
        ("sm_80", "by_threads=rows", "only plain rows"),
        ("sm_80", "teams=2", "need wgmma"),
        ("sm_80", "mma=wgmma", "choose from none, mma_sync, wmma"),
        ("sm_90", "mma=fma", "no instruction for bf16"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused_with_the_reason(target, settings, reason):
    with pytest.raises(warploom.Error, match=reason):
        decisions(LINEAR, target, settings, M=512, N=512, K=512)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("stage", ["tiles", "threads"])
def test_printed_ir_gives_the_same_source(target, stage):
    sizes = {"M": 200, "N": 136, "K": 263}
    hopper = "by_threads=rows pack=awkward evict_first=columns prefetch=2" if target == "sm_90" else ""
    kernel = Path(target, settings_of(f"split_k=2 {hopper}")).kernel(LINEAR)
    assert Path(target).kernel(kernel.ir(stage, sizes=sizes)).source(sizes=sizes) == kernel.source(sizes=sizes)


@pytest.mark.parametrize("depth", [64, 72])
def test_an_operand_that_is_all_or_nearly_all_padding(depth):
    text = """kernel f(x: bf16[M, K], w: bf16[N, K]) -> (y: f32[M, N]) {
      y[m, n] = sum(pad(x[m, k - 64], 0) * w[n, k] for k in 0..K)
    }"""
    assert_matches_interpreter(text, Path("sm_90", {"tile": "64x64x64"}), exact=True, M=64, N=64, K=depth)


@pytest.mark.parametrize(("cluster", "batch", "height", "width"), [("4", 2, 2, 2), ("1x8", 3, 3, 2)])
def test_a_cluster_whose_tile_has_no_aligned_shares(cluster, batch, height, width):
    text = (ROOT / "examples" / "conv.loom").read_text()
    with multiprocessors(8):
        path = Path("sm_90", {"cluster": cluster})
        assert_matches_interpreter(text, path, exact=True, B=batch, H=height, W=width, C=16, F=72)
