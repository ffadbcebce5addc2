"""Functions of NumPy that are written in the simpler NumPy that `jit` takes, and inlined as a user's own would be."""

from collections.abc import Callable
from typing import Any

import numpy as np

_BLOCK = 48
"""Columns that a factorisation takes at a time, so that most of its work is matrix products."""


def _inexact(a: Any) -> Any:
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def _squared(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _conjugate(a: Any) -> Any:
    """A real array stays a view."""
    return a.conj() if a.dtype.kind == "c" else a


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    a = np.swapaxes(a, axis, -1)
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
    for k in range(n):
        pivot = k + np.argmax(np.abs(both[k:, k].real) + np.abs(both[k:, k].imag))
        row = both[pivot].copy()
        both[pivot] = both[k]
        if row[k] == 0:
            raise ValueError("the matrix is singular")
        both[k] = row * (1 / row[k])
        both[k + 1 :, k + 1 :] -= both[k + 1 :, k, None] * both[k, k + 1 :]
    for k in range(n - 1, 0, -1):
        both[:k, n:] -= both[:k, k, None] * both[k, n:]
    return both[:, n].copy() if b.ndim == 1 else both[:, n:].copy()


def inv(a: Any) -> Any:
    return solve(a, np.eye(len(a), dtype=a.dtype))


RECIPES: dict[Any, Callable[..., Any]] = {
    np.diff: diff,
    np.linspace: linspace,
    np.angle: angle,
    np.histogram: histogram,
    np.cov: cov,
    np.linalg.norm: norm,
    np.linalg.cholesky: cholesky,
    np.linalg.solve: solve,
    np.linalg.inv: inv,
}
