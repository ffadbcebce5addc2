"""An exported kernel, built by plain nvcc, beside the same kernel compiled at its call. A dry run exports for `cpu`."""

import pytest

from tests.support.command import BUILD

export = pytest.importorskip("bench.export")
MISALIGNED = (4099, 20001, 768)  # Its rows are read in classes, through maps that start inside them.


@pytest.mark.parametrize("shape", [*export.SHAPES, MISALIGNED], ids=str)
def test_an_export_gives_the_same_result(path, tmp_path, shape):
    if path.hardware and not export.NVCC:
        pytest.skip("needs nvcc")
    shape = shape if path.hardware else [extent // 64 + 16 for extent in shape]
    export.checked_pair(BUILD / "warploom", tmp_path, export.operands(*shape, path.device))
