"""Products whose operands a producer's threads copy, for the emulator and for the hardware."""

from typing import NamedTuple

import numpy as np

from tests.support.compare import assert_close, random_array, written_arrays
from tests.support.products import settings_of


class Case(NamedTuple):
    type: str
    orders: str  # of a and b: `k` is contiguous along the depth, `s` along its side
    alignments: tuple[int, int]  # in elements, of each one's start and rows
    settings: str
    batch: int = 1

    def __str__(self):
        return f"{self.type}-{self.orders}-{self.settings.replace(' ', ',')}"


CASES = [
    Case("bf16", "kk", (1, 1), "by_threads=both tile=64x72x128 teams=2 stages=3"),
    Case("bf16", "ks", (2, 8), "by_threads=rows tile=128x64x64 warps=8x1 cluster=2 stages=2"),
    Case("f16", "ss", (4, 1), "by_threads=both tile=192x48x32 warps=12x1 split_k=2 finish=fused", batch=2),
    Case("f16", "sk", (8, 8), "by_threads=columns tile=64x128x64 swap=on stream_k=on"),
    Case("i8", "kk", (1, 1), "by_threads=columns tile=64x48x128"),
]


def among_junk(values, order, alignment, offset=None):
    """The values, contiguous along their last axis or the one before. All bytes around their rows are ones: NaN.

    They start `offset` elements past an aligned address, by default as many as their rows are aligned to.
    """
    stored = values if order == "k" else values.swapaxes(-1, -2)
    pitch = alignment * (stored.shape[-1] // alignment + 1 | 1)
    memory = np.full(stored[..., 0].size * pitch * values.itemsize + 256, 0xFF, np.uint8)
    start = -memory.ctypes.data % 128 + (alignment if offset is None else offset) * values.itemsize
    rows = memory[start:][: stored[..., 0].size * pitch * values.itemsize].view(values.dtype)
    view = rows.reshape(*stored.shape[:-1], pitch)[..., : stored.shape[-1]]
    view[...] = stored
    return view if order == "k" else view.swapaxes(-1, -2)


def check(case, path, m, n, k):
    result = "i32" if case.type == "i8" else "f32"
    text = f"""kernel product(a: {case.type}[B, M, K], b: {case.type}[B, N, K]) -> (c: {result}[B, M, N]) {{
      c[z, m, n] = sum(a[z, m, k] * b[z, n, k] for k)
    }}"""
    path = path.with_settings(**settings_of(case.settings))
    generator = np.random.default_rng(0)
    a, b = (
        among_junk(random_array(generator, (case.batch, rows, k), case.type, exact=True), order, alignment)
        for rows, order, alignment in zip((m, n), case.orders, case.alignments, strict=True)
    )
    expected = a.astype("f8") @ b.astype("f8").swapaxes(-1, -2)
    assert_close(written_arrays(path.kernel(text), path, {"a": a, "b": b})["c"], expected)
