"""What programs mean: each rule of docs/language.md, with its value worked out by hand."""

import ml_dtypes
import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.paths import INTERPRETER

nan, inf = np.nan, np.inf


def run(text, *args):
    return np.asarray(INTERPRETER.kernel(text)(*args))


def f32(*values):
    return np.array(values, np.float32)


def bf16(*values):
    return np.array(values, ml_dtypes.bfloat16)


def i32(*values):
    return np.array(values, np.int32)


def assert_equal(result, expected):
    np.testing.assert_array_equal(np.asarray(result).astype(np.float64), np.asarray(expected, np.float64), strict=True)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("-7 // 2", -4),
        ("-7 % 3", 2),
        ("7 // 0 + 7 % 0", 0),
        ("-2 ** 2", -4),
        ("2 ** 3 ** 2", 512),
        ("1 << 33", 2),
        ("i64(1) << 33", 2**33),
        ("2147483647 + 1", -(2**31)),
        ("6 & 3 == 2", 1),
        ("1 | 2 ^ 3 & 4 << 1", 3),
        ("1 < 2 < 2", 0),
        ("3 > 2 >= 2 != 5", 1),
        ("not 1 == 2 and 0 or 5", 1),
        ("1 if 0 else 2 if 0 else 3", 3),
        ("true + true", 2),
        ("true & false | true", 1),
        ("0xFF + 1_000", 1255),
        ("0.1", 0.1),
        ("f32(1) * 0.1", np.float32(0.1)),
        ("f16(1) * 0.1", np.float32(0.1)),
        ("1 / 3", 1 / 3),
        ("bf16(257)", 256),
        ("tf32(1.0001)", 1),
        ("f8e4m3(1000.0)", 448),
        ("i8(300)", 44),
        ("i8(300.0)", 127),
        ("i32(nan) + i32(-2.9)", -2),
        ("bool(0.25)", 1),
        ("round(2.5) + round(3.5) + floor(7)", 13),
        ("max(1, 5, 3) + min(2, -1.5)", 3.5),
        ("max(1, nan)", nan),
        ("sum(k for k in 0..5)", 10),
        ("sum(k for k in 9..0 step -4)", 15),
        ("sum(1 for i in 0..4, j in 0..i)", 6),
        ("sum(i * j for i in 1..3 for j in 1..3)", 9),
        ("sum(sum(k for k in 0..k) for k in 0..4)", 4),
        ("prod(k for k in 1..6)", 120),
        ("prod(k for k in 0..0)", 1),
        ("max(1.0 for k in 0..0)", -inf),
        ("argmax(k % 3 for k in 1..9)", 2),
        ("argmin(1.0 for k in 0..0)", -1),
        ("argmax(-inf for k in 0..3)", 0),
        ("argmin(nan if k > 1 else -inf for k in 0..4)", 2),
        ("argmax(i == 2 and j == 1 for i in 0..3, j in 0..4)", 9),
    ],
)
def test_expression(expression, value):
    assert_equal(run(f"kernel k() -> (y: f64) {{ y = {expression} }}"), value)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[1] = 5", [0, 5, 0, 0]),
        ("y[i] += x[i]", [1, 2, 3, 4]),
        ("y[i] = x[i]; y[i] *= 3; y[i] -= 1; y[i] max= 4; y[i] min= 9", [4, 5, 8, 9]),
        ("y[i in 1..3] = x[i]", [0, 2, 3, 0]),
        ("y[i] = x[i]; y[i in 1..N] = y[i - 1]", [1, 1, 2, 3]),
        ("y[i] = x[i]; y[i] = y[N - 1 - i]", [4, 3, 2, 1]),
        ("y[i] = x[i]; y[i] = y[i] - min(y[j] for j)", [0, 1, 2, 3]),
        ("y[i] = x[i]; for i in 1..N { y[i] = y[i - 1] }", [1, 1, 1, 1]),
        ("y[i] = x[i]; y[i32(y[i]) % 4] = 10 * y[i]", [40, 10, 20, 30]),
        ("y[i32(x[i]) // 2] += x[i]", [1, 5, 4, 0]),
        ("y[i32(x[i]) // 2] = x[i]", [1, 3, 4, 0]),
        ("y[i] = pad(x[i - 1], -1) + pad(x[2 * i], 0.5)", [0, 4, 2.5, 3.5]),
        ("y[i] = x[i + 1] if i + 1 < N else 0", [2, 3, 4, 0]),
        ("y[i] = i > 0 and x[i - 1] > 1", [0, 0, 1, 1]),
        ("y[i] = sum(x[i + k] for k in 0..2) if i < N - 1 else -1", [3, 5, 7, -1]),
        ("y[i] = i == 0 or sum(x[i - 1] for k in 0..2) > 2", [1, 0, 1, 1]),
        ("y[i] = sum(x[j] for j in 0..i + 1)", [1, 3, 6, 10]),
        ("y[i] = sum(x[j] for j in 0..i32(x[i]) - 1)", [0, 1, 3, 6]),
        ("let t[i in 1..3] = x[i]; y[0] = sum(t[k] * k for k); y[1] = t[2]", [8, 3, 0, 0]),
        ("let t[i in -1..2] = i; y[i] = pad(t[i - 2], 9)", [9, -1, 0, 1]),
        ("let t[i, j in 0..i] = x[i] * x[j]; y[i] = sum(t[i, j] for j in 0..N - 1)", [0, 2, 9, 24]),
        ("let t = bf16(x[0] + 256); let u = t + 1; y[0] = t; y[1] = u", [256, 257, 0, 0]),
        ("let t = x[0]; let t = t + 1; y[0] = t", [2, 0, 0, 0]),
        ("var s: f32 = 2; let before = s; s = 7; y[0] = before; y[1] = s", [2, 7, 0, 0]),
        ("for i in 0..N { var t: f32[2]; t[i % 2] += x[i]; y[i] = t[0] }", [1, 0, 3, 0]),
        ("for i in N - 1..-1 step -2 { y[i] = i }", [0, 1, 0, 3]),
        ("for i in 0..3 { for j in 0..N step i { y[j] += 1 } }", [2, 1, 2, 1]),
        ("for i in 0..N { if i == 0 { y[i] = 7 } else if i == 1 { y[i] = 8 }\nelse { y[i] = 9 } }", [7, 8, 9, 9]),
        ("for i in 0..N { y[i] = y[N - 1 - i] + 1 }", [1, 1, 2, 2]),
        ("for k in 0..0 { y[i] = 1 }", [0, 0, 0, 0]),
        ("y[x] = x[x]", [1, 2, 3, 4]),
        ("var n: i32 = 3; n *= 1.5; y[0] = n", [4, 0, 0, 0]),
    ],
)
def test_statements(body, expected):
    y = f32(nan, nan, nan, nan)
    INTERPRETER.kernel(f"kernel k(x: f32[N]) -> (y: f32[N]) {{ {body} }}")(f32(1, 2, 3, 4), out=y)
    assert_equal(y, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for k in 0..4 { y[0] += 1 }", [260, 256]),
        ("for k in 0..4 { for i in 0..2 { y[i] += 1 } }", [260, 260]),
        ("for i in 0..2 { y[i] += 1; y[i] += 1 }", [258, 258]),
        ("for k in 0..2 { y[k] += 1; y[1 - k] += 1 }", [258, 258]),
        ("for k in 0..4 { y[0] = y[0] + 1 }", [256, 256]),
        ("for k in 0..4 { y[0] += 1; y[1] *= 1 }", [256, 256]),
        ("for i in 0..2 { for k in 0..3 { y[0] += 1 }; y[1] = y[0] }", [264, 264]),
        ("y[0] += 1; y[0] += 1", [256, 256]),
        ("for i in 0..9 { for k in 0..2 { if i < 2 { y[i] += 1 } } }", [258, 258]),
    ],
)
def test_an_accumulated_array_is_held_wide(body, expected):
    """Around 256, bf16 holds only even numbers."""
    y = bf16(256, 256)
    INTERPRETER.kernel(f"kernel k(inout y: bf16[N]) {{ {body} }}")(y)
    assert_equal(y, expected)


@pytest.mark.parametrize(
    "body",
    ["y[i] = x[i + 1]", "for i in 0..N + 1 { for k in 0..2 { y[i] += 1 } }", "let t[i in 1..N] = x[i]; y[0] = t[0]"],
)
def test_an_access_out_of_bounds_is_an_error(body):
    with pytest.raises(warploom.Error):
        run(f"kernel k(x: bf16[N]) -> (y: bf16[N]) {{ {body} }}", bf16(1, 2))


def test_a_literal_is_f32_unless_a_parameter_is_f64():
    assert_equal(run("kernel k() -> (y: i32) { y = 16777216.0 + 1.0 }"), 16777216)
    assert_equal(run("kernel k(unused: f64) -> (y: i32) { y = 16777216.0 + 1.0 }", 0.0), 16777217)


def test_axes_that_an_index_runs_over_must_agree():
    text = "kernel k(a: f32[M], b: f32[N]) -> (y: f32) { y = sum(a[k] * b[k] for k) }"
    assert_equal(run(text, f32(1, 2), f32(3, 4)), 11)
    with pytest.raises(warploom.Error, match=r"axis 0 of 'a'.*axis 0 of 'b'.*must agree"):
        run(text, f32(1, 2), f32(3, 4, 5))


def test_sparse_rows():
    text = """kernel k(start: i32[R + 1], column: i32[Z], x: f32[C]) -> (y: f32[R]) {
                y[r] = sum(x[column[p]] for p in start[r]..start[r + 1])
              }"""
    assert_equal(run(text, i32(0, 2, 2, 3), i32(0, 2, 1), f32(1, 10, 100)), [101, 0, 10])


SOFTMAX = (ROOT / "examples" / "softmax.loom").read_text()


@pytest.mark.parametrize(
    "text",
    [
        SOFTMAX.replace("\n", "\r\n"),
        SOFTMAX.replace("\n", "\r"),
        "\ufeff" + SOFTMAX,
        SOFTMAX.replace("  ", "\t").rstrip(),
        "\n\n" + SOFTMAX.replace("\n", "  # größe “x”\n\n"),
        SOFTMAX.replace("]", ",]").replace("C,])", "C,],)"),
        SOFTMAX.replace(" -> ", "\n-> ").replace(" {", "\n{").replace(" / ", " /\n").replace(" for", "\nfor"),
    ],
    ids=["crlf", "cr", "bom", "tabs", "comments", "commas", "breaks"],
)
def test_files_as_people_save_them(tmp_path, text):
    file = tmp_path / "my kernel.loom"
    file.write_bytes(text.encode())
    assert warploom.load(file, target="cpu").ir() == warploom.kernel(SOFTMAX, target="cpu").ir()


def test_any_name_is_safe_in_generated_code(path):
    text = """kernel main(int: f32[float, wl], threadIdx: f32, größe: f32[wl]) -> (sum: f32[float]) {
                let exp[class] = sum(int[class, λ] * größe[λ] for λ)
                let decl = threadIdx + exp(0.0)
                sum[__global__] = exp[__global__] * decl
              }"""
    assert_equal(path.call(path.kernel(text), f32([1, 2], [3, 4]), 2.0, f32(1, 10)), [63, 129])
