"""The kernels of `graphs.loom` and of the `chains` benchmarks, with their sizes and valid inputs."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.compare import assert_matches_interpreter, random_inputs

FILES = [Path(__file__).with_name("graphs.loom"), *sorted(Path(__file__).parents[2].glob("bench/chains/*.loom"))]


@dataclass(frozen=True)
class Case:
    text: str
    large: dict
    small: dict


def read_cases(files):
    def sizes(pairs):
        return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", pairs)}

    pattern = r"^# sizes: ([^\n]*)\n# small: ([^\n]*)\n.*?^(kernel (\w+).*?^})"
    found = [match for file in files for match in re.findall(pattern, file.read_text(), re.MULTILINE | re.DOTALL)]
    return {name: Case(text, sizes(large), sizes(small)) for large, small, text, name in found}


CASES = read_cases(FILES)


def inputs_for(kernel, sizes):
    inputs = random_inputs(kernel, sizes)
    generator = np.random.default_rng(0)
    for name, limit in {"label": "V", "n": "K", "starts": "M"}.items():
        if name in inputs:
            inputs[name][:] = generator.integers(0, sizes[limit], inputs[name].shape)
    if "first" in inputs:
        rows = np.arange(sizes["M"])
        inputs["first"][:] = np.maximum.accumulate(np.where(generator.random(rows.size) < 3 / rows.size, rows, 0))
    if "starts" in inputs:
        inputs["starts"].sort()
    if kernel.name in ("linear_attention", "retention", "state_as_argument", "gated_by_channel"):
        inputs["g"] = -np.abs(inputs["g"]) / 20
    return inputs | ({"scale": 0.1} if "scale" in inputs else {})


def check_case(name, path, sizes=None):
    case = CASES[name]
    sizes = sizes or case.small
    assert_matches_interpreter(case.text, path, inputs_for(path.kernel(case.text), sizes), **sizes)
