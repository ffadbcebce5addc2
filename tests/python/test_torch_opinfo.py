import dataclasses

import pytest
import torch

from tests.support.opinfo import DTYPES, SHARES, assert_share_matches_eager, check_operator, operators
from warploom.torch_backend.rules import RULES
from warploom.torch_backend.rules.operands import pointwise


@pytest.mark.parametrize("share", range(SHARES))
def test_pytorchs_samples_match_eager(share, long):
    assert_share_matches_eager(share, "cpu", {"target": "interpreter"}, long)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_planted_error_is_found(dtype, monkeypatch):
    """The sine is used only by the cosine's gradient."""
    rule = RULES[torch.ops.aten.sin.default]

    def too_large(context, x):
        return pointwise("({0} * 1.05)", "f32", rule.translate(context, x))

    monkeypatch.setitem(RULES, torch.ops.aten.sin.default, dataclasses.replace(rule, translate=too_large))
    (cosine,) = [op for op in operators() if op.name == "cos"]
    count, faults = check_operator(cosine, dtype, "cpu", {"target": "interpreter"}, most=1)
    assert count == 2 and len(faults) == 1 and "backward" in faults[0]
