"""Functions of NumPy that are written in the simpler NumPy that `jit` takes, and inlined as a user's own would be."""

from collections.abc import Callable
from typing import Any

import numpy as np

_BLOCK = 48
"""Columns that a factorisation takes at a time, so that most of its work is matrix products."""
_AXES = tuple(range(64))
"""A slice of this is a constant, which a range is not."""


def _inexact(a: Any) -> Any:
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def _squared(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _conjugate(a: Any) -> Any:
    """A real array stays a view."""
    return a.conj() if a.dtype.kind == "c" else a


def _as_end(end: Any, a: Any, axis: int) -> Any:
    """What goes before or after `a`, whose `axis` is already last."""
    return np.full((*a.shape[:-1], 1), end) if np.ndim(end) == 0 else np.swapaxes(end, axis, -1)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = np.swapaxes(a, axis, -1)
    if prepend is not None and n > 0:
        a = np.concatenate((_as_end(prepend, a, axis), a), axis=-1)
    if append is not None and n > 0:
        a = np.concatenate((a, _as_end(append, a, axis)), axis=-1)
    for _ in (0,) * n:
        a = a[..., 1:] != a[..., :-1] if a.dtype.kind == "b" else a[..., 1:] - a[..., :-1]
    return np.swapaxes(a, axis, -1)


def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    if np.ndim(start) or np.ndim(stop) or num < 0:
        raise ValueError("linspace takes two scalars, and a count that is not negative")
    wide = np.result_type(start, stop, 1.0)
    places = np.arange(num)
    steps = num - 1 if endpoint else num
    values = places.astype(wide) * ((wide.type(stop) - wide.type(start)) / (steps if steps > 0 else 1)) + start
    if endpoint and num > 1:
        values = np.where(places == steps, wide.type(stop), values)
    if dtype is None:
        return values
    return (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)


def angle(z: Any) -> Any:
    return np.arctan2(np.imag(z), np.real(z))


def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:
    x = _inexact(a.ravel())
    if np.ndim(bins) == 0:
        count = bins
        if count < 1:
            raise ValueError("a histogram needs one bin at least")
        if range is None:
            low, high = (x.min(), x.max()) if x.size else (0.0, 1.0)
        else:
            low, high = range
        if not (np.isfinite(low) and np.isfinite(high) and low <= high):
            raise ValueError("a histogram's range must be finite, and in order")
        first = low - (0.5 if low == high else 0.0)
        last = high + (0.5 if low == high else 0.0)
        edges = np.linspace(first, last, count + 1, dtype=np.result_type(first, last, x))
        # Rounding may put a value in the bin beside the one that the edges give.
        guess = np.clip(((x - first) / (last - first) * count).astype(np.int64), 0, count - 1)
        at = guess - (x < edges[guess]) + (x >= edges[guess + 1])
    else:
        count = len(bins) - 1
        edges = bins
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("a histogram's edges must be in order")
        at = np.searchsorted(edges, x, "right") - 1
    terms = 1 if weights is None else weights.ravel()
    totals = np.zeros(count, np.result_type(terms))
    np.add.at(totals, np.clip(at, 0, count - 1), np.where((x >= edges[0]) & (x <= edges[count]), terms, 0))
    return (totals / np.diff(edges).astype(np.float64) / totals.sum() if density else totals), edges


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = m[None] if m.ndim == 1 else m if rowvar else m.T
    if y is not None:
        rows = np.concatenate((rows, y[None] if y.ndim == 1 else y if rowvar else y.T))
    rows = rows.astype(np.result_type(rows, np.float64(0)))
    centred = rows - rows.mean(axis=1, keepdims=True)
    freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    return np.squeeze((centred @ _conjugate(centred.T)) * np.divide(1, max(freedom, 0)))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    is_of_vectors = x.ndim == 1 if axis is None else np.size(axis) == 1
    if ord is None or (ord == 2 if is_of_vectors else ord == "fro"):
        return np.sqrt(np.sum(_squared(x), axis, keepdims=keepdims))
    if not is_of_vectors or ord in ("fro", "nuc"):
        raise ValueError("a matrix has only the Frobenius norm here")
    if ord == np.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims)
    if ord == -np.inf:
        return np.min(np.abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum((x != 0).astype(np.abs(x).dtype), axis, keepdims=keepdims)
    if ord == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    return np.sum(np.abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def vdot(a: Any, b: Any) -> Any:
    return np.dot(_conjugate(a.ravel()), b.ravel())


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(a != 0, axis, keepdims=keepdims)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    close = ((np.abs(a - b * 1.0) <= atol + rtol * np.abs(b * 1.0)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


def median(a: Any, axis: Any = None) -> Any:
    if axis is not None and not -a.ndim <= axis < a.ndim:
        raise ValueError("the array has no such axis")
    along = 0 if axis is None else axis % a.ndim
    rows = a.ravel() if axis is None else a.transpose((*_AXES[:along], *_AXES[along + 1 : a.ndim], along))
    ordered = np.sort(rows)
    n = ordered.shape[-1]
    if n == 0:
        raise ValueError("a median needs one value at least")
    low, high = _inexact(ordered[..., (n - 1) // 2]), _inexact(ordered[..., n // 2])
    middle = low if n % 2 == 1 else (low + high) / 2
    # NaN sorts last, and makes the median NaN.
    last = ordered[..., n - 1]
    return np.where(np.isnan(last), last, middle)[()] if a.dtype.kind == "f" else middle[()]


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    if a.ndim != 1 or v.ndim != 1 or len(a) == 0 or len(v) == 0:
        raise ValueError("a convolution takes two vectors that are not empty")
    if mode not in ("full", "same", "valid"):
        raise ValueError("the mode is 'full', 'same' or 'valid'")
    short, long = min(len(a), len(v)), max(len(a), len(v))
    first = 0 if mode == "full" else (short - 1) // 2 if mode == "same" else short - 1
    count = len(a) + len(v) - 1 if mode == "full" else long if mode == "same" else long - short + 1
    result = np.zeros(count, np.result_type(a, v))
    for i in range(count):
        for j in range(max(0, first + i - len(a) + 1), min(len(v), first + i + 1)):
            result[i] += a[first + i - j] * v[j]
    return result


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if xp.ndim != 1 or fp.ndim != 1 or len(xp) == 0:
        raise ValueError("interp takes two vectors that are not empty")
    x, xp, fp = np.asarray(x, np.float64), xp.astype(np.float64), fp.astype(np.result_type(fp, np.float64(0)))
    below = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 1)
    above = np.minimum(below + 1, len(xp) - 1)
    slope = (fp[above] - fp[below]) / (xp[above] - xp[below])
    # An infinite value at one end gives NaN from that end, but may not from the other.
    forwards = slope * (x - xp[below]) + fp[below]
    backwards = np.where((fp[below] == fp[above]) & (x == x), fp[below], slope * (x - xp[above]) + fp[above])
    between = np.where(np.isnan(forwards), backwards, forwards)
    inside = np.where(x == xp[below], fp[below], between)
    ends = np.where(x < xp[0], fp[0] if left is None else left, fp[-1] if right is None else right)
    return np.where((x < xp[0]) | (x > xp[-1]), ends, inside)[()]


def _slopes(f: Any, step: Any, axis: int) -> Any:
    f = np.swapaxes(_inexact(f), axis, -1)
    if f.shape[-1] < 2:
        raise ValueError("a gradient needs two values at least along each axis")
    slopes = np.empty_like(f)
    slopes[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    slopes[..., 0] = (f[..., 1] - f[..., 0]) / step
    slopes[..., -1] = (f[..., -1] - f[..., -2]) / step
    return np.swapaxes(slopes, axis, -1)


def gradient(f: Any, *steps: Any, axis: Any = None) -> Any:
    axes = _AXES[: f.ndim] if axis is None else (axis,) if np.ndim(axis) == 0 else axis
    steps = steps if len(steps) > 1 else (steps if len(steps) == 1 else (1.0,)) * len(axes)
    results: Any = ()
    for n in _AXES[: len(axes)]:
        if np.ndim(steps[n]) != 0:
            raise ValueError("a gradient takes one step for each axis here, and no coordinates")
        results = (*results, _slopes(f, steps[n], axes[n]))
    return results[0] if len(axes) == 1 else results


def meshgrid(x: Any, y: Any, *, indexing: str = "xy") -> Any:
    x, y = x.ravel(), y.ravel()
    if indexing == "xy":
        return np.repeat(x[None], len(y), axis=0), np.repeat(y[:, None], len(x), axis=1)
    return np.repeat(x[:, None], len(y), axis=1), np.repeat(y[None], len(x), axis=0)


def tile(a: Any, reps: Any) -> Any:
    counts = reps if np.ndim(reps) else (reps,)
    counts = (1,) * max(a.ndim - len(counts), 0) + counts
    a = a[(None,) * (len(counts) - a.ndim)]
    for axis in _AXES[: len(counts)]:
        copies = np.repeat(np.expand_dims(a, axis), counts[axis], axis=axis)
        a = copies.reshape((*a.shape[:axis], counts[axis] * a.shape[axis], *a.shape[axis + 1 :]))
    return a.copy()


def _require_square(a: Any) -> None:
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError("this takes one square matrix")


def cholesky(a: Any) -> Any:
    """Works on the transpose, so that each step runs along rows."""
    _require_square(a)
    n = len(a)
    upper = _inexact(a).T.copy()
    for first in range(0, n, _BLOCK):
        end = min(first + _BLOCK, n)
        upper[first:end, first:] -= _conjugate(upper[:first, first:end].T) @ upper[:first, first:]
        for j in range(first, end):
            upper[j, j:] -= _conjugate(upper[first:j, j]) @ upper[first:j, j:]
            square = upper[j, j].real
            if not square > 0:
                raise ValueError("the matrix is not positive definite")
            upper[j, j:] /= np.sqrt(square)
    return np.tril(upper.T)


def solve(a: Any, b: Any) -> Any:
    """Gaussian elimination with partial pivoting, on the two side by side."""
    _require_square(a)
    n = len(a)
    both = np.concatenate((_inexact(a), _inexact(b[:, None] if b.ndim == 1 else b)), axis=1)
    for first in range(0, n, _BLOCK):
        end = min(first + _BLOCK, n)
        for k in range(first, end):
            pivot = k + np.argmax(np.abs(both[k:, k].real) + np.abs(both[k:, k].imag))
            row = both[pivot].copy()
            both[pivot] = both[k]
            if row[k] == 0:
                raise ValueError("the matrix is singular")
            row[end:] -= row[first:k] @ both[first:k, end:]
            row[k + 1 :] *= 1 / row[k]
            both[k] = row
            # With its row and column copied, an update needs no copy of all that it changes.
            below = both[:, k].copy()
            both[k + 1 :, k + 1 : end] -= below[k + 1 :, None] * row[k + 1 : end]
        both[end:, end:] -= both[end:, first:end] @ both[first:end, end:]
    for end in range(n, 0, -_BLOCK):
        first = max(end - _BLOCK, 0)
        both[first:end, n:] -= both[first:end, end:n] @ both[end:, n:]
        for k in range(end - 2, first - 1, -1):
            both[k, n:] -= both[k, k + 1 : end] @ both[k + 1 : end, n:]
    return both[:, n].copy() if b.ndim == 1 else both[:, n:].copy()


def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a), dtype=a.dtype))


RECIPES: dict[Any, Callable[..., Any]] = {
    np.diff: diff,
    np.linspace: linspace,
    np.angle: angle,
    np.histogram: histogram,
    np.cov: cov,
    np.vdot: vdot,
    np.count_nonzero: count_nonzero,
    np.isclose: isclose,
    np.allclose: allclose,
    np.median: median,
    np.convolve: convolve,
    np.interp: interp,
    np.gradient: gradient,
    np.meshgrid: meshgrid,
    np.tile: tile,
    np.linalg.norm: norm,
    np.linalg.cholesky: cholesky,
    np.linalg.solve: solve,
    np.linalg.inv: inv,
}
