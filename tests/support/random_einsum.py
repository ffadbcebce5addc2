"""Seeded random einsums on arrays with random strides. The values are small whole numbers, so results are exact."""

import random

import numpy as np

import warploom
from tests.support.compare import assert_close
from warploom._libraries import numpy_dtype


def random_view(generator, shape, dtype):
    """Permuted, stepped, reversed and offset, in an array whose other elements would spoil a result."""
    order = generator.sample(range(len(shape)), len(shape))
    backwards = 1 if dtype.name == "bfloat16" else -1  # On hardware, reversed views are CuPy's.
    steps = [generator.choice([1, 1, 1, 1, 2, backwards]) for _ in shape]
    margins = [generator.choice([0, 0, 0, 1, 8]) if len(shape) < 4 else 0 for _ in shape]
    stored = [margins[axis] + shape[axis] * abs(steps[axis]) for axis in order]
    whole = np.full(stored, 99 if dtype.kind == "i" else np.nan, dtype).transpose(np.argsort(order))
    view = whole[(*(slice(margin, None) for margin in margins), ...)][(*(slice(None, None, s) for s in steps), ...)]
    view[...] = np.random.default_rng(generator.getrandbits(32)).integers(-2, 3, shape)
    return view


def random_einsum(seed):
    """Half are products of two operands, big enough for matrix units. The rest take all of NumPy's liberties."""
    generator = random.Random(seed)
    letters = generator.sample("abcijkmnyAZ", generator.randint(2, 6))
    if seed % 2:
        largest = round(2e6 ** (1 / len(letters)))
        sizes = {letter: generator.randint(2, min(largest, 150)) for letter in letters}
        roles = {
            letter: "kmnbmnk"[place if place < 3 else generator.randrange(7)] for place, letter in enumerate(letters)
        }
        a, b, output = ([letter for letter in letters if roles[letter] in kept] for kept in ("bmk", "bnk", "bmn"))
        terms, dtype = [generator.sample(a, len(a)), generator.sample(b, len(b))], generator.choice(["f16", "bf16"])
        shapes = [[sizes[letter] for letter in term] for term in terms]
        suffix = "->" + "".join(generator.sample(output, len(output)))
    else:
        sizes = {letter: generator.choice([0, 1, *range(2, 8), *range(2, 8)]) for letter in letters}
        terms = [generator.choices(letters, k=generator.randint(0, 3)) for _ in range(generator.randint(1, 4))]
        used = sorted({letter for term in terms for letter in term})
        broadcast = [generator.choice([*letters, *[None] * 20]) for _ in terms]
        shapes = [
            [1 if letter == one else sizes[letter] for letter in term]
            for term, one in zip(terms, broadcast, strict=True)
        ]
        dots = generator.random() < 0.3
        for term, shape in zip(terms, shapes, strict=True) if dots else ():
            term.insert(0, "...")
            shape[:0] = generator.choice([[], [3], [1], [2, 3]])
        output = generator.sample(used, generator.randint(0, len(used)))
        suffix = generator.choice(["", "->" + "..." * dots + "".join(output)])
        dtype = generator.choice(["f32", "f64", "i32", "i64", "f16"])
    operands = [random_view(generator, shape, numpy_dtype(dtype)) for shape in shapes]
    return ",".join(map("".join, terms)) + suffix, operands


def assert_einsum_matches_numpy(seed, path):
    subscripts, operands = random_einsum(seed)
    wide = operands[0].itemsize == 2
    options = path.options | {"dtype": "f32" if wide else None}
    result = path.call(lambda *xs, out: warploom.einsum(subscripts, *xs, **options), *operands)
    described = ", ".join(f"{x.dtype}{list(x.shape)} strides {x.strides}" for x in operands)
    expected = np.einsum(subscripts, *(x.astype(np.float64) for x in operands))
    assert_close(result, expected, name=f"seed {seed} on {path}, '{subscripts}' of {described},")
