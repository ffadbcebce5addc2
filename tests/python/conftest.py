import pytest

from tests.support import paths


@pytest.fixture(params=[paths.CPU, paths.SM_80, paths.SM_90, paths.GFX942], ids=str)
def path(request):
    """The CPU, and each family of GPUs on the emulator."""
    return request.param


@pytest.fixture(params=[paths.CPU, paths.SM_80, paths.SM_90, paths.GFX942, paths.WMMA], ids=str)
def mma_path(request):
    """As `path`, with opaque fragments too: for kernels that hold a 16-bit product."""
    return request.param
