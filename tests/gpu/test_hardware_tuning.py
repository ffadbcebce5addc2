"""Tuning a kernel of several launches."""

import pytest

from tests.python.test_launch_settings import TWO

torch = pytest.importorskip("torch")


def test_launches_are_tuned_apart_and_the_winner_is_right(path):
    if not path.hardware:
        pytest.skip("the emulator is not timed")
    kernel = path.with_settings(sweep="off").kernel(TWO)
    x, a, b = (torch.randint(-2, 3, shape, device="cuda").half() for shape in [(600, 256), (392, 256), (200, 600)])
    winner = kernel.tune(x, a, b)
    assert all(key.startswith(("two.", "two_2.")) for key in winner.keys() - {"sweep", *path.settings})
    assert "tuned:" in kernel.explain(x, a, b)
    assert torch.equal(kernel(x, a, b)[1].double(), b.double() @ (x.double() @ a.double().T))
