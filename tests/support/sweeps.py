"""Variations on attention, and other reductions along the columns of a product."""

from tests.support.examples import EXAMPLES

QKV = "q: bf16[B, H, S, D], k: bf16[B, H, T, D], v: bf16[B, H, T, E]"
SCORE = "sum(q[b, h, i, d] * k[b, h, j, d] for d)"
SOFTMAX = """let top[b, h, i] = max(s[b, h, i, j] for j)
  let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
  let total[b, h, i] = sum(p[b, h, i, j] for j)"""
VALUES = "sum(bf16(p[b, h, i, j]) * v[b, h, j, e] for j)"


def attention(score, output=f"{VALUES} / total[b, h, i]", weights=SOFTMAX, more="", results="", last=""):
    return f"""kernel f({QKV}{more}) -> (o: bf16[B, H, S, E]{results}) {{
  let s[b, h, i, j] = {score}
  {weights}
  o[b, h, i, e] = {output}
  {last}
}}"""


def rows_of(result, formula):
    text = formula.replace("SCORE", "sum(q[i, d] * x[j, d] for d)")
    return f"kernel f(q: f16[S, D], x: f16[T, D]) -> (y: {result}) {{\n{text}\n}}"


SWEEPS = {
    "cross": attention(f"{SCORE} / sqrt(D)"),
    "normalised first": attention(
        f"-inf if j > i else {SCORE} * 0.125", "sum(bf16(p[b, h, i, j] / total[b, h, i]) * v[b, h, j, e] for j)"
    ),
    "rows without keys": attention(f"{SCORE} * 0.1 if j < i - 70 else -inf"),
    "late keys": attention(f"{SCORE} * 0.1 if j >= i + 3 else -inf"),
    "lengths": attention(f"{SCORE} * 0.1 if j < 70 * length[b] + 1 else -inf", more=", length: i32[B]"),
    "alibi": attention(f"{SCORE} * 0.1 + slope[h] * (j - i) / 64 if j <= i or j < 9 else -inf", more=", slope: f32[H]"),
    "relative": attention(f"{SCORE} * 0.1 + r[i - j] if j <= i else -inf", more=", r: bf16[S]"),
    "log-sum-exp too": attention(
        f"{SCORE} * 0.1", results=", lse: f32[B, H, S]", last="lse[b, h, i] = top[b, h, i] + log(total[b, h, i])"
    ),
    "dropout": attention(
        f"{SCORE} * 0.1",
        "sum(bf16(p[b, h, i, j] / total[b, h, i] if keep[i, j] else 0) * v[b, h, j, e] for j)",
        more=", keep: bool[S, T]",
    ),
    "sigmoid": attention(
        f"{SCORE} * 0.1 if j <= i else -inf", VALUES, weights="let p[b, h, i, j] = sigmoid(s[b, h, i, j])"
    ),
    "best score": rows_of("f16[S]", "y[i] = max(SCORE for j)"),
    "column minimum": rows_of("f32[T]", "y[j] = min(SCORE for i)"),
    "argmax": rows_of("i64[S]", "y[i] = argmax(round(SCORE / 1000) + j % 37 for j)"),
    "log-sum-exp": rows_of("f32[S]", "let m[i] = max(SCORE for j)\ny[i] = m[i] + log(sum(exp(SCORE - m[i]) for j))"),
    **{file.stem: file.read_text(encoding="utf-8") for file in EXAMPLES if file.stem.startswith("attention")},
}
SIZES = {"B": 2, "H": 2, "G": 1, "S": 150, "T": 280, "D": 40, "E": 24}


def sizes_for(kernel, **changes):
    return {name: size for name, size in (SIZES | changes).items() if name in kernel.sizes}
