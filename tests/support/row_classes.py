"""Products that read a misaligned operand in classes of rows, for the emulator and for the hardware."""

from typing import NamedTuple

import numpy as np

from tests.support.compare import assert_close, random_array, written_arrays
from tests.support.products import settings_of
from tests.support.row_copies import among_junk

TEXT = """kernel product(a: T[M, K], b: T[N, K], u: T[M], r: T[M, N]) -> (c: f32[RESULT]) {
  c[result] = sum(a[m, k] * b[n, k] for k) + u[m] + r[m, n]
}"""


class Case(NamedTuple):
    type: str
    alignment: int  # in elements, of the rows of `a`
    order: str  # of b: `k` is contiguous along the depth, `s` along its side, and then aligned
    result: str
    settings: str

    def __str__(self):
        return f"{self.type}-{self.alignment}-{self.order}-{self.settings.replace(' ', ',')}"


CASES = [
    Case("bf16", 1, "k", "m, n", "tile=64x48x64 teams=2 swap=on cluster=2x2 evict_first=both prefetch=2"),
    Case("f16", 2, "s", "n, m", "tile=64x32x64 split_k=7 finish=fused"),
    Case("bf16", 4, "s", "m, n", "tile=64x64x32 stream_k=on"),
]


def check(case, path, m, n, k, starts=(0, 2, 6)):
    text = TEXT.replace("RESULT", case.result.upper()).replace("result", case.result).replace("T[", f"{case.type}[")
    path = path.with_settings(classes="on", **settings_of(case.settings))
    kernel = path.kernel(text)
    generator = np.random.default_rng(0)
    a, b, u, r = (random_array(generator, shape, case.type, exact=True) for shape in ((m, k), (n, k), (m,), (m, n)))
    expected = a.astype("f8") @ b.astype("f8").T + u.astype("f8")[:, None] + r.astype("f8")
    b = among_junk(b, case.order, 8 if case.order == "s" else 1)
    for start in starts:
        assert "a_head" in kernel.source(among_junk(a, "k", case.alignment, start + 1), b, u, r)
        result = written_arrays(kernel, path, {"a": among_junk(a, "k", case.alignment, start), "b": b, "u": u, "r": r})[
            "c"
        ]
        assert_close(result, expected if case.result == "m, n" else expected.T)
