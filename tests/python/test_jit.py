"""`@warploom.jit` against NumPy itself: the same values, types, shapes and changes to the arguments."""

import copy
import inspect
import math
import re

import numpy as np
import pytest

import warploom
from tests.support.compare import assert_close

TOLERANCES = {"float16": 2**-9, "float32": 2**-16, "float64": 2**-40}


def array(*shape, dtype=np.float64):
    generator = np.random.default_rng([len(shape), *shape])
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    return generator.integers(0, 2 if dtype is bool else 100, shape).astype(dtype)


def outcome(function, args):
    args = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        returned = function(*args)
    return [*(returned if isinstance(returned, tuple) else [returned]), *args]


def assert_like_numpy(function, *args, **options):
    compiled = warploom.jit(**(options or {"target": "interpreter"}))(function)
    pairs = zip(outcome(compiled, args), outcome(function, args), strict=True)
    for number, (actual, expected) in enumerate(pairs):
        assert type(actual) is type(expected), f"value {number}"
        if expected is not None:
            dtype = np.asarray(expected).dtype
            assert np.asarray(actual).dtype == dtype, f"value {number}"
            assert_close(actual, expected, TOLERANCES.get(dtype.name, 0), f"value {number}")


CASES = []


def case(*args):
    def register(function):
        CASES.append(pytest.param(function, args, id=f"{function.__name__}-{len(CASES)}"))
        return function

    return register


@case(1.5, array(5, 6), array(6, 7), array(5, 7))
def loops(alpha, a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            c[i, j] += alpha * total


@case(array(9, 8))
@case(array(2, 1))
@case(array(0, 3))
def slices(a):
    return a[1:-1], a[::-1, ::2], a[-100:100, 5:2], a[7:1:-3, -1], a[..., None, 0], a[100::-2], a[:-100:-1], a[:, 3:]


@case(array(9), 4)
@case(array(9), -3)
@case(array(9), 30)
def slices_that_move(a, n):
    total = np.zeros(24)
    for i in range(-12, 12):
        total[i] = a[i:].sum() + 2 * a[:i:2].sum() + 3 * a[i::-1].sum() + 4 * a[i:n].sum() + a[i % 9 - 9]
    return total, a[:n] + 1


@case(array(8, 8))
def overlapping(a):
    a[1:] = a[:-1]
    a[:, :-1] += a[:, 1:]
    a[:] = a.T
    a -= a[0]
    a[::-1] = a
    a[2, 3], a[3, 2] = a[3, 2], a[2, 3]
    a *= a[4, 4]


@case(array(6, 6))
def views_share_memory(a):
    row, old, first = a[1], a[1].copy(), a[1, 0]
    flat, later = a.reshape(-1), a + 1
    a += 1
    row[::2] = 7
    flat[-1] = 9
    a.T[0, 3] = 5
    return row + old, first, later, a


@case(array(7, dtype=np.int8), array(7, dtype=np.uint8), array(7, dtype=np.int32), array(7, dtype=bool))
def integer_promotion(a, b, c, d):
    wrapped = (a * a + 100) // 3, -b, a + c, a * 1.5, c / 2, d + d, d * 2, ~d, ~b, b > 300, b > -1, np.sqrt(a)
    return *wrapped, a.sum(), d.sum(), c.mean(), c << c, -c >> c, (c - 50) % 7, (c - 50) // 7, c**3, a @ a, c // 0


@case(array(40, dtype=np.float16), array(40, dtype=np.float32), 0.1, np.float64(0.1), 3)
def float_promotion(h, f, weak, strong, n):
    rounded = (h + 2048) - 2048
    return (
        rounded,
        h * weak,
        h * strong,
        h + f,
        f * n,
        f[0] * weak,
        weak * n,
        n / 2,
        n // 2,
        h.sum(),
        f // 0.25,
        f % 0.3,
    )


@case(np.array([1.0, -1.0, 0.0, 2.5, -2.5, np.nan, np.inf, -np.inf, 0.5]))
def special_values(x):
    rounding = np.round(x), np.trunc(x), np.floor(x), np.ceil(x), np.sign(x), x[:5] // 0.1, x.max(), x.argmax()
    tests = np.isnan(x), np.isinf(x), np.isfinite(x), np.logical_not(x), x.astype(bool)
    return *rounding, *tests, np.maximum(x, 0), np.fmax(x, 0), np.clip(x, -1, 1), max(x[0], x[5]), x**0.5, x**-2


@case(array(11))
def functions(x):
    y = abs(x) + 0.1
    python = math.sqrt(y[0]), math.floor(x[1]), math.erf(x[2]), int(x[3] * 9), float(len(x)), math.pi
    return *python, np.log2(y), np.log10(y), np.tan(x), np.sinh(x), np.cosh(x), np.expm1(x), y**x, 1 / y, 2**x


@case(array(5, 6, 7))
@case(array(1, 6, 1, dtype=np.float32))
def reductions(a):
    plain = a.sum(), a.sum(axis=(0, 2)), np.max(a, -1, keepdims=True), a.min(1), a.argmin(axis=1), a.argmax(), a.prod(2)
    return *plain, a.mean(0), a.var(axis=1, ddof=1), np.std(a), (a > 1).any(0), np.all(a > -2, axis=(1, 2))


@case(array(2, 5, 6), array(6, 7), array(6))
def products(a, b, v):
    plain = a @ b, v @ b, a @ v, v @ v, a[:, None] @ a.mT, np.dot(a, a.mT), np.outer(v, b), np.trace(b)
    return *plain, np.einsum("...ij,jk,j->k...", a, b, v), np.einsum("ii", b[:, :6]), np.einsum("ji,j", b, v)


@case(array(6, 10))
def rearranging(a):
    shaped = a.reshape(3, 2, -1), a.reshape(4, 15), a.T.reshape(-1), a[:, None].squeeze(), a.flatten(), np.flip(a, 1)
    joined = np.concatenate((a, a[:2] > 0)), np.stack([a, -a], axis=-1), np.hstack((a[0], a[1])), np.vstack((a[0], a))
    return *shaped, *joined, a.reshape(2, 3, 10).transpose(2, 0, 1), np.triu(a, 1), np.tril(a, -2)


@case(array(5, dtype=np.float32), 7)
def creation(a, n):
    filled = np.full((2, n), 3), np.ones_like(a), np.zeros((n, 0), np.int32), np.full_like(a, 2.5, dtype=np.int64)
    return *filled, np.eye(n, k=1), np.arange(n, -3, -2), np.arange(len(a), dtype=a.dtype), np.add.outer(a, a)


@case(array(6, 7, 5), np.array([4, -1, 0, 0]), np.array([[1], [-2]], np.int32))
def index_arrays(a, i, j):
    gathered = a[i], a[:, i, j], a[i, :, j], a[1, :, i], a[i[1], i[0]]
    a[i, 0] += 1
    a[:, j] = -1
    return gathered


@case(array(6, 7))
def masks(a):
    a[a > 1] = 0
    small = a < -0.5
    a[small] = np.sqrt(-a[small]) + a[small]
    a[a < 0] *= 2
    return a[a > 0].mean(), a[small].sum(), np.where(small, 1, a[0])


def classify(x, limit=0.5):
    if x > limit:
        return 1
    if x < -limit:
        x = -x
        if x > 1:
            return 2
    return 0


@warploom.jit(target="interpreter")
def double_in_place(x):
    x *= 2


@case(array(30), None)
@case(array(30), 2)
def control_flow(a, scale):
    counts, best, previous = np.zeros(3, np.int64), -1, 0.0
    for i in range(len(a) - 1, -1, -1):
        counts[classify(a[i])] += 1
        if i % 3 == 0:
            continue
        if best < 0 or a[i] > a[best]:
            best = i
        elif 0 < i < 20 and a[i : i + 2].sum() > 0:
            step = 2.0
            a[i] = step
        last = a[i] - previous
        previous = a[i] if a[i] > 0 else previous
    for part in (a[:3], a[5:]):
        double_in_place(part)
    return counts, best, last, i, a * (1 if scale is None else scale)


@case(array(6, 6), 5)
def arrays_across_iterations(a, steps):
    x, total = np.ones(6), 0
    for row in a:
        total = total + row
    for _ in range(steps):
        before = x
        x = a @ x
        x = x[::-1] / np.abs(x - before).max()
    p, q = 0, 1
    for _ in range(steps):
        p, q = q, p + q
    return x, total, p


@case(array(6))
def extends_one_of_two_equal_lists(a):
    first, second = [1], [1]
    part = first[:]
    first += [2]
    return a * len(first) + len(second) + len(part)


@case(array(6), np.array([2**64 - 1, 2], np.uint64))
def huge_unsigned_bounds(a, ends):
    return a[: ends[0]].sum(), a[ends[0] :].sum(), a[ends[1] : ends[0]].sum(), a[ends[1]]


@case(array(6), np.array(0.5))
def chooses_an_array_without_axes(a, least):
    total = 0.0
    for i in range(6):
        total += max(a[i], least) * (least if a[i] > 0 else 2)
    least += 1
    return total


@pytest.mark.parametrize(("function", "args"), CASES)
def test_means_what_numpy_means(function, args):
    assert_like_numpy(function, *args)


def softmax_of_product(a, b):
    scores = (a @ b).astype(np.float32)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(a.dtype)


def test_runs_on_every_path(path):
    a, b = np.round(array(33, 24, dtype=np.float16)), np.round(array(24, 40, dtype=np.float16))
    assert_like_numpy(softmax_of_product, a, b, **path.options)


def test_compiled_code_agrees(long):
    for function, args in (each.values for each in CASES):
        if long or function in (overlapping, control_flow):
            assert_like_numpy(function, *args, target="cpu")


def test_sizes_stay_symbolic():
    compiled = warploom.jit(target="cpu")(softmax_of_product)
    assert compiled.text(array(10, 20), array(20, 30)) == compiled.text(array(7, 99), array(99, 64))
    assert "exp" in compiled.source(array(10, 20), array(20, 30))
    assert "reduction" in compiled.explain(array(10, 20), array(20, 30))


def test_a_changed_outer_value_is_seen():
    factors = [2]

    @warploom.jit(target="interpreter")
    def scale(x):
        return x * factors[0]

    assert scale(np.ones(1))[0] == 2
    factors[0] = 3
    assert scale(np.ones(1))[0] == 3


def test_changes_inside_dictionaries_and_sets_are_seen():
    chosen = {"double"}

    def scaled(x, *, factor=2):
        return x * factor

    @warploom.jit(target="interpreter")
    def function(x):
        return scaled(x) if "double" in chosen else x

    assert function(np.ones(1))[0] == 2
    scaled.__kwdefaults__["factor"] = 3
    assert function(np.ones(1))[0] == 3
    chosen.clear()
    assert function(np.ones(1))[0] == 1


def test_a_list_is_returned_as_a_list():
    def function(x):
        return [x.sum(), (1, [2])]

    assert warploom.jit(function, target="interpreter")(np.ones(3)) == [3, (1, [2])]


def shift_into(to, source):
    to[:] = source + 1
    return source * 2


def test_arguments_that_overlap():
    compiled, a = warploom.jit(target="interpreter")(shift_into), np.arange(6.0)
    assert compiled(a, a).tolist() == [2, 4, 6, 8, 10, 12]
    with pytest.raises(warploom.OverlapError):
        compiled(a[1:], a[:-1])
    assert a.tolist() == [1, 2, 3, 4, 5, 6]


def gather(a, i):
    return a[i] + 1


def test_an_index_out_of_range_names_the_python_line():
    with pytest.raises(warploom.Error, match=f"test_jit.py:{gather.__code__.co_firstlineno + 1}: .* bounds for 'a'"):
        warploom.jit(target="interpreter")(gather)(array(5), np.array([1, -6]))


REFUSED = []


def refused(function):
    REFUSED.append(function)
    return function


@refused
def never_ends(a):
    while True:  # nothing ends this loop
        a[0] -= 1


@refused
def finds_unique_values(a):
    return np.unique(a)  # 'np.unique' is not supported


@refused
def uses_another_dtype(a):
    return a.astype(np.longdouble)  # are not supported


@refused
def orders_complex_numbers(a):
    return (a * 1j).max()  # not supported on complex numbers


@refused
def factors_a_vector(a):
    return np.linalg.cholesky(a)  # one square matrix


@refused
def counts_without_a_length(a):
    return np.bincount((a > 0) + 1)  # give a minlength=


@refused
def mismatches(a):
    return a + a[1:]  # shapes (6) and (5) do not match


@refused
def overruns(a):
    a[6] = 0  # index 6 is out of bounds


@refused
def stores_floats_in_integers(a):
    n = np.zeros(6, np.int32)
    n += a  # cannot be stored in place


@refused
def overflows(a):
    return a.astype(np.int8) + 200  # out of bounds for int8


@refused
def sometimes_swaps_buffers(a):
    b = np.zeros(6)
    for _ in range(3):
        b[:] = a + 1
        if b[0] > 0:
            a, b = b, a  # 'b' and 'a' may or may not share memory


@refused
def updates_what_it_remembers(a):
    old = np.zeros(6)
    for _ in range(3):
        a += old
        old = a  # 'a' and 'old' may or may not share memory


@refused
def updates_what_two_loops_may_leave_alone(a):
    b = a
    for _ in range(int(a[0])):
        b = b + 1
    for _ in range(int(a[1])):
        b = b * 2
    b[0] = 0  # may or may not share memory


@refused
def updates_what_it_runs_over(a):
    b, total = a * 2, 0.0
    for _, value in enumerate(b):
        b = b[::-1]
        b[0] += 1  # may or may not share memory
        total += value
    return total


@refused
def may_add_to_an_array_without_axes(a):
    total = 0.0
    if a[0] > 0:
        total = a[1, ...]
    total += 1  # may or may not share memory


@refused
def extends_a_list_with_two_names(a):
    first = second = [1, 2]
    first += [3]  # while it has two names
    return a * len(second)


SIZES = [1, 2]


@refused
def extends_a_list_from_outside(a):
    sizes = SIZES
    sizes += [3]  # from outside the function
    return a * len(sizes)


@refused
def asks_whether_two_lists_are_one(a):
    sizes = SIZES
    return a * (sizes is SIZES)  # 'is' cannot compare


@refused
def updates_what_a_condition_chose(a):
    x = a[1, ...] if a[0] > 0 else 0.0
    x += 1  # may or may not share memory


@refused
def updates_what_may_have_been_chosen(a):
    x = a[1, ...] or a[2]
    a += 1  # may or may not share memory
    return x


@refused
def updates_the_larger_of_two_arrays(a):
    x = max(a[0, ...], a.copy()[1, ...])
    x += 1  # may or may not share memory


@refused
def updates_a_choice_after_a_loop(a):
    x = 0
    for i in range(3):
        x = min(a[i, ...], 1)
    x += 1  # may or may not share memory


@refused
def names_one_result_twice(a):
    b, c = a.copy(), a.copy()
    for _ in range(3):
        b = c = b + c
    b += 1  # may or may not share memory


@refused
def updates_a_selection_with_two_names(a):
    b = c = a[a > 0]
    b += 1  # while it has two names
    return c.sum()


@refused
def changes_type(a):
    x = np.ones(6, np.float32)
    for i in range(6):
        x = a[i] * x  # must keep one type


@refused
def returns_a_selection(a):
    return a[a > 0]  # what a mask selects


@refused
def recurses(a):
    return recurses(a)  # recursion is not supported


def clear(a):
    a[:] = 0
    return 1


@refused
def changes_an_operand(a):
    return a * 2 + clear(a)  # changes while this statement is using it


@pytest.mark.parametrize("function", REFUSED)
def test_refusals_name_the_line(function):
    lines, first = inspect.getsourcelines(function)
    number, reason = next((n, line.split("# ")[1].strip()) for n, line in enumerate(lines, first) if "# " in line)
    with pytest.raises(warploom.Error, match=rf"test_jit\.py:{number}: .*{re.escape(reason)}"):
        warploom.jit(target="interpreter")(function)(array(6))


def test_an_index_past_the_end_of_a_view_is_an_error():
    def fill(a):
        head = a[:3]
        for i in range(5):
            head[i] = 7

    def pick(a, at):
        return a[:3][at]

    for function, *args in ((fill, np.zeros(9)), (pick, np.zeros(9), np.array([7]))):
        with pytest.raises(warploom.Error, match="out of bounds"):
            warploom.jit(function, target="interpreter")(*args)


def test_floor_division_by_infinity():
    def quotient(a, b):
        return a // b

    a, b = np.meshgrid([-3.0, 0.0, 1.0, np.inf], [np.inf, -np.inf, 0.0, 0.1])
    assert_like_numpy(quotient, a, b)


def bump(a):
    a += 1
    return a[0]


def test_an_update_whose_operand_changes_the_array_is_refused():
    def update(a):
        a[1] += bump(a)

    with pytest.raises(warploom.Error):
        warploom.jit(update, target="interpreter")(np.zeros(2))
