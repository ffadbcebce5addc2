"""Einsum's subscripts, as a label for each axis."""

from collections.abc import Hashable, Sequence

from warploom._errors import Error


def _labels(term: str, rank: int) -> list[Hashable]:
    before, dots, after = term.partition("...")
    hidden = rank - len(before + after)
    if not all(letter.isalpha() for letter in before + after) or hidden < 0 or (hidden and not dots):
        raise Error(f"the subscripts '{term}' do not fit an array of {rank} dimensions")
    return [*before, *range(-hidden, 0), *after]


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """Those of each operand, and of the result. The axes of an ellipsis get numbers that count back from its last."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(ranks):
        raise Error(f"'{subscripts}' does not name {len(ranks)} operands")
    operands = [_labels(term, rank) for term, rank in zip(inputs.split(","), ranks, strict=True)]
    used = {label for labels in operands for label in labels}
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    kept = _labels(output, len(output.replace("...", "")) + sum(isinstance(label, int) for label in used))
    if len(set(kept)) != len(kept) or not used.issuperset(kept):
        raise Error(f"each of the result's subscripts must appear once, and in an operand: '{subscripts}'")
    return operands, kept
