"""A thread's accesses to neighbouring elements become wide ones, and a short map shares what it reads."""

import numpy as np
import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import SM_90


def pairs(body, passing=""):
    return f"kernel f({passing} x: f32[N, 2], w: f16[N, 4]) -> (y: f32[N, 2]) {{ for i in 0..N {{ {body} }} }}"


TEXTS = {
    "butterfly": pairs("y[i, 0] = x[i, 0] + x[i, 1]; y[i, 1] = x[i, 0] - x[i, 1]"),
    "swap": pairs("let t = x[i, 0]; x[i, 0] = x[i, 1]; x[i, 1] = t", "inout"),
    "second reads first": pairs("x[i, 0] = x[i, 1] * 2; x[i, 1] = x[i, 0] + x[i, 1]; y[i, 1] = x[i, 0]", "inout"),
    "stored twice": pairs("y[i, 0] = 1; y[i, 1] = y[i, 0] + w[i, 1]; y[i, 0] = w[i, 0] + w[i, 2] + w[i, 3]"),
    "only one is certain": pairs("y[i, 0] = x[i, 0]; y[i, 1] = x[i + 1, 1] if i + 1 < N else w[i, 3]"),
}
COMPLEX = "kernel f(a: c64[N], b: c64[N]) -> (y: c64[N]) { y[i] = a[i] * b[i] }"
MIX = """kernel mix(m: f32[3, 3], x: bf16[3, N]) -> (y: bf16[3, N]) {
  y[c, i] = m[c, 0] * x[0, i] + m[c, 1] * x[1, i] + m[c, 2] * x[2, i]
}"""


@pytest.mark.parametrize("name", TEXTS)
def test_accesses_keep_their_order(path, name):
    assert_matches_interpreter(TEXTS[name], path, N=301)


@pytest.mark.parametrize(("text", "copies"), [(TEXTS["butterfly"], 2), (COMPLEX, 3)], ids=["butterfly", "complex"])
def test_a_pair_is_one_access(text, copies):
    assert SM_90.kernel(text).ir("threads", sizes={"N": 1001}).count("@copy_bytes<8>") == copies


def test_a_view_that_starts_between_pairs_is_read_by_elements():
    x = np.arange(603, dtype=np.float32)[1:].reshape(301, 2)
    assert_matches_interpreter(TEXTS["butterfly"], SM_90, {"x": x}, N=301)


def test_all_channels_of_a_point_come_from_one_read():
    text = SM_90.kernel(MIX).ir("threads", sizes={"N": 2**22})
    assert (text.count("&x["), text.count("&y[")) == (3, 3)
    assert "y[" not in text.split(" launch ")[1].replace("&y[", "")
