"""Streams that the driver's own interface makes: in another context, and destroyed with work in flight."""

import ctypes

import pytest

import warploom

torch = pytest.importorskip("torch")

TOTAL = "kernel total(x: i32[N]) -> (y: i32) { y = sum(x[i] for i) }"


@pytest.fixture
def driver(hardware):
    if not hardware or torch.version.hip:
        pytest.skip("needs NVIDIA's driver")
    library = ctypes.CDLL("libcuda.so.1")

    def call(name, *args):
        assert getattr(library, name)(*args) == 0, name

    return call


def new_stream(driver):
    stream = ctypes.c_void_p()
    driver("cuStreamCreate", ctypes.byref(stream), 1)
    return stream


def test_streams_that_are_destroyed_in_flight_share_no_counters(driver):
    total, x = warploom.kernel(TOTAL), torch.ones(2**26, dtype=torch.int32, device="cuda")
    results = torch.zeros(64, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    for result in results:
        stream = new_stream(driver)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.value)):
            total(x, out=result)
        driver("cuStreamDestroy_v2", stream)
    torch.cuda.synchronize()
    assert results.tolist() == [2**26] * 64


def test_a_call_runs_in_the_current_context_and_outlives_it(driver):
    total, x = warploom.kernel(TOTAL, target="cuda"), torch.ones(2**22, dtype=torch.int32).numpy()
    assert total(x) == 2**22
    for _ in range(2):
        context = ctypes.c_void_p()
        driver("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
        try:
            assert total(x) == 2**22
        finally:
            driver("cuCtxDestroy_v2", context)
    assert total(x) == 2**22
