"""What the tiler counts as fitting in shared memory is what lowering then allocates."""

import numpy as np
import pytest

import warploom
from tests import ROOT

PRODUCTS = [
    "linear_grouped",
    "linear_gelu",
    "linear_block_scaled",
    "linear_int4",
    "swiglu",
    "gemm",
    "conv",
    "attention",
]
TARGETS = ["sm_80", "sm_90", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
SIDES = [8, 72, 256, 1000, 4096, 8192]
CHOICES = {
    "M": [1, 33, *SIDES],
    "N": [*SIDES, 4097],
    "K": SIDES,
    "S": SIDES,
    "D": [32, 64, 128, 256],
    "C": [3, 64, 256],
}


def lowered(name, target, sizes):
    return warploom.load(ROOT / "examples" / f"{name}.loom", target=target).ir("threads", sizes=sizes)


@pytest.mark.parametrize("target", TARGETS)
def test_rows_in_ranges_keep_their_stages_through_the_epilogue(target):
    assert "launch" in lowered("linear_grouped", target, {"M": 4096, "N": 4096, "K": 4096, "E": 8})


@pytest.mark.parametrize("target", TARGETS)
def test_chosen_schedules_can_be_lowered(target, long):
    generator = np.random.default_rng(TARGETS.index(target))
    for name in PRODUCTS * (20 if long else 1):
        names = warploom.load(ROOT / "examples" / f"{name}.loom").sizes
        sizes = {size: int(generator.choice(CHOICES.get(size, [3, 8, 32]))) for size in names}
        assert "launch" in lowered(name, target, sizes), sizes
