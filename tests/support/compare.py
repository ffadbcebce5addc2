"""Results against references, by the rule of `--check`."""

import re

import numpy as np

from bench.tolerance import TOLERANCES, shares
from tests.support.paths import INTERPRETER, Path
from warploom import _native
from warploom._libraries import numpy_dtype

CHECKED_OPERATIONS = 2_000_000  # Past so many of the interpreter's stores, a result is sampled.


def tolerance_of(text):
    """By the narrowest float type that a kernel's text names."""
    words = set(re.findall(r"\w+", re.sub(r"#.*", "", text)))
    return max((TOLERANCES[word] for word in words & TOLERANCES.keys()), default=TOLERANCES["f32"])


def assert_close(result, reference, tolerance=0.0, name="the result", terms=None):
    """Each element is within `tolerance` of its own size or its row's, as `bench.tolerance.shares` says.

    Integers are exact. Where a whole row cancels, `terms` gives the size of what was added. For a kernel's text,
    `assert_matches_interpreter` is tighter.
    """
    result, reference = np.asarray(result), np.asarray(reference)
    assert result.shape == reference.shape, f"{name} has shape {result.shape}, not {reference.shape}"
    if result.dtype.kind in "biu":
        wrong = result != reference
    else:
        result, reference = result.astype(np.float64), reference.astype(np.float64)
        with np.errstate(over="ignore"):
            wrong = shares(result, reference, tolerance, terms=terms) > 1
    if wrong.any():
        places = np.argwhere(np.atleast_1d(wrong))
        first = tuple(places[0].tolist())
        raise AssertionError(
            f"{name} is wrong in {len(places)} of {wrong.size} places, from {places.min(0)} to {places.max(0)}: "
            f"at {first} it is {np.atleast_1d(result)[first]}, not {np.atleast_1d(reference)[first]}"
        )


def random_array(generator, shape, type_name, exact=False):
    """Normal floats, or with `exact` whole numbers from -2 to 2. Wide integers may be indices, so they are 0 to 2."""
    if type_name in TOLERANCES:
        values = generator.integers(-2, 3, shape) if exact else generator.standard_normal(shape)
    else:
        low, high = {"bool": (0, 2), "i8": (-128, 128), "u8": (0, 256)}.get(type_name, (0, 3))
        values = (
            generator.integers(max(low, -2), min(high, 3), shape) if exact else generator.integers(low, high, shape)
        )
    return np.asarray(values).astype(np.float32 if type_name != "f64" else np.float64).astype(numpy_dtype(type_name))


def random_inputs(kernel, sizes, seed=0, exact=False):
    """Seeded arguments for a call at these sizes, by name."""
    generator = np.random.default_rng(seed)
    shapes = kernel._shapes(sizes=sizes)
    inputs = {
        p: random_array(generator, shapes[p.name], p.type, exact) for p in kernel.parameters if p.passing != "out"
    }
    return {p.name: value.item() if p.passing == "value" else value for p, value in inputs.items()}


def run_on_copies(kernel, path, inputs, sizes=None):
    """The arguments after the call, and the results, which start as all ones: NaN or -1."""
    args = [
        inputs[p.name].copy() if p.passing == "inout" else inputs[p.name]
        for p in kernel.parameters
        if p.passing != "out"
    ]
    shapes = kernel._shapes(*args, sizes=sizes)
    results = [np.empty(shapes[p.name], numpy_dtype(p.type)) for p in kernel.parameters if p.passing == "out"]
    for result in results:
        result.reshape(-1).view(np.uint8)[:] = 1 if result.dtype == bool else 0xFF
    path.call(kernel, *args, out=tuple(results), sizes=sizes)
    return tuple(args), tuple(results)


def written_arrays(kernel, path, inputs, sizes=None):
    """What a call leaves in each result and `inout` array, by name. `inputs` is left as it was."""
    args, results = run_on_copies(kernel, path, inputs, sizes)
    pairs = zip(kernel.parameters, args + results, strict=True)
    return {p.name: array for p, array in pairs if p.passing in ("inout", "out")}


def assert_passes_check(kernel, inputs, args, results, sizes=None, context=""):
    """Holds what `run_on_copies` returned to the meaning of `kernel`, as `--check` does."""
    before = tuple(inputs[p.name] for p in kernel.parameters if p.passing != "out")
    mismatches = _native.mismatches(kernel._program, args, results, sizes or {}, before, CHECKED_OPERATIONS)
    assert not mismatches, context + "; ".join(mismatches)


def assert_matches_interpreter(text, path, inputs=None, *, name=None, exact=False, seed=0, **sizes):
    """Runs `text` on `path` (a `Path`, or a target's name) and holds all that it writes to the rule of `--check`.

    `inputs` gives arguments by name. The rest are random, at `sizes`. Large results are sampled. With `exact`, random
    inputs are small whole numbers, and every element must equal the interpreter's. Returns the kernel.
    """
    path = Path(path) if isinstance(path, str) else path
    kernel = path.kernel(text, name)
    inputs = dict(inputs or {})
    names = [p.name for p in kernel.parameters if p.passing != "out"]
    if not inputs.keys() >= set(names):
        inputs = random_inputs(kernel, sizes, seed, exact) | inputs
    if exact:
        expected = written_arrays(INTERPRETER.kernel(text, name), INTERPRETER, inputs, sizes)
        for array, result in written_arrays(kernel, path, inputs, sizes).items():
            assert_close(result, expected[array], name=f"'{array}' on {path}")
    else:
        assert_passes_check(kernel, inputs, *run_on_copies(kernel, path, inputs, sizes), sizes, f"on {path}: ")
    return kernel
