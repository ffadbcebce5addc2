"""`@warploom.jit` where Python's numbers, variables and views differ from a kernel's: Python's value, or an error."""

import math
import warnings

import numpy as np
import pytest

import warploom
from tests.support.paths import CPU, INTERPRETER, SM_90

BYTES = np.array([7, 250, 3, 90, 201, 0], np.uint8)
FLOATS = np.array([0.5, -2.0, 3.0, 0.0, 8.0, 1.5])
INTEGERS = np.array([3, -1, 4, 0, 2**40, 9])
SAME, FAILS = [], []


def same(*args):
    def register(function):
        SAME.append(pytest.param(function, args, id=f"{function.__name__}-{len(SAME)}"))
        return function

    return register


def fails(message, *args):
    def register(function):
        FAILS.append(pytest.param(function, message, args, id=f"{function.__name__}-{len(FAILS)}"))
        return function

    return register


def copies(args):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in args]


@same(2.0 ** np.arange(-1074, 1024), np.array([float(10**n) for n in range(23)]))
def logarithms(twos, tens):
    digits, bits = np.zeros(15, np.int64), np.zeros(45, np.int64)
    for i in range(15):
        digits[i] = int(math.log10(tens[i])) * 100 + int(math.log10(tens[i] - 0.5))
    for i in range(45):
        bits[i] = int(math.log2(1 << i)) * 100 + math.ceil(math.log2((1 << i) + 1))
    narrow = np.log2(twos[930:1200].astype(np.float32)), np.log10(tens[:11].astype(np.float32)) >= np.arange(11)
    return digits, bits, np.log2(twos), np.log10(tens), *narrow, np.log2(twos[:2] * 0), np.log10(1 / (twos[:2] * 0))


@same(np.arange(16.0))
def exact_powers(n):
    return 10.0**n, 2.0**-n, 3.0**n, np.exp2(n), np.sqrt(n * n), (n * n) ** 0.5, n**3.0, math.pow(n[10], n[2])


@same(BYTES, 0)
@same(BYTES, 255)
def python_number_beside_a_byte(x, limit):
    t = 0
    for i in range(3):
        if x[i] > 251 + limit:
            t = x[i]
        else:
            t += 200
    return t, t * 2, t > 300, float(t)


@same(BYTES)
def python_number_becomes_a_byte(x):
    t, half, best = 0, 0.5, 1000
    for i in range(len(x)):
        t += 100
        if x[i] == 3:
            t, half = x[i], x[1]
        if x[i] < best:
            best = x[i]
    return t, half + 100, best, max(200, x[0]) + 200, (x[1] if x[0] > 9 else 200) + 200, min(x[1], 300) + 9


@same(FLOATS.astype(np.float16))
def counts_beside_a_half(x):
    n, far = 0, 1e300
    for i in range(3000):
        n += 1
        if x[i % 6] > 99:
            n, far = x[0], x[1]
    return n, far


@same(np.arange(1, 40, dtype=np.int32), 39)
@same(np.arange(1, 40, dtype=np.int32), 0)
def wraps_once_it_is_numpys(x, n):
    h = 0
    for i in range(n):
        h = h * 31 + x[i]
    return h


@same(INTEGERS.astype(np.int32), 0)
@same(INTEGERS.astype(np.int32), 9)
@same(INTEGERS.astype(np.int32), 2**31 - 1)
def extremes(x, start):
    high, tied, low = start, start, start
    for value in x:
        high = max(high, value)
        tied = max(value, tied)
        low = min(low, value)
    return high, tied, low, high * 2


@same(FLOATS, 1.0)
@fails("'t' is read before it is set", FLOATS, 99.0)
def set_in_a_branch(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            t = x[i]
    return t


@same(FLOATS, 2)
@fails("'row' is not defined", FLOATS, 0)
def set_in_a_loop(x, n):
    for i in range(n):
        row = x * i
    return row


@same(FLOATS)
def read_only_once_set(x):
    y = np.zeros(6)
    for i in range(6):
        if i > 0:
            y[i] = previous  # noqa: F821
        previous = x[i]  # noqa: F841
    if x[0] > 9:
        unused = 1
    if x[0] > 9:
        y[0] = unused
    return y


@same(FLOATS, 1)
@fails("an empty array has no max", FLOATS, 0)
def running_maximum(x, first):
    y = np.zeros(6)
    for i in range(first, 6):
        y[i] = x[:i].max() + x[:i].argmin()
    return y


@fails("an empty array has no argmin", FLOATS, INTEGERS)
def slice_by_data(x, n):
    return x[: n[3]].argmin()


@same(20)
@fails("outgrows 64 bits", 29)
def factorial(n):
    f = 1
    for i in range(2, n + 1):
        f *= i
    return f


@same(90)
@fails("outgrows 64 bits", 100)
def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


@same(INTEGERS, 20)
@fails("outgrows 64 bits", INTEGERS, 30)
@fails("negative shift count", INTEGERS, -1)
def shifts(x, n):
    return int(x[4]) << n


@same(INTEGERS)
@fails("outgrows 64 bits", INTEGERS * 0 + 2**62)
def sums_python_integers(x):
    total = 0
    for value in x:
        total += int(value)
    return total, math.floor(int(x[4]) * 2**20 + 1)


@same(10**6)
@fails("outgrows 64 bits", 10**7)
def cubes(n):
    return n**3 / 2, n * n * n % 7


@same(np.array([True, False, True]))
def boolean_powers(b):
    return b**2, b**3, b[0] ** 2, np.power(b, 2), b**0.5


@same(FLOATS, 2.0, 3)
@fails("division by zero", FLOATS, 0.0, 3)
@fails("division by zero", FLOATS, 2.0, 0)
def divides(x, step, n):
    return x / step, 1 / (step * step), 7 // n, 7 % n


@same(FLOATS, 0.0)
def guards_a_division(x, step):
    return 1 / step if step != 0 else 0.0, x[0] / step, x[0] / float(x[3])


@same(FLOATS, 1.0)
@fails("division by zero", FLOATS, 99.0)
def mean_above(x, limit):
    total, count = 0, 0
    for value in x:
        if value > limit:
            total += value
            count += 1
    return total / count


@same(FLOATS, 4)
@fails("math.sqrt", FLOATS, 1)
@fails("math.log", FLOATS, 3)
@fails("math.exp", FLOATS * 200, 4)
def domains(x, i):
    return math.sqrt(x[i]) + 0 * math.log(abs(x[i])) + 0 * math.exp(x[i])


@same(4.0, 0.5)
@fails("not a finite float", -4.0, 0.5)
@fails("not a finite float", 0.0, -1.0)
def powers(a, b):
    return a**b


@same(np.array([300.7, -1.5, 255.0, 1e30, -1e30, np.nan, 3e9, 0.9]))
def casts_arrays(x):
    return x.astype(np.uint8), x.astype(np.int8), x.astype(np.int32), x.astype(np.int64), np.uint8(x[0])


@same(FLOATS)
@fails("out of bounds for int64", FLOATS * np.nan)
@fails("out of bounds for int64", FLOATS * 1e30)
def casts_to_python(x):
    return int(x[0]), math.ceil(x[1])


@same(BYTES, 256)
@fails("out of bounds for uint8", BYTES, 257)
def adds_an_index(x, n):
    for i in range(n):
        x[0] = x[1] + i


@same(np.zeros(2, np.int32), INTEGERS, 5)
@fails("out of bounds for int32", np.zeros(2, np.int32), INTEGERS, 4)
def stores_a_scalar(y, x, i):
    y[0] = x[i]


@same(BYTES, 9)
@fails("still a Python number", BYTES, 0)
def number_or_array(x, limit):
    t = 0
    for i in range(3):
        t += 200
        if x[i] < limit:
            t = x + 1
    return t


@same(FLOATS, 6, 0.0)
@same(FLOATS, 6, 99.0)
@same(FLOATS, 0, 0.0)
def zero_or_array(x, n, limit):
    total = 0
    for i in range(n):
        if x[i] > limit:
            total += x * i
    return total


@pytest.fixture(params=[INTERPRETER, CPU, SM_90], ids=str)
def options(request, long):
    if request.param.is_gpu and not long:
        pytest.skip("runs with --long")
    return request.param.options


def assert_same(function, args, options):
    ours, theirs = copies(args), copies(args)
    with warnings.catch_warnings(action="ignore"):
        expected = function(*theirs)
    actual = warploom.jit(function, **options)(*ours)
    actual, expected = (x if isinstance(x, tuple) else (x,) for x in (actual, expected))
    for number, (a, b) in enumerate(zip([*actual, *ours], [*expected, *theirs], strict=True)):
        assert type(a) is type(b), f"value {number}"
        np.testing.assert_array_equal(a, b, f"value {number}", strict=True)


@pytest.mark.parametrize(("function", "args"), SAME)
def test_gives_pythons_value(function, args, options):
    assert_same(function, args, options)


@pytest.mark.parametrize(("function", "message", "args"), FAILS)
def test_fails_with_the_line_and_the_reason(function, message, args, options):
    with pytest.raises(warploom.Error, match=rf"test_jit_numbers\.py:\d+: .*{message}"):
        warploom.jit(function, **options)(*copies(args))


def test_a_gpu_fails_alike(path):
    compiled = warploom.jit(mean_above, **path.options)
    assert compiled(FLOATS, 2.0) == 5.5
    with pytest.raises(warploom.Error, match="division by zero"):
        compiled(FLOATS, 99.0)


@pytest.mark.parametrize(("dtype", "largest"), [(np.float64, 710.0), (np.float32, 89.2)])
def test_hyperbolic_functions_overflow_no_sooner_than_numpys(dtype, largest, options):
    def both(x):
        return np.sinh(x), np.cosh(x)

    x = np.array([largest, -largest, 81, -79, 1e-8, 0, np.inf, -np.inf, np.nan], dtype)
    np.testing.assert_allclose(warploom.jit(both, **options)(x), both(x), rtol=8 * np.finfo(dtype).eps)


def test_what_is_evident_is_not_checked():
    def usual(a, b, dt):
        count = 0
        for i in range(a.shape[0]):
            total = 0
            for k in range(i):
                total += a[i, k] * b[k]
                count += 1
            a[i, i] = 2.0 * total / dt**2 + 1 / (i + 1) + math.sqrt(dt) * b[: i + 1].max()
        return count

    text = warploom.jit(usual, target="interpreter").text(np.ones((9, 9)), np.ones(9), 0.5)
    assert "fault" not in text and "tag" not in text
    assert "total += " in text and "count += " in text


def square(a):
    return a * a


def test_subclasses_with_rules_of_their_own_are_refused(tmp_path):
    class Tagged(np.ndarray):
        def __array_finalize__(self, source):
            self.unit = "m"

    compiled = warploom.jit(square, target="interpreter")
    with warnings.catch_warnings(action="ignore"):
        matrix = np.matrix(np.ones((2, 2)))
    for array in (matrix, np.ma.masked_less(FLOATS, 0)):
        with pytest.raises(warploom.Error, match="rules of its own"):
            compiled(array)
    mapped = np.memmap(tmp_path / "a", np.float64, "w+", shape=6)
    mapped[:] = FLOATS
    for array in (mapped, FLOATS.view(Tagged)):
        np.testing.assert_array_equal(compiled(array), FLOATS**2)


def parts(a, at):
    own = a + 1
    picked = a[1:] if a.ndim == 1 else a
    if a[0, 0] > 99:
        picked = a * 2
    reshaped = a.reshape(-1), a[1:].ravel(), a[:, 0].ravel(), a[:, ::2].reshape(-1), a.T.reshape(-1)
    return a[1], a.T, a[::-1, 2:], a[at[0]], a[1, 2, ...], np.einsum("ii->i", a[:, :5]), own, own[2], picked, *reshaped


@pytest.mark.parametrize("order", "CF")
def test_returned_views_share_memory_as_numpys_do(order):
    a, at = np.arange(30.0).reshape(5, 6).copy(order), np.array([-2])
    actual, expected = warploom.jit(parts, target="interpreter")(a, at), parts(a, at)
    for number, (x, y) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(x, y, strict=True)
        assert np.shares_memory(x, a) == np.shares_memory(y, a), number
    assert np.shares_memory(actual[6], actual[7])
    with pytest.raises(warploom.Error, match="out of bounds"):
        warploom.jit(parts, target="interpreter")(a, at + 7)


def test_a_returned_view_of_a_tensor_shares_its_memory():
    def column(a):
        return a[1:, 2]

    a = pytest.importorskip("torch").zeros(5, 6)
    warploom.jit(column, target="interpreter")(a).fill_(1)
    assert a[1:, 2].sum() == a.sum() == 4


def test_overlapping_arguments_give_numpys_value_or_an_error():
    def at_once(to, source):
        to[:] = source + 1

    def in_turn(to, source):
        for i in range(len(to)):
            to[i] = source[i] + 1

    a = np.zeros(7)
    warploom.jit(at_once, target="interpreter")(a[1:], a[:-1])
    assert a.tolist() == [0, 1, 1, 1, 1, 1, 1]
    with pytest.raises(warploom.OverlapError):
        warploom.jit(in_turn, target="interpreter")(a[1:], a[:-1])


def test_an_einsum_of_halves_keeps_its_intermediates_wide():
    def scaled(a, b):
        return np.einsum("i,i,j->j", a, a, b)

    a, b = np.full(4, 200, np.float16), np.array([0.001], np.float16)
    assert warploom.jit(scaled, target="interpreter")(a, b) == pytest.approx(160, rel=2e-3)


@pytest.mark.parametrize("x", [np.array([-0.0, 0.0, -3, np.nan]), np.uint8([0, 200]), np.int32([-5, 0])], ids=str)
def test_sign_has_numpys_bits(x, options):
    def sign(x):
        return np.sign(x)

    assert warploom.jit(sign, **options)(x).tobytes() == sign(x).tobytes()
