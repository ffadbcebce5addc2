"""Seeded random products against float64: `python3 -m tests.support.random_matmul --mma wmma --seeds 0:300`.

Every operand lies in a sea of NaN and every result between guard bytes. A seed's remainder picks its family: the
kernel, the operand orders and the alignments. Problems come in groups of nearly equal sizes, which share compilations.
"""

import argparse
import functools
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from bench.tolerance import TOLERANCES, shares
from tests.support.paths import Path

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
MARGIN = 4096  # elements on each side of an array
HANG_SECONDS = 15
RESTARTS = 3

# Extra parameters, results and statements. `T` is the operands' type, `[..` opens a batched shape or index.
EPILOGUES = {
    "plain": ("", " -> (c: T[..M, N])", "c[..m, n] = PRODUCT"),
    "wide": ("", " -> (c: f32[..M, N])", "c[..m, n] = PRODUCT"),
    "gelu": (", bias: T[N]", " -> (c: T[..M, N])", "c[..m, n] = gelu_tanh(PRODUCT + bias[n])"),
    "residual": (", r: T[..M, N]", " -> (c: T[..M, N])", "c[..m, n] = relu(2 * PRODUCT) + r[..m, n]"),
    "inout": (", inout c: f32[..M, N]", "", "c[..m, n] = PRODUCT - 3 * c[..m, n]"),
    "pair": (
        ", scale: T[M]",
        " -> (c: T[..M, N], d: f32[..M, N])",
        "let p[..m, n] = PRODUCT; c[..m, n] = relu(p[..m, n]); d[..m, n] = p[..m, n] * scale[m]",
    ),
}


@dataclass(frozen=True)
class Family:
    type: str
    orders: str  # of a, b and the results: `n` is row-major, `t` column-major, `s` every second element of rows
    alignments: tuple[int, int, int]  # in elements; 8 is full alignment
    epilogue: str
    batched: bool = False

    @property
    def text(self):
        parameters, results, body = EPILOGUES[self.epilogue]
        head = f"kernel product(a: T[..M, K], b: T[..K, N]{parameters}){results}".replace("T[", f"{self.type}[")
        body = body.replace("PRODUCT", "sum(a[..m, k] * b[..k, n] for k)")
        return f"{head.replace('..', 'B, ' * self.batched)} {{ {body.replace('..', 'z, ' * self.batched)} }}"


FAMILIES = [
    Family("bf16", "ntn", (8, 8, 8), "plain"),
    Family("f16", "nnn", (8, 8, 8), "wide"),
    Family("bf16", "tnn", (8, 8, 8), "residual"),
    Family("f16", "ttn", (8, 8, 8), "plain", batched=True),
    Family("f16", "ntn", (8, 8, 8), "gelu"),
    Family("bf16", "nnn", (8, 8, 8), "pair", batched=True),
    Family("f16", "tnt", (8, 8, 8), "plain"),
    Family("bf16", "ttn", (8, 8, 8), "inout"),
    Family("bf16", "ntn", (1, 1, 1), "plain"),
    Family("f16", "nnn", (8, 1, 1), "residual", batched=True),
    Family("bf16", "tnn", (2, 4, 2), "wide"),
    Family("f16", "ttn", (1, 8, 8), "inout"),
    Family("bf16", "sns", (1, 8, 1), "gelu"),
]


# The ranges of B, M, N and K.
SHAPES = {
    "medium": [(2, 5), (70, 700), (70, 700), (20, 1500)],
    "several waves": [(2, 2), (2100, 4300), (2100, 4300), (20, 800)],
    "skinny": [(2, 3), (4, 24), (500, 5000), (200, 3000)],
    "long": [(2, 3), (20, 140), (20, 140), (3000, 20000)],
    "small": [(2, 3), (4, 70), (4, 70), (4, 70)],
    "one": [(2, 3), (4, 200), (4, 200), (4, 200)],
    "zero": [(2, 3), (4, 40), (4, 40), (4, 40)],
}
GROUPS = [["medium"], ["several waves"], ["skinny", "long"], ["small", "one", "zero"]]
ROUND = len(FAMILIES) * len(GROUPS) * 6  # problems, after which new shapes are drawn


def draw_sizes(seed, small):
    """B, M, N and K, and the least gap between rows. Six seeds of a round have nearly the same."""
    turn, family = seed // ROUND, seed % len(FAMILIES)
    group = seed // len(FAMILIES) % len(GROUPS)
    kind = GROUPS[group][(family + turn) % len(GROUPS[group])]
    shared, own = random.Random(f"{turn} {family} {group}"), random.Random(seed)
    batch, *sizes = (shared.randint(*bounds) for bounds in SHAPES[kind])
    if small:
        sizes = [size if size < 150 else 100 + size % 100 for size in sizes]
    sizes = [size - own.randint(0, min(size // 10 + 1, 15)) for size in sizes]
    gap = shared.choice([0, 0, 1, 24])
    if gap == 0:  # Sizes at which the family's arrays can be dense.
        sizes = [-(-size // 8) * 8 if FAMILIES[family].alignments[0] == 8 else size | 1 for size in sizes]
    if kind in ("zero", "one"):
        sizes[own.randrange(3)] = int(kind == "one")
    return [batch, *sizes], gap


class Surrounded:
    """A view into a larger allocation whose other bytes are all ones: NaN in each float type."""

    def __init__(self, gap, shape, type_name, order, alignment, device):
        def place(least):  # a multiple of `alignment`, and of no more than that unless it is full
            count = -(-least // alignment)
            return alignment * (count if alignment == 8 else count | 1)

        stored = list(shape)
        if order == "t":
            stored[-2:] = stored[:-3:-1]
        strides = [2 if order == "s" else 1]
        for extent in reversed(stored[1:]):
            strides.insert(0, place(strides[0] * max(extent, 1) + gap))
        offset = place(MARGIN)
        self.whole = torch.empty(offset + stored[0] * strides[0] + MARGIN, dtype=DTYPES[type_name], device=device)
        view = self.whole.as_strided(stored, strides, offset)
        self.view = view.mT if order == "t" else view

    def fill(self, values=None):
        self.whole.view(torch.uint8).fill_(0xFF)
        if values is not None:
            self.view.copy_(values)

    def take(self):
        """The view's values, and whether all else is untouched."""
        values = self.view.clone()
        self.view.view(torch.int16 if self.view.element_size() == 2 else torch.int32).fill_(-1)
        return values, bool((self.whole.view(torch.uint8) == 0xFF).all())


class Problem:
    def __init__(self, seed, device, small):
        self.seed, self.device = seed, device
        self.family = family = FAMILIES[seed % len(FAMILIES)]
        (batch, m, n, k), gap = draw_sizes(seed, small)
        lead = [batch] * family.batched
        self.sizes = [*lead, m, n, k]

        def array(shape, role, type_name=family.type):
            order = family.orders[role] if len(shape) > 1 else "n"
            return Surrounded(gap, shape, type_name, order, family.alignments[role], device)

        product = [*lead, m, n]
        extra = {"gelu": [n], "residual": product, "pair": [m]}.get(family.epilogue)
        self.inputs = [array([*lead, m, k], 0), array([*lead, k, n], 1), *([array(extra, 2)] if extra else [])]
        types = {"wide": ["f32"], "inout": ["f32"], "pair": [family.type, "f32"]}.get(family.epilogue, [family.type])
        self.results = [array(product, 2, type_name) for type_name in types]

    def __str__(self):
        family = self.family
        sizes = "x".join(map(str, self.sizes))
        return f"{family.type} {sizes} {family.orders} align {family.alignments} {family.epilogue}"

    def call(self, function):
        inputs, results = [a.view for a in self.inputs], [a.view for a in self.results]
        return function(*inputs, *results) if self.family.epilogue == "inout" else function(*inputs, out=tuple(results))

    def references(self, start):
        a, b, *extra = (array.view.double() for array in self.inputs)
        product = a @ b
        match self.family.epilogue:
            case "gelu":
                return [F.gelu(product + extra[0], approximate="tanh")]
            case "residual":
                return [F.relu(2 * product) + extra[0]]
            case "inout":
                return [product - 3 * start.double()]
            case "pair":
                return [F.relu(product), product * extra[0][:, None]]
        return [product]

    def terms(self):
        """The root of the sum of the squares of each element's terms, for each result."""
        a, b, *extra = (array.view.double() for array in self.inputs)
        product = ((a * a) @ (b * b)).sqrt()
        if self.family.epilogue == "gelu":
            return [product.hypot(extra[0])]
        return [product, product * extra[0][:, None].abs()] if self.family.epilogue == "pair" else [product]

    def fault(self, kernel, exact):
        """What went wrong in two calls on random data, or on small whole numbers; None if nothing did."""
        generator = torch.Generator(self.device).manual_seed(self.seed)

        def values(array):
            options = {"size": array.view.shape, "generator": generator, "device": self.device}
            return torch.randint(-2, 3, **options).float() if exact else torch.randn(**options)

        for array in self.inputs:
            array.fill(values(array))
        start = values(self.results[0]) if self.family.epilogue == "inout" else None
        references = self.references(start)
        runs = []
        for _ in range(2):
            for array in self.results:
                array.fill(start)
            self.call(kernel)
            runs.append([array.take() for array in self.results])
        exact = exact and self.family.epilogue != "gelu"
        for reference, terms, (first, clean), (second, still_clean) in zip(
            references, self.terms(), *runs, strict=True
        ):
            if not (clean and still_clean):
                return "wrote outside the result"
            if fault := mismatch(first, reference, terms, exact):
                return fault + " on whole numbers" * exact
            if not torch.equal(first, second):
                return "the second call differs from the first"
        return None


def mismatch(result, reference, terms, exact):
    if exact:
        wrong = result != reference.to(result.dtype)
    else:
        # Sums are in f32. A result of 16 bits may also use approximate functions, and f16's small numbers are coarse.
        tolerance, rounding = (
            TOLERANCES["f32" if result.dtype == torch.float32 else "f16"],
            torch.finfo(result.dtype).eps / 2,
        )
        wrong = shares(result.double(), reference, tolerance, rounding=rounding, terms=terms + 2**-14) > 1
    if not wrong.any():
        return None
    places = wrong.nonzero()
    first = tuple(places[0].tolist())
    return (
        f"{len(places)} of {wrong.numel()} wrong ({int(result.isnan().sum())} NaN), from {places.amin(0).tolist()} to "
        f"{places.amax(0).tolist()}; {list(first)} is {float(result[first]):.5g}, not {float(reference[first]):.5g}"
    )


def parse_options():
    def seeds(text):
        first, _, end = text.partition(":")
        return range(int(first), int(end) if end else int(first) + 1)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=f"0:{ROUND}", help="one seed, or FIRST:END")
    parser.add_argument("--mma", help="the same as --set mma=MMA")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--target", help="the GPU present; with --dry-run, sm_90")
    parser.add_argument("--dry-run", action="store_true", help="on the emulator, at small sizes")
    parser.add_argument("--small", action="store_true", help="no size above 200, as compute-sanitizer needs")
    parser.add_argument("--restarts", type=int, default=0, help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    options = parse_options()
    os.environ.setdefault("WARPLOOM_WATCHDOG", "1")
    settings = dict(pair.split("=", 1) for pair in options.set) | ({"mma": options.mma} if options.mma else {})
    path = Path(options.target or ("sm_90" if options.dry_run else "cuda"), settings, hardware=not options.dry_run)
    command = [sys.executable, "-m", "tests.support.random_matmul", f"--target={path.target}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    command += ["--dry-run"] * options.dry_run + ["--small"] * options.small

    def report(problem, fault):
        print(f"FAILED python3 {' '.join(command[1:])} --seeds={problem.seed}  # {problem}: {fault}", flush=True)

    def restart_after(problem, fault):
        """A fault on the device spoils the whole process."""
        report(problem, fault)
        if options.restarts == RESTARTS:
            os._exit(1)
        rest = [f"--seeds={problem.seed + 1}:{options.seeds.stop}", f"--restarts={options.restarts + 1}"]
        os.execv(sys.executable, command + rest)

    start = time.perf_counter()
    kernel_of = functools.cache(path.kernel)
    problems = [Problem(seed, path.device, options.small or options.dry_run) for seed in options.seeds]
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # A failure here comes up again below.
        for problem in problems:
            pool.submit(problem.call, kernel_of(problem.family.text).compile)
    compiled = time.perf_counter()

    failures = options.restarts
    for problem in problems:
        watchdog = threading.Timer(HANG_SECONDS if path.hardware else 3600, restart_after, (problem, "hung"))
        watchdog.daemon = True
        watchdog.start()
        try:
            kernel = kernel_of(problem.family.text)
            fault = problem.fault(kernel, exact=False) or problem.fault(kernel, exact=True)
        except (ValueError, RuntimeError) as error:
            fault = " ".join(str(error).split())[:300]
            try:
                torch.zeros(1, device=path.device).item()
            except RuntimeError:
                restart_after(problem, fault)
        watchdog.cancel()
        if fault:
            failures += 1
            report(problem, fault)
    times = f"compiled in {compiled - start:.1f} s, ran in {time.perf_counter() - compiled:.1f} s"
    print(f"{path}: {failures} failed of {len(problems)}; {times}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
