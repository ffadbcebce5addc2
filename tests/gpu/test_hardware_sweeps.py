import pytest

from tests.support import assert_matches_interpreter
from tests.support.sweeps import SWEEPS, sizes_for


@pytest.mark.parametrize("sizes", [{"S": 333, "T": 517, "D": 128, "E": 64}, {"S": 70, "T": 2100, "D": 36, "E": 72}])
@pytest.mark.parametrize("name", SWEEPS)
def test_a_variation(path, name, sizes):
    path = path.with_settings(sweep="on", **({"mma": "mma_sync"} if (len(name) + sizes["S"]) % 4 == 0 else {}))
    assert_matches_interpreter(SWEEPS[name], path, **sizes_for(path.kernel(SWEEPS[name]), B=1, **sizes))
