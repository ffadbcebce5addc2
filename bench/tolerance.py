"""The rule of `--check` for a reference that comes from NumPy or PyTorch. The benchmarks and the tests share it.

Such a reference does not say how large each element's terms were, so the element's row stands in for them.
"""

import importlib
import math
from typing import Any

# By the narrowest type that a computation rounds to.
TOLERANCES = {
    "f8e4m3": 2**-6,
    "f8e5m2": 2**-6,
    "bf16": 2**-6,
    "f16": 2**-9,
    "tf32": 2**-9,
    "f32": 2**-12,
    "f64": 2**-40,
}
SHORTEST_ROW = 4  # A shorter one says little about its terms, so it is joined with its neighbours.


def row_sizes(library: Any, magnitudes: Any) -> Any:
    """For each element, the root mean square of its row."""
    length = 1
    for extent in reversed(magnitudes.shape):
        length *= extent if length < SHORTEST_ROW else 1
    rows = magnitudes.reshape(-1, length)
    largest = library.amax(rows, -1)[:, None].clip(min=1e-300)  # Squares could overflow.
    sizes = largest * ((rows / largest) ** 2).mean(-1)[:, None] ** 0.5
    return library.broadcast_to(sizes, rows.shape).reshape(magnitudes.shape)


def shares(result: Any, reference: Any, tolerance: float, *, rounding: float = 0, terms: Any = None) -> Any:
    """How much of its tolerance each element uses, so that above 1 is wrong. Both are `float64` arrays or tensors.

    An element may err by `rounding * |reference| + tolerance * max(|reference|, 2 * terms)`. `terms` is the root of
    the sum of its terms' squares; by default, the root mean square of its row. NaN and infinities must match.
    """
    library = importlib.import_module(type(reference).__module__.partition(".")[0])
    if 0 in reference.shape:
        return reference
    finite = library.isfinite(reference) & library.isfinite(result)
    magnitudes = library.where(library.isfinite(reference), abs(reference), 0)
    terms = row_sizes(library, magnitudes) if terms is None else terms
    allowed = rounding * magnitudes + library.maximum(tolerance * magnitudes, 2 * tolerance * terms)
    error = abs(library.where(finite, result, 0) - library.where(finite, reference, 0))
    share = library.where(finite & (allowed > 0), error / library.where(allowed > 0, allowed, 1), math.inf)
    return library.where((result == reference) | (library.isnan(result) & library.isnan(reference)), 0, share)
