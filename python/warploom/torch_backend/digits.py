"""Exact arithmetic on subscripts that are mixed-radix numbers, whose radices may be products of sizes.

A reshape multiplies subscripts together and divides them apart again. Where the two agree, no division is left.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from warploom._text.index import Atom, Index


def factors_of(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors or (atom,)


def _term(coefficient: int, factors: Iterable[Atom]) -> Index:
    ordered = tuple(sorted(factors, key=lambda atom: atom.text))
    if len(ordered) < 2:
        return Index(0, {ordered[0]: coefficient}) if ordered else Index(coefficient)
    text = f"({' * '.join(atom.text for atom in ordered)})"
    fixed, is_size = all(atom.fixed for atom in ordered), all(atom.is_size for atom in ordered)
    return Index(0, {Atom(text, fixed, is_size=is_size, factors=ordered): coefficient})


def terms_of(index: Index) -> list[tuple[int, tuple[Atom, ...]]]:
    """Each as its coefficient and its factors. The constant has no factors."""
    terms = [(coefficient, factors_of(atom)) for atom, coefficient in index.terms.items()]
    return [*terms, (index.constant, ())] if index.constant else terms


def times(*factors: Index) -> Index:
    """Multiplied out, so that equal products have equal terms."""
    total = Index(1)
    for factor in factors:
        if not (total.terms and factor.terms):
            total *= factor
        else:
            total = sum((_term(c * d, x + y) for c, x in terms_of(total) for d, y in terms_of(factor)), Index(0))
    return total


def _multiples(index: Index, divisor: Index) -> tuple[Index, Index]:
    """The terms that `divisor` divides, each divided by it, and the other terms."""
    if len(terms_of(divisor)) != 1:
        return Index(0), index
    ((scale, atoms),) = terms_of(divisor)
    if not atoms:
        quotient = {atom: c // scale for atom, c in index.terms.items() if c % scale == 0}
        rest = {atom: c for atom, c in index.terms.items() if c % scale}
        return Index(index.constant // scale, quotient), Index(index.constant % scale, rest)
    divided, others = Index(0), Index(0)
    for coefficient, factors in terms_of(index):
        if coefficient % scale == 0 and Counter(atoms) <= Counter(factors):
            divided += _term(coefficient // scale, (Counter(factors) - Counter(atoms)).elements())
        else:
            others += _term(coefficient, factors)
    return divided, others


def exact_quotient(index: Index, divisor: Index) -> Index | None:
    quotient, rest = _multiples(index, divisor)
    return quotient if rest.value == 0 else None


def weighted_digits(index: Index) -> list[tuple[Index, Atom]]:
    """The terms that are one varying atom times a fixed weight."""
    found = []
    for coefficient, factors in terms_of(index):
        varying = [atom for atom in factors if not atom.fixed]
        if len(varying) == 1:
            found.append((_term(coefficient, (atom for atom in factors if atom.fixed)), varying[0]))
    return found


def lies_below(index: Index, limit: Index) -> bool:
    """Whether `0 <= index < limit` is evident, given that no size is negative."""
    low = high = index
    for weight, atom in weighted_digits(index):
        if atom.low is None or atom.high is None:
            return False
        least, most = (times(weight, bound - Index.of(atom)) for bound in (atom.low, atom.high))
        rises = terms_of(weight)[0][0] > 0
        low, high = low + (least if rises else most), high + (most if rises else least)
    terms = terms_of(low) + terms_of(limit - 1 - high)
    return all(coefficient > 0 and all(atom.is_size for atom in factors) for coefficient, factors in terms)


def split_at(index: Index, divisor: Index) -> tuple[Index, Index, bool]:
    """`quotient * divisor + rest`, and whether `rest` is the remainder."""
    quotient, rest = _multiples(index, divisor)
    return quotient, rest, lies_below(rest, divisor)


def flatten(subscripts: Sequence[Index], shape: Sequence[Index]) -> Index:
    """The place of an element in row-major order."""
    place = Index(0)
    for subscript, extent in zip(subscripts, shape, strict=True):
        place = times(place, extent) + subscript
    return place


def evaluate(index: Index, sizes: dict[str, int]) -> int:
    """A sum of products of sizes."""
    total = 0
    for value, factors in terms_of(index):
        for atom in factors:
            value *= sizes[atom.text]
        total += value
    return total
