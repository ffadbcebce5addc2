"""Seeded graphs of products, reductions, masks and gathers, each of which can be spelled in several ways."""

import dataclasses
import random
from dataclasses import dataclass, field

import numpy as np

import warploom
from tests.support.compare import assert_matches_interpreter, random_inputs

# Each mask as a condition, and as the range of `j` that it leaves.
MASKS = {
    "none": (None, "0..T"),
    "causal": ("j <= i", "0..min(i + 1, T)"),
    "upper": ("j > i", "i + 1..T"),
    "window": ("j <= i and i - 40 < j", "max(i - 39, 0)..min(i + 1, T)"),
    "blocks": ("j // 32 <= i // 32", "0..min(i // 32 * 32 + 32, T)"),
    "length": ("j < length[b]", "0..min(length[b], T)"),
}
ENDS = [
    *("attention", "mlp", "softmax", "norm", "maximum", "argmax", "label", "product", "state", "triangle"),
    *("sink", "total", "columns"),
]


@dataclass(frozen=True)
class Spelling:
    """Choices that leave the math alone."""

    ranges: bool = False  # A mask is a range, and not a condition.
    inline: bool = False  # The scores have no name.
    loops: bool = False  # The batch is a loop around the statements.
    flipped: bool = False  # Each product has its factors the other way round.


@dataclass
class Graph:
    """The math. `text` spells it."""

    seed: int
    end: str = ""
    sizes: dict = field(default_factory=dict)

    def __post_init__(self):
        rng = random.Random(self.seed)
        self.end = self.end or rng.choice(ENDS)
        self.type = rng.choice(["bf16", "bf16", "f16"])
        self.mask = rng.choice(list(MASKS)) if self.end not in ("norm", "label", "softmax", "state") else "none"
        self.depths = rng.choice([1, 1, 2])
        self.bias = rng.choice(["", "", " + bias[i, j]", " + offset[j]", " * gate[b, i]"])
        self.transposed = {name for name in ("q", "k", "v") if rng.random() < 0.2}
        self.keys = rng.choice(["plain"] * 5 + ["gathered", "bytes", "shared"])
        self.wide_result = rng.random() < 0.25
        self.second_result = rng.random() < 0.25
        self.sizes = self.sizes or {
            "B": rng.choice([1, 2]),
            "S": rng.choice([5, 64, 70, 150]),
            "T": rng.choice([24, 64, 100, 131, 300]),
            "D": rng.choice([16, 24, 64, 80, 37]),
            "R": rng.choice([8, 16, 72]),
            "E": rng.choice([16, 24, 64, 30]),
        }

    def read(self, name, row, column):
        return f"{name}[b, {column}, {row}]" if name in self.transposed else f"{name}[b, {row}, {column}]"

    def shape(self, name, rows, columns, kind=None):
        axes = f"{columns}, {rows}" if name in self.transposed else f"{rows}, {columns}"
        return f"{name}: {kind or self.type}[B, {axes}]"

    def key(self, column):
        if self.keys == "bytes":
            return f"{self.type}({self.read('k', column, 'd')})"
        return self.read("k", {"gathered": f"order[{column}]"}.get(self.keys, column), "d").replace(
            "k[b", "k[0" if self.keys == "shared" else "k[b"
        )

    def score(self, times, column="j"):
        text = f"sum({times(self.read('q', 'i', 'd'), self.key(column))} for d)"
        if self.depths == 2:
            text = f"({text} + sum({times('qr[b, i, r]', f'kr[{column}, r]')} for r))"
        return f"({text} * {0.002 if self.keys == 'bytes' else 0.125}{self.bias.replace('j]', column + ']')})"

    def text(self, spelling=None):
        spelling = spelling or Spelling()
        times = (lambda a, b: f"{b} * {a}") if spelling.flipped else (lambda a, b: f"{a} * {b}")
        condition, span = MASKS[self.mask]

        def over(reduction, term, otherwise):
            if condition is None:
                return f"{reduction}({term} for j in 0..T)"
            if spelling.ranges:
                return f"{reduction}({term} for j in {span})"
            return f"{reduction}({term} if {condition} else {otherwise} for j in 0..T)"

        at = "" if spelling.loops else "b, "
        lets = [] if spelling.inline else [f"let s[{at}i in 0..S, j in 0..T] = {self.score(times)}"]
        s = self.score(times) if spelling.inline else f"s[{at}i, j]"
        row, v, narrow = f"[{at}i in 0..S]", self.read("v", "j", "e"), self.type
        top, total = f"top[{at}i]", f"total[{at}i]"
        softmax = [
            f"let top{row} = {over('max', s, '-inf')}",
            f"let total{row} = {over('sum', f'exp({s} - {top})', 0)}",
        ]
        out = "f32" if self.wide_result else narrow
        results, body = f"y: {out}[B, S, E]", []
        match self.end:
            case "attention":
                body = [*softmax, f"y[b, i, e] = {over('sum', times(f'{narrow}(exp({s} - {top}))', v), 0)} / {total}"]
                if self.second_result:
                    results += ", lse: f32[B, S]"
                    body.append(f"lse[b, i] = {top} + log({total})")
            case "sink":
                shift = f"max({top}, gate[b, i])"
                weight = f"exp({s} - {shift})"
                body = [
                    softmax[0],
                    f"let total{row} = {over('sum', weight, 0)} + exp(gate[b, i] - {shift})",
                    f"y[b, i, e] = {over('sum', times(f'{narrow}({weight})', v), 0)} / {total}",
                ]
            case "total":
                results, body = "y: f32[B]", [f"y[b] = sum({over('sum', f'abs({s})', 0)} for i in 0..S)"]
            case "columns":
                results = f"y: {out}[B, S, T], z: f32[B, T]"
                body = [f"y[b, i, j] = {s}", f"z[b, j] = max({s} for i in 0..S)"]
            case "mlp":
                body = [f"y[b, i, e] = {over('sum', times(f'{narrow}(relu({s}))', v), 0)}"]
            case "softmax":
                results, body = f"y: {out}[B, S, T]", [*softmax, f"y[b, i, j] = exp({s} - {top}) / {total}"]
            case "norm":
                results = f"y: {out}[B, S, T]"
                body = [
                    f"let top{row} = {over('sum', s, 0)} / T",
                    f"let total{row} = {over('sum', f'({s} - {top}) ** 2', 0)}",
                    f"y[b, i, j] = ({s} - {top}) * rsqrt({total} / T + 1e-3)",
                ]
            case "maximum":
                results, body = f"y: {out}[B, S]", [f"y[b, i] = {over('max', s, '-inf')}"]
                if self.second_result:
                    results += f", z: {narrow}[B, S, T]"
                    body.append(f"z[b, i, j] = {s}")
            case "argmax":
                ranked = f"round({s} / 1000) + (j * 7 + i) % 37"
                results, body = "y: i64[B, S]", [f"y[b, i] = argmax({ranked} for j in {span})"]
            case "label":
                picked = self.score(times, "label[i]") if spelling.inline else f"s[{at}i, label[i]]"
                results, body = "y: f32[B, S]", [*softmax, f"y[b, i] = {picked} - {top} - log({total})"]
            case "product":
                lets, body = [], [f"y[b, i, e] = {over('sum', times('weights[i, j]', v), 0)}"]
            case "triangle":
                results, body = f"y: {out}[B, S, T]", [f"y[b, i, j] = {s} if {condition or 'j < 50'} else 0"]
            case "state":
                return self.recurrence(times, out)
        statements = "\n  ".join(lets + body)
        if not spelling.loops:
            statements = statements.replace("[b, i in", "[b in 0..B, i in")
        return self.kernel(results, f"for b in 0..B {{\n  {statements}\n}}" if spelling.loops else statements)

    def recurrence(self, times, out):
        """The rows of `q` are chunks of 16, which read a state that those of `k` and `v` then update."""
        narrow = self.type
        last = "\nlast[b, d, e] = state[b, d, e]" if self.second_result else ""
        body = f"""var state: f32[B, D, E]
for n in 0..3 {{
  y[b, n, i, e] = sum({times("xs[b, n, i, d]", f"{narrow}(state[b, d, e])")} for d)
  state[b, d, e] = state[b, d, e] * 0.5 + sum({times("ks[b, n, j, d]", "vs[b, n, j, e]")} for j)
}}{last}"""
        return self.kernel(f"y: {out}[B, 3, S, E]" + (", last: f32[B, D, E]" if last else ""), body)

    def kernel(self, results, body):
        narrow = self.type
        parameters = [
            self.shape("q", "S", "D"),
            self.shape("k", "T", "D", "i8" if self.keys == "bytes" else None),
            self.shape("v", "T", "E"),
            *(f"qr: {narrow}[B, S, R]", f"kr: {narrow}[T, R]", f"weights: {narrow}[S, T]"),
            *(f"bias: {narrow}[S, T]", "offset: f32[T]", "gate: f32[B, S]"),
            *("length: i32[B]", "order: i32[T]", "label: i64[S]"),
            *(f"xs: {narrow}[B, 3, S, D]", f"ks: {narrow}[B, 3, T, D]", f"vs: {narrow}[B, 3, T, E]"),
        ]
        used = [p for p in parameters if (p[0] in "qkv" and p[1] == ":") or f"{p.split(':')[0]}[" in body]
        return f"kernel f({', '.join(used)}) -> ({results}) {{\n{body}\n}}"

    def sizes_for(self, kernel):
        return {name: self.sizes[name] for name in kernel.sizes}

    def inputs_for(self, kernel):
        inputs = random_inputs(kernel, self.sizes_for(kernel), self.seed)
        generator = np.random.default_rng(self.seed)
        for name in inputs.keys() & {"length", "order", "label"}:
            inputs[name][:] = generator.integers(0, self.sizes["T"], inputs[name].shape)
        return inputs


def check_random_graph(seed, path):
    graph = Graph(seed)
    text = graph.text(random_spelling(seed))
    path = path.with_settings(**random_settings(seed))
    kernel = path.kernel(text)
    try:
        kernel._decisions(sizes=graph.sizes_for(kernel))
    except warploom.Error:
        # Only a setting may be refused, so any other cause fails again below.
        path = dataclasses.replace(path, settings={})
    assert_matches_interpreter(text, path, graph.inputs_for(kernel), **graph.sizes_for(kernel))


def random_spelling(seed):
    rng = random.Random(seed)
    return Spelling(*(rng.random() < 0.5 for _ in range(4)))


def random_settings(seed):
    """Mostly none, so that the planner's own choices are tried most."""
    rng = random.Random(-seed)
    options = [{"split_k": 2}, {"stages": 2}, {"cluster": 2}, {"teams": 2}, {"tile": "64x32x32"}, {"overlap": "off"}]
    return {"sweep": "on"} | rng.choice([{}] * 6 + options)
