"""Products with prologues, ranges from data or unusual ways out, and the settings that reach each mechanism."""

import numpy as np


def linear(parameters, value, result="f32"):
    return f"kernel f({parameters}) -> (y: {result}[M, N]) {{ y[m, n] = {value} }}"


def grouped(body, *, weights="w: bf16[E, N, K]", rows="starts[e]..starts[e + 1]", result="y: f32[M, N]"):
    return f"""kernel f(x: bf16[M, K], {weights}, starts: i32[E + 1]) -> ({result}) {{
      for e in 0..E {{ for m in {rows} {{ for n in 0..N {{ {body} }} }} }}
    }}"""


PLAIN = "x: bf16[M, K], w: bf16[N, K]"
SUM = "sum(x[m, k] * w[n, k] for k)"
EXPERT = "sum(x[m, k] * w[e, n, k] for k)"

PRODUCTS = {
    "plain": linear(PLAIN + ", bias: bf16[N]", f"relu({SUM} + bias[n])", "bf16"),
    "i8": linear("x: bf16[M, K], w: i8[N, K], s: bf16[N]", "sum(x[m, k] * bf16(w[n, k]) for k) * s[n]"),
    "i8 without a cast": linear("x: f16[M, K], w: i8[K, N]", "sum(x[m, k] * f32(w[k, n]) for k)"),
    "4 bits": linear(
        "x: bf16[M, K], w: u8[N, (K + 1) // 2], s: bf16[N, (K + 63) // 64]",
        "sum(x[m, k] * bf16(((w[n, k // 2] >> i32(k % 2 * 4) & 15) - 8) * s[n, k // 64]) for k)",
    ),
    "norm": linear(PLAIN + ", r: f32[M], g: bf16[K]", "sum(bf16(x[m, k] * r[m] * g[k] + 1) * w[n, k] for k)"),
    "block scales": linear(
        "x: f8e4m3[M, K], w: f8e4m3[N, K], a: f32[M, (K + 127) // 128], b: f32[(N + 127) // 128, (K + 127) // 128]",
        "sum(x[m, k] * a[m, k // 128] * w[n, k] * b[n // 128, k // 128] for k)",
    ),
    "column scales": linear(
        "x: bf16[M, K], w: i8[N, K], s: f32[N, (K + 31) // 32]", "sum(x[m, k] * (f32(w[n, k]) * s[n, k // 32]) for k)"
    ),
    "gathered": linear("x: bf16[3, K], w: bf16[N, K], rows: i32[M]", "sum(x[rows[m], k] * w[n, k] for k)"),
    "experts": grouped(f"y[m, n] = relu({EXPERT}) + f32(e)"),
    "experts that add": grouped(f"y[m, n] += {EXPERT}"),
    "experts by columns": grouped(f"y[n, m] = {EXPERT}", result="y: bf16[N, M]"),
    "experts with named ends": grouped(f"y[m, n] = {EXPERT}", rows="lo..hi").replace(
        "for m in", "let lo = starts[e - 1] if e > 0 else 0; let hi = starts[e]; for m in"
    ),
    "experts with gathered rows": grouped(
        "y[m, n] = sum(pad(x[rows[m] * 60 - 1, k], 0) * w[e, n, k] for k)", weights="w: bf16[E, N, K], rows: i32[M]"
    ),
    "i8 experts": grouped("y[m, n] = sum(x[m, k] * bf16(w[e, n, k]) for k)", weights="w: i8[E, N, K]"),
}

# A product, its settings on Hopper, and a decision that they must lead to.
HOPPER_CASES = [
    ("plain", "tile=128x64x64 stream_k=on", "stream_k=on"),
    ("plain", "tile=64x48x64 stream_k=on swap=on", "stream_k=on"),
    ("plain", "tile=64x64x64 split_k=3 finish=apart", "finish=apart"),
    ("plain", "split_k=1 finish=apart", "finish=apart"),
    *((name, "mma=wgmma pack=needed", "mma=wgmma") for name in list(PRODUCTS)[1:]),
    *((name, "mma=mma_sync pack=needed", "mma=mma_sync") for name in ("i8", "4 bits", "norm", "column scales")),
    ("experts", "tile=64x64x64 swap=on", "swap=on"),
]


def settings_of(text):
    return dict(pair.split("=") for pair in text.split())


def starts_for(name, rows):
    """Ranges that are short, empty, backwards and overlapping, and rows that none of them covers."""
    starts = np.array([0.02, 0.05, 0.05, 0.7, 0.4, 0.9]) * rows
    return {"starts": starts.astype(np.int32)} if "experts" in name else {}


def sizes_for(name, **sizes):
    return sizes | {"E": 5} if "experts" in name else sizes
