import pytest

from tests.support import assert_matches_interpreter
from tests.support.examples import EXAMPLES, sizes_for


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_matches_the_interpreter(example, path):
    text = example.read_text(encoding="utf-8")
    assert_matches_interpreter(text, path, **sizes_for(path.kernel(text)))
