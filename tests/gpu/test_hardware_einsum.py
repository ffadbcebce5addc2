from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.random_einsum import assert_einsum_matches_numpy


@pytest.mark.parametrize("share", range(4))
def test_random_einsums_match_numpy(path, long, share):
    """Each is a kernel of its own, so threads compile them side by side."""
    count = 4 if path.rehearsal else 1000 if long else 40
    seeds = range(share * count // 4, (share + 1) * count // 4)
    with ThreadPoolExecutor(4) as pool:
        outcomes = {seed: pool.submit(assert_einsum_matches_numpy, seed, path) for seed in seeds}
    failures = [f"{seed}: {error}" for seed, outcome in outcomes.items() if (error := outcome.exception())]
    assert not failures, "\n".join(failures[:10])
