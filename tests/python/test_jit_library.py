"""`@warploom.jit` on loops that data ends, swapped buffers, more types, and NumPy's larger functions."""

import functools

import numpy as np
import pytest

import warploom
from tests.python.test_jit import array, outcome

CASES = []


def case(*args):
    def register(function):
        CASES.append(pytest.param(function, args, id=f"{function.__name__}-{len(CASES)}"))
        return function

    return register


def assert_like_numpy(function, args, **options):
    pairs = zip(outcome(warploom.jit(**options)(function), args), outcome(function, args), strict=True)
    for number, (actual, expected) in enumerate(pairs):
        assert type(actual) is type(expected), f"value {number}"
        if expected is None or isinstance(expected, str):
            continue
        if (dtype := np.asarray(expected).dtype).kind in "fc":
            tolerance = 200 * np.finfo(dtype).eps
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"value {number}", strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, f"value {number}", strict=True)


def complexes(*shape):
    return array(*shape) + 1j * array(2, *shape)[1]


@case(array(9), 0.01)
@case(array(9), 100.0)
def converges(a, tolerance):
    steps, change = 0, 1
    while change > tolerance:
        before = a.copy()
        a[1:-1] = (a[2:] + a[:-2]) / 2
        change = np.abs(a - before).max()
        steps += 1
    return steps, change


@case(np.array([1, 6, 27, 2, 9]))
def searches(a):
    for i in range(len(a)):
        count = np.int64(0)
        while True:
            if a[i] == 1:
                break
            count += 1
            if a[i] % 2:
                a[i] = 3 * a[i] + 1
                continue
            a[i] //= 2
        a[i] = count
        if count > 100:
            last = i
            break
    return last


@case(array(8), array(9)[1:], 5)
@case(array(8), array(9)[1:], 6)
@case(array(8), array(9)[1:], 0)
def swaps(u, v, steps):
    for t in range(steps):
        v[1:-1] = (u[2:] + u[:-2]) / 2 + t
        u, v = v, u
    u[0] = 7
    return u, v


@case(array(8), 7)
def rotates(now, steps):
    before, after = now.copy(), np.zeros_like(now)
    for _ in range(steps, 0, -1):
        after[:] = 2 * now - before + 0.1 * np.roll(now, 1)
        spare = before
        before = now
        now = after
        after = spare
    return now, before


@case(array(8), 0.1)
@case(array(8), 0.08)
@case(array(8), 0.06)
def swaps_until_it_settles(u, tolerance):
    v = u.copy()
    while True:
        v[1:-1] = (u[2:] + u[1:-1] + u[:-2]) / 3
        u, v = v, u
        if np.linalg.norm(u - v) < tolerance:
            break
    return u, v + 1


@case(array(8), 3)
@case(array(8), 0)
def remembers_another_array(x, steps):
    old, moved = np.zeros_like(x), 0.0
    for _ in range(steps):
        moved += (x - old).sum()
        for _ in range(steps):
            old = x
    return moved, old + 1


@case(array(8), 3)
@case(array(8), 0)
def sets_the_edges_of_each_new_step(u, steps):
    for _ in range(steps):
        u = (np.roll(u, 1) + np.roll(u, -1)) / 2
        u[0] = 1
    for _ in range(2):
        u = u * 2
    u[-1] = 0
    return u


ROWS = [0, 2]


@case(array(3, 4), [1, 0])
def indexes_by_lists(a, columns):
    found = a[ROWS], a[:, columns], a[ROWS, columns], a[(ROWS + columns)[1:]], a[:, (0, 3)]
    chosen = [2, 1]
    a[chosen] = -1
    np.add.at(a, [0, 0, 2], 100)
    a[[True, False, True]] *= 2
    return found


@warploom.jit(target="interpreter")
def tripled(x):
    return x * 3


@functools.wraps(tripled)
def wrapper(x):
    return tripled(x) + 1


@case(array(3))
def calls_a_wrapper(a):
    return wrapper(a)


@case(np.array([200, 100], np.uint8), np.full((2, 2), 60000, np.float16))
def accumulates_in_the_type_of_out(small, halves):
    squares, totals, running = np.zeros(2, np.int64), np.zeros(2, np.float32), np.zeros(4)
    np.einsum("i,i->i", small, small, out=squares)
    halves.sum(axis=0, out=totals)
    np.cumsum(halves, out=running)
    return squares, totals, running


def bump(x):
    x += 1


@case(array(3), np.array(1.5))
def updates_through_a_second_name(a, z):
    count, first = np.array(0.0), z.copy()
    second = first
    bump(count)
    first += 1
    x, y = (a * 2,) * 2
    x += 1
    bump(a.conj())
    return count + second, y


@case(np.array([0.5, 1.5, 2.5], np.float32), np.array([-np.inf, 0, np.inf, np.inf]))
def meets_extreme_values(x, values):
    return np.interp(x, np.arange(4), values), np.array([2**53 + 1, 0.5], np.int64) - 2**53, np.add.outer(x, 1.0)


@case(array(5, 5), array(5), array(5))
@case(array(3, 4), array(3), array(4))
def masks_rows_and_columns(a, rows, columns):
    before = a[rows > rows[0]].sum(), a[:, columns < columns[0]].sum()
    a[rows > rows[1]] = columns
    a[:, columns > columns[1]] *= 2
    a[..., columns == columns[2]] = 0
    chosen = a[rows <= rows[0], :]
    chosen -= 1
    return before, chosen.mean()


@case(array(5, 6), 2)
@case(array(1, 7), -9)
def rolls(a, n):
    total = np.zeros_like(a)
    for i in range(-3, 3):
        total += np.roll(a, i, 1) * i
    return np.roll(a, n), np.roll(a + 1, (n, -1), (0, 1)), np.roll(a, 1, axis=(0, 1)), total


@case(array(3, 5), "constant")
@case(array(3, 5), "edge")
@case(array(3, 5), "wrap")
@case(array(1, 5), "reflect")
@case(array(3, 5, dtype=np.int16), "symmetric")
def pads(a, mode):
    return np.pad(a, 1, mode), np.pad(a, ((0, 7), (11, 2)), mode), np.pad(a, (2, 1), constant_values=(4, 5))


@case(array(5, 6))
@case(array(5, 6, dtype=np.uint8))
@case(array(5, 6, dtype=bool))
@case(array(0, 6))
def differences_and_running_totals(a):
    return np.diff(a), np.diff(a, 2, axis=0), np.cumsum(a), a.cumsum(0), np.cumprod(a, axis=-1), a.sum()


@case(array(5, 9))
@case(array(5, 9, dtype=np.uint64) - 50)
@case(np.array([[2, np.nan, -0.0, 2, -np.inf]], np.float32))
def sorts(a):
    found = np.sort(a), np.sort(a, axis=None), np.argsort(a, axis=0, kind="stable"), a.argsort(kind="stable")
    a.sort(0)
    return found


@case(np.array([-1, 0, 0, 2, 5, np.nan]), np.array([[-3, 0, 1], [5, 9, np.nan]]))
@case(np.arange(0), np.arange(3))
@case(np.arange(8), np.arange(-1, 9, 0.5))
def searches_a_table(table, keys):
    return np.searchsorted(table, keys), np.searchsorted(table, keys, side="right"), table.searchsorted(2)


@case(array(40, dtype=np.int32), array(40))
@case(array(40, dtype=np.uint8) % 7, array(40))
def counts(x, weights):
    totals = np.ones((3, 5))
    np.add.at(totals, (x % 3, x % 5), weights)
    np.subtract.at(totals, x % 3, 1)
    np.maximum.at(totals[0], x % 5, weights)
    return np.bincount(x), np.bincount(x, weights, 9), np.bincount(x % 4, minlength=5), totals


@case(array(7, 30), 6)
@case(array(7, 30, dtype=np.int32), 11)
@case(np.ones((2, 2)), 3)
def histograms(a, bins):
    counts, edges = np.histogram(a, bins)
    weighed = np.histogram(a, 4, (-1, 1), weights=a * 0.5)[0]
    return counts, edges, weighed, np.histogram(a, edges[::2] + 0.0)[0], np.histogram(a, density=True)[0]


@case(array(4, 9))
@case(array(4, 9, dtype=np.int32))
@case(complexes(4, 9))
def statistics(a):
    norm = np.linalg.norm
    norms = norm(a), norm(a, axis=1, keepdims=True), norm(a[0], 1), norm(a, np.inf, 0), norm(a[0], 3), norm(a, "fro")
    return *norms, np.cov(a), np.cov(a, rowvar=False, bias=True), np.cov(a[0], a[1]), a.var(0)


@case(array(3, 4, 5), array(4, 5, 3))
def tensor_products(a, b):
    whole = np.tensordot(a, b, ([0, 1, 2], [2, 0, 1]))
    return np.tensordot(a, b), np.tensordot(a, b, (0, 2)), np.tensordot(a[0], b[0], 0), whole


@case(array(53, 53), array(53, 2))
@case(complexes(6, 6), array(6))
def linear_algebra(a, b):
    square = a @ a.T.conj() / len(a) + np.eye(len(a))
    return np.linalg.cholesky(square), np.linalg.solve(square[::-1], b), np.linalg.inv(square)


@case(complexes(7), array(7, dtype=np.float32), 1 - 2j)
@case(complexes(7).astype(np.complex64), array(7, dtype=np.int8), 0.5j)
def complex_numbers(z, x, w):
    total = 0
    for i in range(len(z)):
        total += z[i] * w**2
    z[abs(z) < 1] = 3j
    np.multiply(z, 1.5, z)
    return total, z * x + w, np.exp(1j * x) / z, z**2, z**0.3, np.sqrt(z), z.real - z.imag, np.angle(z), z @ z.conj()


@case(array(8, dtype=np.uint32) * 43_000_000, array(8, dtype=np.int16) - 50, array(8, dtype=np.uint64) - 50)
def more_integers(a, b, c):
    mixed = (c ^ c >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    return a * 3 + 1, a + b, b * b * b, ~a >> 4, mixed // 7, c > b, c < -1, a.sum(), c.max(), c + b, b.astype(np.uint16)


@case(array(9) / 3, array(9, dtype=np.float32))
def angles(x, y):
    return np.arctan2(x, y), np.arcsin(x), np.arccos(y), np.hypot(y, 2), np.degrees(np.arctan(x)), np.arctanh(x)


@case(complexes(27), 3, 3)
def shapes_that_follow_a_short_loop(x, radix, stages):
    for i in range(stages):
        rows, columns = np.mgrid[0 : radix**i, 1 : radix ** (stages - i) + 1]
        x[:] = (x.reshape(radix**i, -1) * (rows + columns)).T.reshape(-1)
    return np.repeat(x[:4], 2), np.linspace(0, 1, 7), np.linspace(2, 9, 4, endpoint=False, dtype=np.int32)


@case(array(9), 0.5)
@case(array(9, dtype=np.float32), 2)
def tables(a, x):
    weights = np.array([0.25, 0.5, 0.25])
    return weights * a[:3], np.array([[1, 2], [x, 4]]), np.asarray([a[0], a[1]], np.float32), np.array([True, False])


@case(array(6, 7), array(6, 2))
def differences_with_ends(a, end):
    return np.diff(a[0], prepend=0), np.diff(a, 2, append=end), np.diff(a, axis=0, prepend=1.5)


@case(array(6, 7))
@case(array(5, 8, dtype=np.int32))
@case(np.float32([[1, np.nan, 3], [4, 5, 7]]))
def medians_and_counts(a):
    return np.median(a), np.median(a, axis=0), np.median(a, -1), np.count_nonzero(a > 1, axis=1)


@case(complexes(6, 7), complexes(7, 6))
@case(np.array([1.0, np.inf, np.nan, 2]), np.array([1 + 1e-9, np.inf, np.nan, -np.inf]))
def comparisons(a, b):
    same = b.reshape(a.shape)
    return np.vdot(a, b), np.isclose(a, same), np.isclose(a, same, equal_nan=True), np.allclose(a, a + 1e-12)


@case(array(11), array(6))
@case(array(5, dtype=np.int64), array(8, dtype=np.int64))
def convolutions(a, v):
    return np.convolve(a, v), np.convolve(a, v, "same"), np.convolve(a, v, mode="valid")


@case(np.array([-9, -1, 0.3, 1, 2, np.nan, 7]), np.array([-1.0, 0, 1, 2]), array(4))
def interpolations(x, xp, fp):
    return np.interp(x, xp, fp), np.interp(x, xp, fp, left=-1, right=5.0), np.interp(0.5, xp, fp)


@case(array(6, 7), 0.1)
def slopes_on_a_grid(f, step):
    down, across = np.gradient(f, step, 2)
    x, y = np.meshgrid(f[0], f[:, 0])
    return down, across, np.gradient(f, axis=1), np.gradient(f[0], step), x, y, *np.meshgrid(f[0], f[1], indexing="ij")


@case(array(7), array(6), array(7, 3))
@case(array(0), array(6), array(0, 3))
def walks(a, b, rows):
    total, out = 0.0, np.zeros(len(a) + 2)
    for n, (x, y) in enumerate(zip(a, reversed(b), strict=False), 2):
        out[n] = x - y
        a[-1] += 1
    for row, n in zip(rows, reversed(range(1, 3 * len(a), 3)), strict=True):
        row[0] = n
    for n, x in enumerate(a * 2, start=1):
        a[:] = 0
        total = total / 2 + n * x
    for n, (x, factor) in enumerate(zip((a, b), reversed((2, 3)), strict=True)):
        x *= factor + n
    return np.float64(total), out


@case(array(6), array(5, 6))
def tiles(a, b):
    return np.tile(a, 3), np.tile(a, (2, 2)), np.tile(b, 2), np.tile(b, (2, 1, 3))


def test_a_strict_zip_refuses_unequal_lengths():
    @warploom.jit(target="interpreter")
    def add(a, b):
        for row, x in zip(a, b, strict=True):
            row += x

    add(np.ones((7, 2)), np.ones(7))
    with pytest.raises(warploom.Error, match="differ in length"):
        add(np.ones((7, 2)), np.ones(6))


@pytest.mark.parametrize(("function", "args"), CASES)
def test_on_the_interpreter(function, args):
    assert_like_numpy(function, args, target="interpreter")


@pytest.mark.parametrize("function", [converges, swaps, sorts, counts, searches_a_table, linear_algebra])
@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_compiled(function, target):
    args = next(case.values[1] for case in CASES if case.values[0] is function)
    assert_like_numpy(function, args, target=target, emulate=target != "cpu")


def test_swapped_buffers_are_the_callers_own():
    u, v = np.zeros(5), np.ones(5)
    first, second = warploom.jit(swaps, target="interpreter")(u, v, 3)
    assert first is v
    assert second is u


def test_a_bincount_follows_its_argument():
    @warploom.jit(target="interpreter")
    def count(x):
        return np.bincount(x)

    assert [count(np.array([n, 1])).tolist() for n in (0, 3)] == [[1, 1], [0, 1, 0, 1]]
    with pytest.raises(warploom.Error, match="negative value"):
        count(np.array([-1, 1]))


def test_exceptions_name_the_users_line():
    @warploom.jit(target="interpreter")
    def factor(a):
        if a[0, 0] > 5:
            raise ValueError("too large")
        return np.linalg.cholesky(a)

    line = factor.py_func.__code__.co_firstlineno
    for a, message in ((9 * np.eye(2), f":{line + 3}: too large"), (-np.eye(2), f":{line + 4}: .* not positive")):
        with pytest.raises(warploom.Error, match=f"test_jit_library.py{message}"):
            factor(a)


def test_a_weighted_histogram_with_a_passed_number_of_bins_uses_the_whole_gpu():
    @warploom.jit(target="sm_90")
    def totals(x, bins):
        return np.histogram(x, bins, weights=x)[0]

    assert "in order:" not in totals.explain(np.zeros(1 << 20), 1000)


def test_an_f32_sum_that_starts_from_a_python_number_leaves_the_loop_that_repeats_it():
    @warploom.jit(target="sm_90")
    def scale(a, b):
        for i in range(len(b)):
            total = 0.0
            for x in a:
                total += x
            b[i] *= total

    loops = warploom.kernel(scale.text(np.zeros(50, np.float32), np.zeros(70, np.float32))).ir("loops")
    assert loops.index("reduction") < loops.index("map")


def test_a_call_notices_a_helpers_new_default():
    weights = [1.0]

    def helper(x, w=weights):
        return x * w[0]

    @warploom.jit(target="interpreter")
    def weighted(x):
        return helper(x)

    assert weighted(np.ones(1)) == 1
    weights[0] = 3.0
    assert weighted(np.ones(1)) == 3


def test_a_minimum_does_not_wrap_its_terms():
    @warploom.jit(target="interpreter")
    def least(smallest, places, terms):
        np.minimum.at(smallest, places, terms)

    smallest = np.array([3], np.int8)
    least(smallest, np.array([0]), np.array([-5]))
    assert smallest == -5
    with pytest.raises(warploom.Error, match="int8"):
        least(smallest, np.array([0]), np.array([500]))
