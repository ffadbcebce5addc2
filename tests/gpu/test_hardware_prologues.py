import pytest

from tests.support import assert_matches_interpreter
from tests.support.products import HOPPER_CASES, PRODUCTS, settings_of, sizes_for, starts_for


@pytest.mark.parametrize(("name", "settings"), [case[:2] for case in HOPPER_CASES])
def test_a_product(path, name, settings):
    rows = 1100 if path.hardware and "experts" not in name else 140
    sizes = sizes_for(name, M=rows, N=rows - 4, K=544)
    assert_matches_interpreter(
        PRODUCTS[name], path.with_settings(**settings_of(settings)), starts_for(name, rows), **sizes
    )
