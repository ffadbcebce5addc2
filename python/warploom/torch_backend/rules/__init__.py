"""How each ATen operator is written in the language."""

from warploom.torch_backend.rules import (
    angles,
    attention,
    constants,
    convolutions,
    indexing,
    movement,
    norms,
    pointwise,
    pooling,
    products,
    reductions,
    scans,
    views,
)

_FAMILIES = (attention, constants, convolutions, indexing, movement, norms, pointwise, pooling, products, reductions)
RULES = {op: rule for family in (*_FAMILIES, angles, scans, views) for op, rule in family.RULES.items()}
