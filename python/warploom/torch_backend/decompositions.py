"""Operators that are spelled out in simpler ones before the graph is traced. Most spellings are PyTorch's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table, get_decompositions
from torch.utils._pytree import tree_leaves

from warploom._libraries import DTYPE_NAMES
from warploom.torch_backend.randomness import uses_eager_streams
from warploom.torch_backend.rules import RULES

aten = torch.ops.aten

_LEFT_TO_PYTORCH = ("u16", "i16", "u32", "u64", "c64", "c128")
DTYPES = {getattr(torch, name) for type_name, name in DTYPE_NAMES.items() if type_name not in _LEFT_TO_PYTORCH}
_PYTORCHS = """
addcdiv addcmul addr affine_grid_generator alias_copy aminmax binary_cross_entropy binary_cross_entropy_backward
binary_cross_entropy_with_logits celu channel_shuffle col2im count_nonzero cudnn_batch_norm cudnn_batch_norm_backward
deg2rad detach diag_embed diagonal_backward diagonal_copy elu elu_backward _euclidean_dist expand_copy eye
frac _fused_rms_norm _fused_rms_norm_backward gelu_backward glu glu_backward grid_sampler_2d hardshrink hardsigmoid
hardsigmoid_backward hardswish hardswish_backward hardtanh_backward heaviside huber_loss huber_loss_backward im2col
index_fill isneginf isposinf l1_loss leaky_relu leaky_relu_backward lerp linalg_cross linalg_vector_norm linspace
log_sigmoid_backward log_sigmoid_forward _log_softmax _log_softmax_backward_data logaddexp logaddexp2 logit
logit_backward logsumexp miopen_batch_norm_backward mish_backward mse_loss mse_loss_backward nan_to_num nansum
narrow_copy native_dropout_backward native_group_norm_backward
nll_loss2d_forward nll_loss_forward norm permute_copy pixel_shuffle pixel_unshuffle _prelu_kernel _prelu_kernel_backward
rad2deg reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward renorm _reshape_alias roll rot90
select_backward sgn sigmoid_backward silu_backward sinc slice_backward smooth_l1_loss smooth_l1_loss_backward
soft_margin_loss soft_margin_loss_backward _softmax_backward_data softplus softplus_backward softshrink special_entr
special_xlog1py split_with_sizes_copy squeeze_copy stack std std_mean t_copy take tanh_backward
trace transpose transpose_copy unfold_backward unfold_copy unsafe_split unsafe_split_with_sizes
unsqueeze_copy _unsafe_masked_index _unsafe_masked_index_put_accumulate upsample_bicubic2d upsample_bilinear2d
upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d view_copy _weight_norm_interface xlogy
"""
# PyTorch would save what passes through these views for the backward pass, rather than compute it again.
_RENAMED_VIEWS = (aten.detach.default, aten.transpose.int)
_FOREACH = """
abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp maximum minimum mul neg pow reciprocal rsqrt sign sqrt sub
"""


def _convolution_backward(
    gradient: torch.Tensor, x: torch.Tensor, w: torch.Tensor, bias_shape: Any, *geometry: Any
) -> Any:
    """Each gradient becomes a call of its own, so that each can fuse, or stay with PyTorch, without the others."""
    transposed, _, groups, wanted = geometry[3:]
    if list(wanted) == [False, True, False]:
        return NotImplemented
    stride, padding, dilation = ([*values] * ((x.dim() - 2) // len(values)) for values in geometry[:3])
    spans = zip(x.shape[2:], gradient.shape[2:], w.shape[2:], stride, padding, dilation, strict=True)
    unread = [
        0 if transposed else i + 2 * pad - (p - 1) * step - (r - 1) * gap - 1 for i, p, r, step, pad, gap in spans
    ]
    of_x = of_w = of_bias = None
    if wanted[0]:
        of_x = aten.convolution(
            gradient, w, None, stride, padding, dilation, not transposed, [*map(int, unread)], groups
        )
        of_x = of_x[(..., *map(slice, x.shape[2:]))] if transposed else of_x
    if wanted[1]:
        of_w = aten.convolution_backward(gradient, x, w, bias_shape, *geometry[:-1], [False, True, False])[1]
    if wanted[2]:
        of_bias = gradient.sum([0, *range(2, x.dim())])
    return of_x, of_w, of_bias


def _layer_norm_backward(gradient: torch.Tensor, x: torch.Tensor, shape: Any, *rest: Any) -> Any:
    """A CPU saves 16-bit statistics, and in their own type `rstd / N` would underflow."""
    mean, scale = (statistic.to(torch.promote_types(x.dtype, torch.float32)) for statistic in rest[:2])
    return decomposition_table[aten.native_layer_norm_backward.default](gradient, x, shape, mean, scale, *rest[2:])


def _batch_norm_backward(*args: Any) -> Any:
    """The usual case has a translation of its own."""
    is_usual = args[7] and all(args[9]) and args[5] is not None
    return NotImplemented if is_usual else decomposition_table[aten.native_batch_norm_backward.default](*args)


def _nll_loss_backward(
    gradient: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """A comparison with each class, where PyTorch's spelling stores an array of zeros and scatters into it."""
    axis, is_mean = min(1, x.dim() - 1), reduction == 1
    target = target.reshape(x.shape[:axis] + x.shape[axis + 1 :]).unsqueeze(axis)
    shape = [-1 if n == axis else 1 for n in range(x.dim())]
    slope = -(gradient / total_weight if is_mean else gradient)
    slope = slope.reshape(target.shape) if reduction == 0 else slope
    slope = slope if weight is None else slope * weight.view(shape)
    label = torch.where(target == ignored, -1, target.long()).clamp(-1, x.shape[axis]).int()
    classes = torch.arange(x.shape[axis], dtype=torch.int32, device=x.device).view(shape)
    return torch.where(classes == label, slope, 0)


def _is_at_most(x: torch.Tensor, threshold: float) -> torch.Tensor:
    """A GPU rounds the threshold to a 16-bit tensor's type, and a CPU does not."""
    widens = threshold != 0 and x.is_cpu and x.dtype in (torch.float16, torch.bfloat16)
    return (x.float() if widens else x) <= threshold


def _threshold(x: torch.Tensor, threshold: float, value: float) -> torch.Tensor:
    return x.masked_fill(_is_at_most(x, threshold), value)


def _threshold_backward(gradient: torch.Tensor, x: torch.Tensor, threshold: float) -> torch.Tensor:
    return torch.where(_is_at_most(x, threshold), 0, gradient)


def _nearest_backward(gradient: torch.Tensor, larger: Sequence[int], shape: Sequence[int], *scales: Any) -> Any:
    """Where each input is repeated a whole number of times, its gradient is a sum over a reshape."""
    factors = [int(a // b) for a, b in zip(larger, shape[2:], strict=True)]
    if any(a != b * factor for a, b, factor in zip(larger, shape[2:], factors, strict=True)) or any(
        scale not in (None, factor) for scale, factor in zip(scales, factors, strict=False)
    ):
        return NotImplemented
    boxes = gradient.reshape(*shape[:2], *(n for pair in zip(shape[2:], factors, strict=True) for n in pair))
    return boxes.sum(list(range(3, boxes.dim(), 2)))


def _histogram(x: torch.Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """With eager mode's own arithmetic, so that a value at the edge of a bin lands on the same side."""
    if x.dtype not in (torch.float32, torch.int32, torch.int64) or not (type(min) is type(max) is int and min < max):
        return NotImplemented
    values = x.flatten() if x.is_floating_point() else x.flatten().long()
    scaled = (values - min) * bins
    places = (scaled / values.new_full((), max - min)).long() if x.is_floating_point() else scaled // (max - min)
    counted = ((values >= min) & (values <= max)).int()
    return counted.new_zeros(bins).index_add(0, places.clamp(0, bins - 1), counted).to(x.dtype)


def _distances(a: torch.Tensor, b: torch.Tensor, order: float, _mode: Any) -> torch.Tensor:
    distances: torch.Tensor = torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)
    return distances


def _vector_norms(tensors: Sequence[torch.Tensor], order: Any = 2, dtype: Any = None) -> list[torch.Tensor]:
    return [torch.linalg.vector_norm(x, order, dtype=dtype) for x in tensors]


def _each(function: Any, *args: Any, **named: Any) -> Any:
    """A `foreach` operator, tensor by tensor. What is done to one tensor then fuses."""
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    if function in (aten.addcdiv, aten.addcmul) and len(args) > 3:
        if isinstance(args[3], torch.Tensor):
            return NotImplemented
        function = functools.partial(lambda own, x, y, z, value: own(x, y, z, value=value), function)
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [function(*row, **named) for row in zip(*columns, strict=True)]


def _uniform_like(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x, dtype=torch.float32)


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    if train is False or not 0 < p < 1:
        return NotImplemented
    kept = _uniform_like(x) >= p
    return x * kept * (1 / (1 - p)), kept


def _bernoulli(x: torch.Tensor, p: Any = None, generator: Any = None) -> Any:
    return NotImplemented if generator else (_uniform_like(x) < (x if p is None else p)).to(x.dtype)


def _normal(x: torch.Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Any:
    if generator or x.dtype == torch.float64:
        return NotImplemented
    return (torch.randn_like(x, dtype=torch.float32) * std + mean).to(x.dtype)


def _uniform(x: torch.Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Any:
    if generator or x.dtype == torch.float64:
        return NotImplemented
    drawn = (_uniform_like(x) * (high - low) + low).to(x.dtype)
    return torch.where(drawn == high, low, drawn)


def _ours() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        aten.convolution_backward.default: _convolution_backward,
        aten.native_batch_norm_backward.default: _batch_norm_backward,
        aten.native_layer_norm_backward.default: _layer_norm_backward,
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.nll_loss2d_backward.default: _nll_loss_backward,
        aten.threshold.default: _threshold,
        aten.threshold_backward.default: _threshold_backward,
        aten._cdist_forward.default: _distances,
        aten.histc.default: _histogram,
        aten._foreach_norm.Scalar: _vector_norms,
        **{getattr(aten, f"upsample_nearest{rank}d_backward").default: _nearest_backward for rank in (1, 2, 3)},
    }
    for name in _FOREACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        function = getattr(aten, {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name))
        table |= {getattr(packet, overload): functools.partial(_each, function) for overload in packet.overloads()}
    return table


_RANDOM: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.bernoulli.default: _bernoulli,
    aten.bernoulli.p: _bernoulli,
    aten.uniform.default: _uniform,
    aten.normal_functional.default: _normal,
}


def _where_it_helps(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """On tensors that no kernel takes, PyTorch's own operator is the faster."""

    def guarded(*args: Any, **named: Any) -> Any:
        for x in tree_leaves((args, named)):
            if isinstance(x, torch.dtype) and x not in DTYPES:
                return NotImplemented
            if isinstance(x, complex) or (
                isinstance(x, torch.Tensor) and (x.dtype not in DTYPES or x.layout != torch.strided)
            ):
                return NotImplemented
        return decomposition(*args, **named)

    return guarded


@functools.cache
def _table(draws: bool) -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Any] = get_decompositions(
        [getattr(aten, name) for name in _PYTORCHS.split() if hasattr(aten, name)]
    )
    table = {op: each for op, each in table.items() if op not in RULES or op in _RENAMED_VIEWS}
    table |= _ours() | (_RANDOM if draws else {})
    return {op: _where_it_helps(each) for op, each in table.items() if not op._schema.is_mutable}


def decompositions(excluded: Sequence[str] = ()) -> dict[Any, Callable[..., Any]]:
    return {op: each for op, each in _table(not uses_eager_streams()).items() if str(op.overloadpacket) not in excluded}
