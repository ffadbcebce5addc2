"""`warploom.kernel` and `warploom.load`: arguments, options and messages."""

import copy
import pickle
import threading
import time

import numpy as np
import pytest

import warploom
from tests.support import assert_close

AXPY = "kernel axpy(alpha: f32, x: f32[N], y: f32[N]) -> (z: f32[N]) { z[i] = alpha * x[i] + y[i] }"
SPLIT = "kernel split(x: i32[N]) -> (half: i32[N], rest: i32[N]) { half[i] = x[i] // 2; rest[i] = x[i] % 2 }"
RAMP = "kernel ramp(step: i64) -> (y: i64[N]) { y[i] = i * step }"
DOUBLE = "kernel twice(inout x: f32[N]) { x[i] *= 2 }"
MATMUL = "kernel matmul(a: bf16[M, K], b: bf16[K, N]) -> (c: bf16[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"
X = np.arange(4, dtype=np.float32)


def interpreted(text, **options):
    return warploom.kernel(text, target="interpreter", **options)


def test_arguments_go_by_position_or_by_name():
    axpy = interpreted(AXPY)
    for z in (axpy(2, X, X), axpy(2.0, y=X, x=X), axpy(alpha=np.float16(2), x=X, y=X), axpy(np.array(2.0), X, X)):
        assert z.dtype == np.float32
        assert_close(z, 3 * X)


def test_several_results_come_as_a_tuple_and_out_takes_any_of_them():
    rest = np.empty(3, np.int32)
    results = interpreted(SPLIT)(np.array([7, -3, 4], np.int32), out=(None, rest))
    assert results[1] is rest
    assert [result.tolist() for result in results] == [[3, -2, 2], [1, 1, 0]]


def test_inout_changes_the_callers_view_and_returns_nothing():
    x = X.copy()
    assert interpreted(DOUBLE)(x[::-2]) is None
    assert x.tolist() == [0, 2, 2, 6]


def test_a_size_that_no_argument_binds_comes_from_sizes_or_out():
    assert interpreted(RAMP, sizes={"N": 2})(5).tolist() == [0, 5]
    assert interpreted(RAMP, sizes={"N": 2})(5, sizes={"N": 3}).tolist() == [0, 5, 10]
    assert interpreted(RAMP)(2**40, out=np.empty(2, np.int64)).tolist() == [0, 2**40]
    with pytest.raises(warploom.Error, match="N"):
        interpreted(RAMP)(5)


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ((2, X), {}, TypeError, r"axpy\(alpha, x, y\) takes 3 arguments, not 2"),
        ((2, X), {"x": X}, TypeError, "repeated argument 'x'"),
        ((2,), {"x": X}, TypeError, "missing the argument 'y'"),
        ((2, X, [1.0] * 4), {}, TypeError, "'y' must be an array, not list"),
        (("2", X, X), {}, TypeError, "'alpha' must be a number, not str"),
        ((2, X, X), {"out": (X, X)}, TypeError, "one array for each result"),
        ((2, X, X[:3]), {}, warploom.Error, "N"),
        ((2, X, X[None]), {}, warploom.Error, "y"),
        ((2, X, X.astype(np.float64)), {}, warploom.Error, "f64"),
        ((2, X, X.astype(np.complex64)), {}, warploom.Error, "complex64"),
        ((2, X, np.ma.masked_equal(X, 1)), {}, warploom.Error, "mask"),
        ((2, X, X), {"out": np.broadcast_to(X, 4)}, warploom.Error, "read-only"),
        ((2, X, X), {"out": X.astype(">f4")}, warploom.Error, "byte order"),
        ((2, X, X), {"out": X}, warploom.OverlapError, "overlap"),
        ((2, X, X), {"sizes": {"N": 5}}, warploom.Error, "N"),
    ],
)
def test_a_bad_call_names_its_cause(args, named, error, message):
    with pytest.raises(error, match=message):
        interpreted(AXPY)(*args, **named)


def test_an_index_out_of_range_raises_on_host_arrays(path):
    gather = path.kernel("kernel gather(x: f32[N], at: i32[M]) -> (y: f32[M]) { y[m] = x[at[m]] }")
    with pytest.raises(warploom.Error, match="out of"):
        gather(X, np.array([0, 4], np.int32))
    assert gather(X, np.array([3, 1], np.int32)).tolist() == [3, 1]
    gather.check()


def test_load_picks_a_kernel_and_points_at_errors(tmp_path):
    file = tmp_path / "two größe.loom"
    file.write_text(f"{AXPY}\n{SPLIT}")
    assert warploom.load(file, "split").parameters[1] == warploom.Parameter("half", "i32", 1, "out")
    with pytest.raises(warploom.Error, match="axpy, split"):
        warploom.load(file)
    file.write_text("kernel f(x: f32[N]) -> (y: f32[N]) {\n  y[i] = z[i]\n}")
    with pytest.raises(warploom.Error, match=r"two größe\.loom:2:10"):
        warploom.load(file)
    with pytest.raises(warploom.Error, match=r"missing\.loom"):
        warploom.load(tmp_path / "missing.loom")


@warploom.jit(target="interpreter")
def halve(x):
    return x / 2


def test_kernels_and_functions_survive_pickling_and_copying(tmp_path):
    text, options = "kernel ramp(a: f32) -> (y: f32[N]) { y[i] = a * i }", {"target": "interpreter", "sizes": {"N": 3}}
    (tmp_path / "ramp.loom").write_text(text)
    held = warploom.kernel(text, **options), warploom.load(tmp_path / "ramp.loom", **options), halve
    for from_text, from_file, function in (pickle.loads(pickle.dumps(held)), copy.deepcopy(held)):
        assert function(from_text(2) + from_file(4)).tolist() == [0, 3, 6]
        assert from_text.target() == "interpreter"


def test_options_of_the_wrong_kind_are_named():
    with pytest.raises(TypeError, match="expected a string, not None"):
        warploom.kernel("", target=None)
    with pytest.raises(TypeError, match="set= takes a dictionary"):
        warploom.kernel("", set="stages=4")


def test_unknown_targets_and_settings_are_refused():
    with pytest.raises(warploom.Error, match="sm_90"):
        warploom.kernel(AXPY, target="sm_1")
    with pytest.raises(warploom.Error, match="colour"):
        warploom.kernel(AXPY, target="sm_90", set={"colour": 1}).source()


def test_source_ir_and_explain_need_no_gpu():
    kernel = warploom.kernel(MATMUL, target="sm_90", sizes={"M": 512, "N": 512, "K": 512})
    assert kernel.target() == "sm_90"
    assert "__global__" in kernel.source()
    assert "sm_90" in kernel.explain()
    for stage in ("loops", "tiles", "threads"):
        assert warploom.kernel(kernel.ir(stage), target="sm_90").name == "matmul"
    with pytest.raises(warploom.Error, match="'tiles'"):
        kernel.ir("tile")


def test_other_threads_run_during_a_call():
    slow = interpreted("kernel slow(x: f32[N]) -> (y: f32[N]) { y[i] = sum(x[j] for j) * x[i] }")
    x, ticks = np.ones(500, np.float32), []
    span = []

    def call():
        span.append(time.perf_counter())
        slow(x)
        span.append(time.perf_counter())

    worker = threading.Thread(target=call)
    worker.start()
    while worker.is_alive():
        ticks.append(time.perf_counter())
        time.sleep(0)
    quarter = (span[1] - span[0]) / 4
    assert any(span[0] + quarter < tick < span[1] - quarter for tick in ticks)


def test_the_emulator_counts_memory_requests():
    warploom.emulator.take_counts()
    warploom.kernel(DOUBLE, target="sm_80", emulate=True)(np.ones(4096, np.float32))
    counts = warploom.emulator.take_counts()
    assert sum(line.global_transactions for line in counts) >= 2 * 4096 * 4 // 32
    assert warploom.emulator.take_counts() == []
