"""The emulator against the compiler's own kernels: planted faults, bank conflicts, and every target and strategy."""

import itertools
import random
import re
import time

import numpy as np
import pytest

import warploom
from tests.support import Path, assert_matches_interpreter
from tests.support.compare import random_array, written_arrays
from tests.support.examples import EXAMPLES
from tests.support.paths import GFX942, INTERPRETER, SM_80, SM_90, WMMA, multiprocessors

MATMUL = "kernel matmul(a: T[M, K], b: T[K, N]) -> (c: R[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"
DEFAULTS = [Path(target) for target in ("sm_80", "sm_90", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")]
STRATEGIES = [
    *DEFAULTS,
    *(Path(target, {"mma": "rocwmma"}) for target in ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")),
    *(Path("sm_90", {"mma": strategy}) for strategy in ("mma_sync", "wmma", "none")),
]


def typed(text, operand, result=None):
    return re.sub(r"\bR\[", f"{result or operand}[", re.sub(r"\bT\[", f"{operand}[", text))


def in_order(array, order):
    """The same matrices, stored by rows (`n`) or by columns (`t`)."""
    return array if order == "n" else array.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def operands(m, n, k, orders="nn", type_name="bf16"):
    generator = np.random.default_rng(0)
    shapes = [(m, k), (k, n)]
    return [in_order(random_array(generator, s, type_name, exact=True), o) for s, o in zip(shapes, orders, strict=True)]


# ---- Planted faults ----

HOPPER = SM_90.with_settings(
    tile="128x64x64", stages=2, swap=False, cluster=1, split_k=1, teams=1, store="bulk", pack="needed"
)
COPYING = HOPPER.with_settings(by_threads="rows")
AMPERE = SM_80.with_settings(tile="64x64x32", stages=3, split_k=1)
CDNA = GFX942.with_settings(tile="64x64x32", warps="2x2", split_k=1)
OPAQUE = WMMA.with_settings(tile="64x64x32", split_k=1)
ANY_FAULT = "race|deadlock|wrong barrier count|missing wait"

# Each is a path, a pattern in its Threads IR, what replaces that, and the report.
PLANTED = {
    "dropped barrier": (AMPERE, r"@sync_block\(\)", "", "race"),
    "dropped barrier on cdna": (CDNA, r"@sync_(block|shared)\(\)", "", "race"),
    "dropped barrier with fragments": (OPAQUE, r"@sync_block\(\)", "", "race"),
    "dropped barrier after set-up": (HOPPER, r"@sync_block\(\)", "", "race"),
    "dropped group barrier": (HOPPER, r"@sync_group\(.*", "", "race"),
    "dropped copy wait": (AMPERE, r"@copy_async_wait<[1-9]>\(\)", "", "race"),
    "late copy wait": (AMPERE, r"@copy_async_wait<1>", "@copy_async_wait<2>", "race"),
    "dropped wait for a tile": (HOPPER, r"@barrier_wait\(&full.*", "", ANY_FAULT),
    "dropped wait for a free slot": (HOPPER, r"@barrier_wait\(&empty.*", "", ANY_FAULT),
    "dropped wgmma wait in the loop": (HOPPER, r"@wgmma_wait<1>\(\)", "", "race"),
    "dropped last wgmma wait": (HOPPER, r"@wgmma_wait<0>\(\)", "", "missing wait|race"),
    "dropped store wait": (HOPPER, r"@bulk_wait_read<\d>\(\)", "", "missing wait|race"),
    "dropped proxy fence": (HOPPER, r"@fence_async_proxy\(\)", "", "missing proxy fence"),
    "dropped proxy fence after copies": (COPYING, r"(@barrier_wait.*)\s*@fence_async.*", r"\1", "missing proxy fence"),
    "arrival before the copies land": (COPYING, r"@barrier_arrive_after_copies", "@barrier_arrive", "race"),
    "dropped wgmma fence": (HOPPER, r"@wgmma_fence\(\)", "", "missing fence"),
    "row clip off by one": (AMPERE, r"< i32\(M\)", "<= i32(M)", "out of bounds"),
    "column clip off by one": (CDNA, r"< i32\(N\)", "<= i32(N)", "out of bounds"),
    "depth clip off by one": (OPAQUE, r"< i32\(K\)", "<= i32(K)", "out of bounds"),
    "tensor map off by one": (HOPPER, r"extent M ", "extent M + 1 ", "out of bounds"),
    "barrier count too high": (HOPPER, r"(@barrier_init\(&empty.*)\)", r"\1 + 1)", "deadlock"),
    "barrier count too low": (HOPPER, r"(@barrier_init\(&empty.*)\)", r"\1 - 1)", ANY_FAULT),
    "too few bytes expected": (HOPPER, r"(@barrier_expect.*)\)", r"\1 - 16)", "wrong barrier count"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_reported(fault):
    path, pattern, replacement, report = PLANTED[fault]
    a, b = operands(150, 136, 200)
    with multiprocessors(2):
        right = path.kernel(typed(MATMUL, "bf16")).ir("threads", a, b)
        wrong = re.sub(pattern, replacement, right)
        assert wrong != right
        printed = Path(path.target)
        np.testing.assert_array_equal(printed.kernel(right)(a, b), a.astype(np.float32) @ b.astype(np.float32))
        with pytest.raises(warploom.Error, match=rf"(?s)^emulator: ({report}) in .* at line \d+: \S"):
            printed.kernel(wrong)(a, b)


def test_a_report_names_the_line_of_the_printed_source():
    a, b = operands(150, 136, 200)
    right = AMPERE.kernel(typed(MATMUL, "bf16")).ir("threads", a, b)
    kernel = SM_80.kernel(right.replace("@sync_block()", ""))
    with pytest.raises(warploom.Error) as report:
        kernel(a, b)
    quotes = re.findall(r"at line (\d+): (.*)", str(report.value))
    lines = kernel.source(a, b).splitlines()
    assert len(quotes) == 2
    assert all(lines[int(number) - 1].strip() == text for number, text in quotes)


# ---- Bank conflicts ----


def conflicting_lines(kernel, arrays):
    warploom.emulator.take_counts()
    kernel(*arrays)
    counts = warploom.emulator.take_counts()
    product = [line for line in counts if line.kernel == counts[-1].kernel]  # Repacking launches come before it.
    assert any(line.global_requests for line in product)
    return {(line.line, line.text): line.bank_conflicts for line in product if line.bank_conflicts}


@pytest.mark.parametrize("orders", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("path", DEFAULTS, ids=str)
def test_the_default_main_loop_has_no_bank_conflict(path, orders, long):
    """The schedule of a large problem runs on one tile. Only the main loop's conflicts would grow with K."""
    text = typed(MATMUL, "bf16")
    shapes = [(4096, 4096, 4096), (1024, 1024, 1024), (16, 4096, 4096), (256, 256, 256)]
    turn = DEFAULTS.index(path) + ["nn", "nt", "tn", "tt"].index(orders)
    for m, n, k in shapes if long else [shapes[turn % len(shapes)]]:
        bf16 = operands(1, 1, 1)[0].dtype
        large = [
            np.empty(s, bf16, order="C" if o == "n" else "F") for s, o in zip([(m, k), (k, n)], orders, strict=True)
        ]
        (chosen,) = (region for region in path.kernel(text)._decisions(*large) if "tile" in region)
        kernel = path.with_settings(**chosen | {"split_k": 1}).kernel(text)
        rows, columns, depth = map(int, chosen["tile"].split("x"))
        short, doubled = (conflicting_lines(kernel, operands(rows, columns, s * depth, orders)) for s in (2, 4))
        assert doubled == short, f"{m}x{n}x{k} with {chosen}"


@pytest.mark.parametrize("path", [SM_80, SM_90, GFX942], ids=str)
def test_a_product_of_256_cubed_takes_under_two_seconds(path):
    kernel, (a, b) = path.kernel(typed(MATMUL, "bf16", "f32")), operands(256, 256, 256)
    kernel.compile(a, b)
    start = time.process_time()
    product = kernel(a, b)
    assert time.process_time() - start < 2
    np.testing.assert_array_equal(product, a.astype(np.float32) @ b.astype(np.float32))


# ---- Every target and strategy ----

PRODUCT = "sum(a[z, m, k] * b[z, k, n] for k)"
EPILOGUES = [
    f") -> (c: R[B, M, N]) {{ c[z, m, n] = {PRODUCT} }}",
    f", bias: R[N]) -> (c: R[B, M, N]) {{ c[z, m, n] = relu({PRODUCT} + bias[n]) }}",
    f", inout c: R[B, M, N]) {{ c[z, m, n] = {PRODUCT} - 3 * c[z, m, n] }}",
    f", r: R[B, M, N], scale: R[M]) -> (c: R[B, M, N]) {{ c[z, m, n] = {PRODUCT} * scale[m] + r[z, m, n] }}",
]


def check_random_product(path, seed, operand, result, orders):
    """On small whole numbers, so that every element must equal the interpreter's."""
    choose = random.Random(f"{path} {seed}")
    unit = choose.choice([1, 8, 16])
    batch = choose.choice([1, 1, 2])
    m, n, k = (-(-choose.randint(1, limit) // unit) * unit for limit in (140 // batch, 140, 100))
    text = typed("kernel product(a: T[B, M, K], b: T[B, K, N]" + choose.choice(EPILOGUES), operand, result)
    kernel = path.kernel(text)
    shapes = kernel._shapes(sizes={"B": batch, "M": m, "N": n, "K": k})
    generator = np.random.default_rng(seed)
    inputs = {
        p.name: random_array(generator, shapes[p.name], p.type, exact=True)
        for p in kernel.parameters
        if p.passing != "out"
    }
    inputs |= {name: in_order(inputs[name], order) for name, order in zip("ab", orders, strict=True)}
    warploom.emulator.configure(seed=seed, multiprocessors=choose.choice([1, 2, 5]))
    try:
        np.testing.assert_array_equal(
            written_arrays(kernel, path, inputs)["c"].astype(np.float64),
            written_arrays(INTERPRETER.kernel(text), INTERPRETER, inputs)["c"].astype(np.float64),
        )
    except (AssertionError, warploom.Error) as error:
        error.add_note(f"seed {seed}: {batch}x{m}x{n}x{k}, {orders}, {text}")
        raise
    finally:
        warploom.emulator.configure()


@pytest.mark.parametrize("path", STRATEGIES, ids=str)
def test_random_16_bit_products_are_exact(path, long):
    types = itertools.cycle([("bf16", "bf16"), ("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("f16", "f16")])
    # Either pair has both orders of each operand.
    pairs = [["nn", "tt"], ["nt", "tn"]]
    every_order = (pairs[0] + pairs[1]) * (8 if long else 1)
    for seed, orders in enumerate(every_order if long or path in DEFAULTS else pairs[STRATEGIES.index(path) % 2]):
        check_random_product(path, seed, *next(types), orders)


@pytest.mark.parametrize("types", [("i8", "i32"), ("f8e4m3", "f32"), ("f32", "f32"), ("f64", "f64")], ids="-".join)
@pytest.mark.parametrize("path", DEFAULTS, ids=str)
def test_random_products_of_other_types_are_exact(path, types, long):
    orders = ["nt", "nn", "tn", "tt"]
    for seed in range(8) if long else [DEFAULTS.index(path) + len(types[0])]:
        check_random_product(path, seed, *types, orders[seed % 4])


SMALL = {"M": 70, "N": 40, "K": 72, "B": 1, "H": 2, "G": 2, "S": 40, "D": 32, "R": 9, "C": 16, "W": 11, "F": 24}
OTHER_PATHS = [path for path in STRATEGIES if path not in (SM_80, SM_90, GFX942)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_matches_the_interpreter_on_the_other_paths(example, long):
    """test_examples.py has the three main paths. Here each example takes one more in turn, or with --long all."""
    text = example.read_text(encoding="utf-8")
    kernel = SM_80.kernel(text)
    sizes = {name: SMALL.get(name, 24) for name in kernel.sizes}
    has_product = "f8" not in text and any("tile" in region for region in kernel._decisions(sizes=sizes))
    paths = [path for path in OTHER_PATHS if has_product or not path.settings]
    for path in paths if long else [paths[EXAMPLES.index(example) % len(paths)]]:
        assert_matches_interpreter(text, path, **sizes)
