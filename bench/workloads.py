"""The suite: what each workload computes, said in warploom's language and in PyTorch, and on which inputs."""

import json
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.tolerance import TOLERANCES

DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn,
    "i8": torch.int8,
}
# For a 16-bit result that is rounded once. Matrix units truncate, which costs a sum of 65,536 terms up to 2^-11.
WIDE_SUMS = 2**-10

Compute = Callable[..., Any]  # gives a tensor, or for a gradient a tuple of them


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    type: str = "bf16"
    transposed: bool = False  # stored with its axes reversed

    def make(self, device: str, extent: Callable[[int], int]) -> Tensor:
        shape = [extent(n) for n in (self.shape[::-1] if self.transposed else self.shape)]
        if self.type == "i8":
            values = torch.randint(-127, 128, shape, device=device, dtype=torch.int8)
        else:
            values = torch.randn(shape, device=device).to(DTYPES[self.type])
        return values.T if self.transposed else values


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    text: str
    operands: tuple[Operand, ...]
    eager: Compute
    flops: int = 0  # 0: bound by memory
    tolerance: float = WIDE_SUMS  # of what comes before the result's own rounding
    reference: Compute | None = None  # for float64 inputs, where `eager` cannot take them
    sample: Callable[[Tensor], Tensor] | None = None  # the part of each input and result that is checked
    other_peers: Mapping[str, Compute] = field(default_factory=dict)
    make_inputs: Callable[[str, bool], tuple[Tensor, ...]] | None = None  # given the device, and whether to be small
    times_eager: bool = True
    times_inductor: bool = False  # torch.compile in its default mode
    times_copy: bool = False  # a copy that moves as many bytes: the floor of what is bound by memory
    captures_peers: bool = True  # False where a library cannot run in a CUDA graph
    target: float | None = None  # the speedup over the best peer that is aimed at
    derive: Callable[[Any], Compute] | None = None  # makes a gradient's contender of the kernel
    floor: Compute | None = None  # a peer that only moves the same bytes, and so is not checked

    def inputs(self, device: str, is_small: bool) -> tuple[Tensor, ...]:
        if self.make_inputs:
            return self.make_inputs(device, is_small)
        return tuple(operand.make(device, tiny if is_small else int) for operand in self.operands)


def tiny(extent: int) -> int:
    return extent if extent <= 4 else 8 + extent % 2


def bf16(*shape: int) -> Operand:
    return Operand(shape)


def matmul_text(operand: str, result: str, term: str = "a[m, k] * b[k, n]") -> str:
    return f"""kernel matmul(a: {operand}[M, K], b: {operand}[K, N]) -> (c: {result}[M, N]) {{
      c[m, n] = sum({term} for k)
    }}"""


def matmul_operands(m: int, n: int, k: int, layout: str = "nt", type: str = "bf16") -> tuple[Operand, ...]:
    """`t` stores that operand transposed, so `nt` is x @ w.T."""
    return Operand((m, k), type, layout[0] == "t"), Operand((k, n), type, layout[1] == "t")


def matmul(group: str, m: int, n: int, k: int, layout: str = "nt", type: str = "bf16") -> Workload:
    name = f"{m}x{n}x{k} {layout}" + (f" {type}" if type != "bf16" else "")
    operands = matmul_operands(m, n, k, layout, type)
    tolerance = min(TOLERANCES[type], WIDE_SUMS)
    return Workload(group, name, matmul_text(type, type), operands, torch.matmul, 2 * m * n * k, tolerance)


def tf32_matmul(a: Tensor, b: Tensor) -> Tensor:
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        return a @ b
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def types(n: int = 4096) -> list[Workload]:
    def typed(tag: str, text: str, operands: tuple[Operand, ...], eager: Compute, tolerance: float) -> Workload:
        def reference(a: Tensor, b: Tensor, *scales: Tensor) -> Tensor:
            return a @ b * math.prod(scales)

        return Workload("types", f"{n}x{n}x{n} nt {tag}", text, operands, eager, 2 * n**3, tolerance, reference)

    scaled = """kernel scaled(a: f8e4m3[M, K], b: f8e4m3[K, N], sa: f32[1], sb: f32[1]) -> (c: bf16[M, N]) {
      c[m, n] = sum(a[m, k] * b[k, n] for k) * (sa[0] * sb[0])
    }"""
    return [
        matmul("types", n, n, n, type="f16"),
        typed(
            "tf32",
            matmul_text("f32", "f32", "tf32(a[m, k]) * tf32(b[k, n])"),
            matmul_operands(n, n, n, type="f32"),
            tf32_matmul,
            TOLERANCES["tf32"],
        ),
        matmul("types", n, n, n, type="f32"),
        matmul("types", n, n, n, type="f64"),
        typed("i8", matmul_text("i8", "i32"), matmul_operands(n, n, n, type="i8"), torch._int_mm, 0),
        typed(
            "fp8",
            scaled,
            (*matmul_operands(n, n, n, type="f8e4m3"), Operand((1,), "f32"), Operand((1,), "f32")),
            lambda a, b, sa, sb: torch._scaled_mm(a, b, sa[0], sb[0], out_dtype=torch.bfloat16),
            TOLERANCES["f8e4m3"],
        ),
    ]


def fused() -> list[Workload]:
    return [
        Workload(
            "fused",
            "bias+gelu 8192x3072x768",
            """kernel linear_gelu(x: bf16[M, K], w: bf16[N, K], bias: bf16[N]) -> (y: bf16[M, N]) {
              y[m, n] = gelu_tanh(sum(x[m, k] * w[n, k] for k) + bias[n])
            }""",
            (bf16(8192, 768), bf16(3072, 768), bf16(3072)),
            lambda x, w, b: F.gelu(F.linear(x, w, b), approximate="tanh"),
            2 * 8192 * 3072 * 768,
        ),
        Workload(
            "fused",
            "bias+residual 8192x768x3072",
            """kernel residual(x: bf16[M, K], w: bf16[N, K], bias: bf16[N], r: bf16[M, N]) -> (y: bf16[M, N]) {
              y[m, n] = sum(x[m, k] * w[n, k] for k) + bias[n] + r[m, n]
            }""",
            (bf16(8192, 3072), bf16(768, 3072), bf16(768), bf16(8192, 768)),
            lambda x, w, b, r: F.linear(x, w, b) + r,
            2 * 8192 * 3072 * 768,
        ),
        Workload(
            "fused",
            "swiglu 4096x14336x4096",
            """kernel swiglu(x: bf16[M, K], gate: bf16[N, K], up: bf16[N, K]) -> (y: bf16[M, N]) {
              y[m, n] = silu(sum(x[m, k] * gate[n, k] for k)) * sum(x[m, k] * up[n, k] for k)
            }""",
            (bf16(4096, 4096), bf16(14336, 4096), bf16(14336, 4096)),
            lambda x, g, u: F.silu(x @ g.T) * (x @ u.T),
            4 * 4096 * 14336 * 4096,
        ),
        Workload(
            "fused",
            "int8 weights 16x14336x4096",
            """kernel int8_linear(x: bf16[M, K], w: i8[N, K], scale: bf16[N]) -> (y: bf16[M, N]) {
              y[m, n] = sum(x[m, k] * bf16(w[n, k]) for k) * scale[n]
            }""",
            (bf16(16, 4096), Operand((14336, 4096), "i8"), bf16(14336)),
            lambda x, w, s: (x @ w.to(x.dtype).T) * s,
            2 * 16 * 14336 * 4096,
        ),
        Workload(
            "fused",
            "best score 8192x32768x128",
            """kernel best_score(q: bf16[M, K], x: bf16[N, K]) -> (y: bf16[M]) {
              y[m] = max(sum(q[m, k] * x[n, k] for k) for n)
            }""",
            (bf16(8192, 128), bf16(32768, 128)),
            lambda q, x: (q @ x.T).amax(1),
            2 * 8192 * 32768 * 128,
        ),
    ]


def einsum(group: str, subscripts: str, sizes: Mapping[str, int]) -> Workload:
    left, output = subscripts.split("->")
    terms = left.split(",")

    def declared(name: str, letters: str) -> str:
        return f"{name}: bf16[{', '.join(letters.upper())}]"

    parameters = ", ".join(declared(f"x{i}", term) for i, term in enumerate(terms))
    product = " * ".join(f"x{i}[{', '.join(term)}]" for i, term in enumerate(terms))
    summed = ", ".join(letter for letter in sizes if letter not in output)
    text = f"""kernel contract({parameters}) -> ({declared("out", output)}) {{
      out[{", ".join(output)}] = {f"sum({product} for {summed})" if summed else product}
    }}"""
    operands = tuple(bf16(*(sizes[letter] for letter in term)) for term in terms)
    return Workload(
        group, subscripts, text, operands, lambda *xs: torch.einsum(subscripts, *xs), 2 * math.prod(sizes.values())
    )


def rms_norm(x: Tensor, w: Tensor) -> Tensor:
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    return (y * torch.rsqrt((y * y).mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)


def memory() -> list[Workload]:
    softmax = """kernel softmax(x: bf16[R, C]) -> (y: bf16[R, C]) {
      let top[r] = max(x[r, c] for c)
      let total[r] = sum(exp(x[r, c] - top[r]) for c)
      y[r, c] = exp(x[r, c] - top[r]) / total[r]
    }"""
    return [
        Workload("memory", "softmax 16384x4096", softmax, (bf16(16384, 4096),), lambda x: x.softmax(-1)),
        Workload("memory", "softmax 1024x50257", softmax, (bf16(1024, 50257),), lambda x: x.softmax(-1)),
        Workload(
            "memory",
            "rms norm 16384x4096",
            """kernel rms_norm(x: bf16[R, C], w: bf16[C]) -> (y: bf16[R, C]) {
              let scale[r] = rsqrt(sum(x[r, c] * x[r, c] for c) / C + 1e-6)
              y[r, c] = x[r, c] * scale[r] * w[c]
            }""",
            (bf16(16384, 4096), bf16(4096)),
            rms_norm,
        ),
        Workload(
            "memory",
            "layer norm 65536x768",
            """kernel layer_norm(x: bf16[R, C], w: bf16[C], b: bf16[C]) -> (y: bf16[R, C]) {
              let mean[r] = sum(x[r, c] for c) / C
              let scale[r] = rsqrt(sum((x[r, c] - mean[r]) * (x[r, c] - mean[r]) for c) / C + 1e-5)
              y[r, c] = (x[r, c] - mean[r]) * scale[r] * w[c] + b[c]
            }""",
            (bf16(65536, 768), bf16(768), bf16(768)),
            lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
        ),
        Workload(
            "memory",
            "column sum 16384x4096",
            "kernel column_sum(x: f32[R, C]) -> (y: f32[C]) { y[c] = sum(x[r, c] for r) }",
            (Operand((16384, 4096), "f32"),),
            lambda x: x.sum(0),
            tolerance=TOLERANCES["f32"],
        ),
        Workload(
            "memory",
            "total 2^26",
            "kernel total(x: f32[N]) -> (y: f32) { y = sum(x[i] for i) }",
            (Operand((1 << 26,), "f32"),),
            lambda x: x.sum(),
            tolerance=TOLERANCES["f32"],
        ),
        Workload(
            "memory",
            "transpose 8192x8192",
            "kernel transpose(x: bf16[M, N]) -> (y: bf16[N, M]) { y[n, m] = x[m, n] }",
            (bf16(8192, 8192),),
            lambda x: x.T.contiguous(),
            tolerance=0,
        ),
        Workload(
            "memory",
            "jacobi 8192x8192",
            """kernel jacobi(a: f32[M, N]) -> (y: f32[M - 2, N - 2]) {
              y[i, j] = 0.2 * (a[i + 1, j + 1] + a[i + 1, j] + a[i + 1, j + 2] + a[i + 2, j + 1] + a[i, j + 1])
            }""",
            (Operand((8192, 8192), "f32"),),
            lambda a: 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]),
            tolerance=TOLERANCES["f32"],
        ),
    ]


def conv(batch: int, side: int, channels: int, filters: int, window: int, stride: int) -> Workload:
    """Channels last, as cuDNN prefers."""
    margin = window // 2
    if stride == 1:
        rows, columns, p, q = "H", "W", "p", "q"
    else:
        rows, columns, p, q = f"(H - 1) // {stride} + 1", f"(W - 1) // {stride} + 1", f"{stride} * p", f"{stride} * q"
    text = f"""kernel conv(x: bf16[B, H, W, C], w: bf16[F, {window}, {window}, C])
        -> (y: bf16[B, {rows}, {columns}, F]) {{
      y[b, p, q, f] = relu(sum(pad(x[b, {p} + r - {margin}, {q} + s - {margin}, c], 0) * w[f, r, s, c] for r, s, c))
    }}"""

    def eager(x: Tensor, w: Tensor) -> Tensor:
        y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), stride=stride, padding=margin)
        return F.relu(y).permute(0, 2, 3, 1)

    def reference(x: Tensor, w: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=False):  # which would spend seconds choosing an algorithm
            return eager(x, w)

    return Workload(
        "conv",
        f"{batch}x{side}x{side}x{channels} -> {filters}, {window}x{window}/{stride}, relu",
        text,
        (bf16(batch, side, side, channels), bf16(filters, window, window, channels)),
        eager,
        2 * batch * (side // stride) ** 2 * channels * filters * window**2,
        reference=reference,
    )


def attention(batch: int, heads: int, length: int, width: int, causal: bool) -> Workload:
    text = f"""kernel attention(q: bf16[B, H, S, D], k: bf16[B, H, S, D], v: bf16[B, H, S, D])
        -> (o: bf16[B, H, S, D]) {{
      let s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * rsqrt(D){" if j <= i else -inf" * causal}
      let top[b, h, i] = max(s[b, h, i, j] for j)
      let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
      o[b, h, i, d] = sum(bf16(p[b, h, i, j]) * v[b, h, j, d] for j) / sum(p[b, h, i, j] for j)
    }}"""

    def eager(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def through(backend: SDPBackend) -> Compute:
        def run(*inputs: Tensor) -> Tensor:
            with sdpa_kernel(backend):
                return eager(*inputs)

        return run

    return Workload(
        "attention",
        f"{batch}x{heads}x{length}x{width}{' causal' * causal}",
        text,
        (bf16(batch, heads, length, width),) * 3,
        eager,
        4 * batch * heads * length**2 * width // (1 + causal),
        TOLERANCES["bf16"],
        sample=lambda t: t[[0, -1]][:, [0, t.shape[1] // 2, -1]],
        other_peers={"flash2": through(SDPBackend.FLASH_ATTENTION), "cudnn": through(SDPBackend.CUDNN_ATTENTION)},
    )


DENSE = [
    (1024, 1024, 1024), (2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192), (4096, 6144, 4096),
    (4096, 14336, 4096), (4096, 4096, 14336), (8192, 3072, 768), (1536, 3072, 3072),
]  # fmt: skip
SKINNY = [
    (1, 14336, 4096), (16, 4096, 4096), (16, 4096, 14336), (64, 14336, 4096), (128, 4096, 4096),
    (128, 128, 65536), (512, 512, 32768),
]  # fmt: skip
RAGGED = [
    (4095, 4095, 4095), (4097, 4097, 4097), (4096, 50257, 768), (4096, 768, 50257), (1000, 1001, 1003),
    (35, 8457, 2049),
]  # fmt: skip
EINSUMS = {
    "bqhd,bkhd->bhqk": dict(b=8, h=16, q=1024, k=1024, d=64),
    "ebd,edf->ebf": dict(e=16, b=512, d=2048, f=1408),
    "aebf,dfce->abcd": dict.fromkeys("abcdef", 64),
    "dbea,ec->abcd": dict.fromkeys("abcde", 96),
    "ikl,ljk->ij": dict(i=2048, j=2048, k=128, l=64),
    "bikc,bjkc->bijc": dict(b=1, i=384, j=384, k=384, c=128),
}


def suite() -> list[Workload]:
    return [
        *(matmul("dense", *shape) for shape in DENSE),
        *(matmul("dense", 4096, 4096, 4096, layout) for layout in ("nn", "tn", "tt")),
        *(matmul("skinny", *shape) for shape in SKINNY),
        *(matmul("ragged", *shape) for shape in RAGGED),
        *types(),
        *fused(),
        *(einsum("einsum", subscripts, sizes) for subscripts, sizes in EINSUMS.items()),
        *memory(),
        conv(64, 56, 64, 64, 3, 1),
        conv(64, 14, 256, 256, 3, 1),
        conv(64, 56, 128, 128, 3, 2),
        attention(4, 32, 4096, 128, causal=False),
        attention(4, 32, 4096, 128, causal=True),
        attention(16, 12, 1024, 64, causal=True),
    ]


def from_file(path: Path) -> list[Workload]:
    """One group, named after the file. Its `cases` hold `subscripts` and `sizes`, or BLAS's `m n k a_t b_t`."""
    workloads = []
    for case in json.loads(path.read_bytes())["cases"]:
        if "subscripts" in case:
            workloads.append(einsum(path.stem, case["subscripts"], case["sizes"]))
        else:  # BLAS is column-major: on row-major arrays the operands change places.
            layout = "nt"[case["b_t"]] + "nt"[case["a_t"]]
            workloads.append(matmul(path.stem, case["n"], case["m"], case["k"], layout))
    return workloads


def random_matmuls(count: int, seed: int) -> list[Workload]:
    """Log-uniform shapes of 0.1 to 500 GFLOP, for judging the cost model on shapes that it has not seen."""
    generator = random.Random(seed)
    workloads: list[Workload] = []
    while len(workloads) < count:
        m, n, k = (8 * round(2 ** generator.uniform(low, 11)) for low in (1, 4, 4))
        layout = generator.choice(["nt", "nt", "nn", "tn"])
        if 1e8 <= 2 * m * n * k <= 5e11:
            workloads.append(matmul("random", m, n, k, layout))
    return workloads
