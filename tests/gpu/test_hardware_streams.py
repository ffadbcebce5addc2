"""Streams, graphs and threads. A dry run has none of the first two, and makes the same calls in order."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import assert_close
from tests.support.paths import multiprocessors

torch = pytest.importorskip("torch")

PRODUCT = """kernel product(a: bf16[M, K], b: bf16[N, K]) -> (c: f32[M, N]) {
  c[m, n] = relu(sum(a[m, k] * b[n, k] for k))
}"""


def whole_numbers(path, *shape):
    return torch.randint(-2, 3, shape, device=path.device).bfloat16()


def expected(a, b):
    return (a.double() @ b.double().T).relu().float()


def new_stream(path):
    if not path.hardware:
        return None
    torch.cuda.synchronize()
    return torch.cuda.Stream()


def on(stream):
    return torch.cuda.stream(stream) if stream else contextlib.nullcontext()


def captured(path, work):
    """A function that replays `work` and returns its result."""
    if not path.hardware:
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()

    def replay():
        graph.replay()
        return result

    return replay


def finish(path):
    if path.hardware:
        torch.cuda.synchronize()


@pytest.mark.parametrize("k", [512, 333], ids=["aligned", "misaligned"])
def test_a_graph_replays_on_new_data(mma_path, k):
    kernel = mma_path.kernel(PRODUCT)
    a, b = whole_numbers(mma_path, 200, k), whole_numbers(mma_path, 136, k)
    replay = captured(mma_path, lambda: kernel(a, b))  # Even the first call, which compiles, may be captured.
    for _ in range(3):
        a.copy_(whole_numbers(mma_path, 200, k))
        assert torch.equal(replay(), expected(a, b))


@pytest.mark.parametrize("cluster", ["2", "2x4"])
def test_a_block_outlives_its_clusters_arrivals(path, cluster):
    """Many warps release each slot, and the epilogue is short. A late arrival at a block that has gone would fault."""
    kernel = path.with_settings(tile="192x64x64", warps="12x1", cluster=cluster).kernel(PRODUCT)
    m, n, k, calls = (776, 1032, 1160, 500) if path.hardware else (200, 72, 136, 1)
    a, b = whole_numbers(path, m, k), whole_numbers(path, n, k)

    def work():
        for _ in range(calls):
            result = kernel(a, b)
        return result

    with multiprocessors(8):
        replay = captured(path, work)
        for _ in range(40 if path.hardware else 1):
            assert torch.equal(replay(), expected(a, b))


@pytest.mark.parametrize("k", [2048, 2047], ids=["aligned", "repacked"])
def test_a_prefetched_operand_has_what_the_kernel_before_wrote(path, k):
    shift = path.kernel("kernel shift(x: bf16[N, K], by: bf16[1]) -> (y: bf16[N, K]) { y[n, k] = x[n, k] + by[0] }")
    kernel = path.with_settings(evict_first="both", prefetch="6", by_threads="none").kernel(PRODUCT)
    n, k, count = (2000, k, 100) if path.hardware else (72, k // 16, 2)
    a, b, shifts = whole_numbers(path, 32, k), whole_numbers(path, n, k), whole_numbers(path, count, 8)[:, :1]
    shifted = torch.empty_like(b)

    def work():
        results = []
        for by in shifts:
            shift(b, by, out=shifted)
            results.append(kernel(a, shifted))
        return results

    for result, by in zip(captured(path, work)(), shifts, strict=True):
        assert torch.equal(result, expected(a, b + by))


@pytest.mark.parametrize("k", [512, 333], ids=["aligned", "misaligned"])
def test_all_work_is_on_the_callers_stream(path, k):
    kernel = path.kernel(PRODUCT)
    a, b, late = whole_numbers(path, 200, k), whole_numbers(path, 136, k), whole_numbers(path, 200, k)
    kernel(a, b)
    stream = new_stream(path)
    with on(stream):
        if path.hardware:
            torch.cuda._sleep(400_000_000)  # Work on any other stream would overtake this, and read the old `a`.
        a.copy_(late)
        results = [kernel(a, b) for _ in range(4)]
        assert not (stream and stream.query()), "the call waited for the stream"
    finish(path)
    assert all(torch.equal(result, expected(late, b)) for result in results)


def test_each_of_a_chain_of_calls_sees_the_last_ones_result(path):
    kernel = path.kernel("""kernel step(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) {
      y[m, n] = sum(x[m, k] * w[n, k] for k)
    }""")
    side, steps = (1024, 200) if path.hardware else (64, 3)
    start = x = whole_numbers(path, side, side)
    rotation = torch.eye(side, device=path.device).roll(1, 0).bfloat16()
    for _ in range(steps):
        x = kernel(x, rotation)
    assert torch.equal(x, start.roll(steps, 1))


def test_split_k_gives_the_same_bits_every_time(path):
    kernel = path.with_settings(split_k=4).kernel(PRODUCT)
    rows, k, runs = (384, 8192, 1000) if path.hardware else (24, 1024, 2)
    a, b, other = torch.randn(3, rows, k, device=path.device).bfloat16()
    first, second = kernel(a, b), kernel(other, b)
    assert_close(first.cpu(), expected(a, b).cpu(), 2**-12)

    def differing(calls, reference):
        return int(sum((call != reference).any() for call in calls))

    assert differing((kernel(a, b) for _ in range(runs)), first) == 0

    replay = captured(path, lambda: kernel(a, b))
    assert differing((replay() for _ in range(runs // 10 + 1)), first) == 0

    streams, results = [new_stream(path), new_stream(path)], ([], [])
    for stream in filter(None, streams):
        with on(stream):
            torch.cuda._sleep(40_000_000)  # Both queues fill meanwhile, so their kernels overlap.
    for _ in range(runs // 10 + 1):
        for stream, operand, kept in zip(streams, (a, other), results, strict=True):
            with on(stream):
                kept.append(kernel(operand, b))
    finish(path)
    assert differing(results[0], first) == differing(results[1], second) == 0


def test_threads_that_have_not_used_the_gpu_may_call_one_kernel(path):
    kernel = path.kernel(PRODUCT)
    b = whole_numbers(path, 136, 512)
    operands = [whole_numbers(path, 200, 512) for _ in range(32 if path.hardware else 3)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: kernel(a, b), operands))
    assert all(torch.equal(result, expected(a, b)) for a, result in zip(operands, results, strict=True))
