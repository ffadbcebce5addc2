"""Functions that PyTorch's tracer spells out by itself, and with another result than eager mode gives.

It does so whatever the table of decompositions says, so their calls are replaced in Dynamo's graph.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule
from torch.nn._reduction import legacy_get_string


def _reduced(losses: torch.Tensor, size_average: Any, reduce: Any, reduction: str) -> torch.Tensor:
    if size_average is not None or reduce is not None:
        reduction = legacy_get_string(size_average, reduce)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _multilabel_margin_loss(
    input: torch.Tensor, target: torch.Tensor, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> torch.Tensor:
    """The tracer takes each place from the first -1 on for a label of class 0."""
    classes = torch.arange(input.shape[-1] if input.dim() else 1, device=input.device)
    scores, labels = torch.atleast_1d(input, target)
    is_label = (labels == -1).cumsum(-1) == 0
    is_other = ~((labels.unsqueeze(-1) == classes) & is_label.unsqueeze(-1)).any(-2)
    margins = 1 - scores.gather(-1, torch.where(is_label, labels, 0)).unsqueeze(-1) + scores.unsqueeze(-2)
    counts = is_label.unsqueeze(-1) & is_other.unsqueeze(-2) & (margins > 0)
    losses = torch.where(counts, margins, 0).mean(-1).sum(-1)
    return _reduced(losses, size_average, reduce, reduction)


def _multi_margin_loss(
    input: torch.Tensor,
    target: torch.Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: torch.Tensor | None = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """The tracer gives a gradient to a score that is exactly at the margin."""
    scores, labels = torch.atleast_2d(input), target.reshape(-1, 1)
    margins = margin - scores.gather(1, labels) + scores
    counts = (torch.arange(scores.shape[1], device=input.device) != labels) & (margins > 0)
    losses = torch.where(counts, margins, 0).pow(p).mean(1)
    losses = losses if weight is None else losses * weight.reshape(-1)[labels[:, 0]]
    return _reduced(losses.reshape(target.shape), size_average, reduce, reduction)


def _interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    """Eager mode ignores a factor that is too near 1 to change a size: on a CPU for each axis, on a GPU for all."""
    if scale_factor is not None and not antialias and ("linear" in mode or (input.is_cuda and input.dim() == 4)):
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (input.dim() - 2)
        kept = [1 <= factor < 2 and n * factor < n + 1 for n, factor in zip(input.shape[2:], factors, strict=True)]
        if all(kept) or (any(kept) and not input.is_cuda):
            scale_factor = [1.0 if is_kept else factor for is_kept, factor in zip(kept, factors, strict=True)]
    return F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)


_CORRECTED: dict[Any, Any] = {
    F.multilabel_margin_loss: _multilabel_margin_loss,
    F.multi_margin_loss: _multi_margin_loss,
    F.interpolate: _interpolate,
}


def correct_tracing(module: GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, GraphModule):
            calls = [node for node in part.graph.nodes if node.op == "call_function" and node.target in _CORRECTED]
            for node in calls:
                node.target = _CORRECTED[node.target]
            if calls:
                part.recompile()
