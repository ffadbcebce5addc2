"""The kernels of `serving.loom` and of the `serving` benchmarks, with inputs as a server has them."""

from pathlib import Path

import numpy as np

from tests.support.compare import assert_matches_interpreter, random_inputs
from tests.support.graphs import read_cases

BENCHMARKS = sorted(Path(__file__).parents[2].glob("bench/serving/*.loom"))
CASES = read_cases([Path(__file__).with_name("serving.loom"), *BENCHMARKS])


def fill_pages(inputs, generator, shortest):
    """Each sequence gets pages of its own. Unused entries are -1, and unused slots hold NaN."""
    table, length = inputs["table"], inputs["length"]
    caches = [inputs[name] for name in ("k", "v", "cache") if name in inputs]
    axis = next((axis for axis in (1, 2) if caches[0].shape[axis] in (16, 64)), None)
    page = caches[0].shape[axis] if axis else 1
    length[:] = generator.integers(shortest, table.shape[1] * page + 1, length.shape)
    table[:] = generator.permutation(len(caches[0]))[: table.size].reshape(table.shape)
    for row, count in zip(table, length, strict=True):
        for cache in caches:
            slots = np.moveaxis(cache, axis, 1) if axis else cache[:, None]
            for place in range(count, len(row) * page):
                slots[row[place // page], place % page] = np.nan
        row[-(-count // page) :] = -1


def inputs_for(kernel, sizes):
    inputs = random_inputs(kernel, sizes)
    generator = np.random.default_rng(0)
    limits = {"chosen": sizes.get("E"), "token": sizes.get("T"), "group": sizes.get("G")}
    limits |= {"slot": sizes.get("P"), "words": 2**31, "zeros": 2**31}
    for name in limits.keys() & inputs.keys():
        inputs[name][:] = generator.integers(-(2**31) if limits[name] == 2**31 else 0, limits[name], inputs[name].shape)
    if "table" in inputs:
        fill_pages(inputs, generator, sizes.get("T", 1))
    elif "length" in inputs:
        inputs["length"][:] = generator.integers(sizes.get("T", 1), sizes["S"] + 1, sizes["B"])
        for sequence, count in enumerate(inputs["length"]):
            inputs["k"][sequence, :, count:] = inputs["v"][sequence, :, count:] = np.nan
    if "offsets" in inputs:
        inputs["offsets"][:] = np.sort(generator.choice(sizes["Z"], sizes["B"] + 1, replace=False))
    if "window" in inputs:
        inputs["window"] = 37
    if "exponents" in inputs:
        inputs["exponents"][:] = generator.integers(120, 130, inputs["exponents"].shape)
    if "first" in inputs:
        inputs["first"][:] = np.arange(sizes["T"]) // 70 * 70
    if "starts" in inputs:
        rows = len(inputs["token"])
        inputs["starts"][:] = np.sort([0, rows, *generator.integers(0, rows, sizes["E"] - 1)])
    if "place" in inputs:
        inputs["place"][:] = generator.permutation(rows).reshape(inputs["place"].shape)
    return inputs


def check_case(name, path, sizes=None):
    case = CASES[name]
    sizes = sizes or case.small
    assert_matches_interpreter(case.text, path, inputs_for(path.kernel(case.text), sizes), **sizes)
