import os

import pytest

from tests import ROOT

# Kept between runs, and apart from the user's own cache and tuning results.
os.environ.setdefault("WARPLOOM_CACHE", str(ROOT / "build" / "test-cache"))
pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--dry-run", action="store_true", help="run tests/gpu on the emulator, at small sizes")
    parser.addoption("--long", action="store_true", help="run many more of the seeded random cases")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")
