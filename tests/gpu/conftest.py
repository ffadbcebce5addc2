"""These tests need a GPU: `pytest tests/gpu -n 12`. With `--dry-run` they rehearse on the emulator, at small sizes."""

import os

import pytest

from tests.support import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers already fill the cores.
os.environ.setdefault("WARPLOOM_WATCHDOG", "1")  # A barrier that never completes traps, and does not hang the GPU.


@pytest.fixture(scope="session", autouse=True)
def hardware(request):
    """False in a dry run."""
    if request.config.getoption("--dry-run"):
        return False
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.set_num_threads(1)
    return True


@pytest.fixture
def path(hardware):
    import torch

    torch.manual_seed(0)
    return Path("cuda", hardware=True) if hardware else Path("sm_90", rehearsal=True)


@pytest.fixture(params=["default", "mma_sync", "wmma"])
def mma_path(request, path):
    return path if request.param == "default" else path.with_settings(mma=request.param)
