import pytest

from tests.support.convolutions import random_convolution


@pytest.mark.parametrize("share", range(12))
def test_random_convolutions_match_the_interpreter(path, long, share):
    count = 1 if path.rehearsal else 45 if long else 9
    for seed in range(share * count, (share + 1) * count):
        random_convolution(seed, 1_000_000 if path.hardware else 150_000).check(path, spoilt=seed % 2 == 1)
