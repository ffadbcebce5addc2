"""A product that blocks add up together, as the queries' gradient in attention is."""

import numpy as np
import pytest

from tests.support.attention_gradients import VARIANTS, check_gradient, gradient_of, inputs_of
from tests.support.paths import SM_90, multiprocessors

SMALL = {"B": 1, "H": 2, "S": 264, "D": 32}
JOINED = SM_90.with_settings(sweep="on")


@pytest.mark.parametrize("name", VARIANTS)
def test_one_pass_is_right_with_one_block_at_a_time(name):
    gradient = gradient_of(name, JOINED)
    assert "5 products in one launch, one of them summed across blocks in turn" in gradient.explain(sizes=SMALL)
    with multiprocessors(1):
        check_gradient(gradient, JOINED, inputs_of(gradient, SMALL))


def test_blocks_need_not_take_turns():
    path = JOINED.with_settings(deterministic="off")
    gradient = gradient_of("causal", path)
    assert "await_progress" in gradient_of("causal", JOINED).source(sizes=SMALL)
    assert "await_progress" not in gradient.source(sizes=SMALL)
    check_gradient(gradient, path, inputs_of(gradient, SMALL))


def test_what_lies_behind_the_mask_stays_out_of_a_shared_sum():
    gradient = gradient_of("causal", JOINED)
    inputs = inputs_of(gradient, SMALL)
    inputs["k"][0, 0, 100, 3] = np.nan
    d_q = check_gradient(gradient, JOINED, inputs)[0].astype(np.float32)
    assert np.isfinite(d_q[0, 0, :100]).all()
    assert np.isnan(d_q[0, 0, 100:]).all()


def test_one_key_head_for_all_needs_no_copy():
    text = gradient_of("shared_heads", SM_90).explain(sizes={"B": 16, "H": 2, "S": 4096, "D": 128})
    assert "repacked" not in text
    assert "Warnings" not in text


@pytest.mark.parametrize("name", ["causal", "shared_heads", "shared_heads_unmasked", "packed"])
def test_long_sequences_take_one_pass_unasked(name):
    assert "5 products in one launch" in gradient_of(name, SM_90).explain(sizes={"B": 4, "H": 32, "S": 4096, "D": 128})
