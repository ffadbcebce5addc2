"""PyTorch's operator samples on CUDA tensors."""

import pytest

pytest.importorskip("torch")

from tests.support.opinfo import SHARES, assert_share_matches_eager


@pytest.mark.parametrize("share", range(SHARES))
def test_pytorchs_samples_match_eager(path, share, long):
    if path.rehearsal and share % 16:
        pytest.skip("a rehearsal takes a few shares")
    assert_share_matches_eager(share, path.device, path.options, long)
