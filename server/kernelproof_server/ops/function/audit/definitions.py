"""Formulas for PyTorch's fused operators that have no float64 form, or whose results are not all values.

Each takes the call's name, its arguments and its results. It returns what is due for each result, or None to leave one
out. The tensors that the call writes to follow those that it returns.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions

from ..graph import Arguments
from ..named import FUSED_ATTENTIONS, attention_mask, causal_corner

aten = torch.ops.aten
Due = Sequence[torch.Tensor | None]


def _batch_norm(name: str, arguments: Arguments, results: Sequence[Any]) -> Due:
    """Out of training, the saved statistics are empty or unset."""
    x, weight, bias, mean, variance, *_, momentum, eps = arguments.values()
    training = arguments.get("training", name == "_batch_norm_with_update")
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, momentum, eps)  # type: ignore[no-any-return]
    due = aten._native_batch_norm_legit_functional(x, weight, bias, mean, variance, training, momentum, eps)
    return [*due[:3], *[None] * (len(results) - len(due)), *due[3:]] if training else due[:1]


def _batch_norm_backward(name: str, arguments: Arguments, _: Sequence[Any]) -> Due:
    """What these libraries call the saved variance is the reciprocal of the deviation."""
    x, gradient, weight, mean, variance, saved_mean, saved_scale, eps, *_ = arguments.values()
    statistics = mean, variance, saved_mean, saved_scale
    return aten.native_batch_norm_backward(gradient, x, weight, *statistics, True, eps, [True] * 3)  # type: ignore[no-any-return]


def _dropout(name: str, arguments: Arguments, results: Sequence[Any]) -> Due:
    """The mask is random, but the values must follow it."""
    scale = 1 if arguments["train"] is False else 0 if arguments["p"] == 1 else 1 / (1 - arguments["p"])
    return [arguments["input"] * results[1] * scale]


def _upsample_backward(name: str, arguments: Arguments, _: Sequence[Any]) -> Due:
    gradient, output_size, input_size, *parameters = arguments.values()
    return _through_the_forward(name, gradient, [gradient.new_zeros(input_size)], output_size, *parameters)


def _grid_sample_backward(name: str, arguments: Arguments, _: Sequence[Any]) -> Due:
    gradient, x, grid, *parameters, _ = arguments.values()
    return _through_the_forward(name, gradient, [x, grid], *parameters)


def _through_the_forward(name: str, gradient: torch.Tensor, inputs: list[torch.Tensor], *parameters: Any) -> Due:
    """The forward's formula shows how an interpolation's weights round, which is by more at a larger coordinate."""
    forward = getattr(aten, name.removesuffix("_backward")).default
    wide = [_widened(one).detach().requires_grad_() for one in inputs]
    y = get_decompositions([forward])[forward](*wide, *parameters)
    gradients = torch.autograd.grad(y, wide, _widened(gradient), materialize_grads=True)
    return [one.to(gradient.dtype) for one in gradients]


def _first_result(name: str, arguments: Arguments, _: Sequence[Any]) -> Due:
    """The others are kept for the backward, in a form that differs from device to device."""
    return [getattr(aten, name)(*arguments.values())[0]]


def _attention_backward(name: str, arguments: Arguments, results: Sequence[Any]) -> Due:
    """A fused kernel takes the weights from the saved LSE, and each row's sum from the saved output."""
    q, k, v = arguments["query"], arguments["key"], arguments["value"]
    gradient, scores = _widened(next(iter(arguments.values()))), _scores(name, arguments)
    lse = arguments["logsumexp"].flatten(2)[..., : q.shape[2], None]
    weights = torch.where(scores == -math.inf, 0, (scores - lse).exp())
    row_sums = (gradient * _widened(arguments["out"])).sum(-1, keepdim=True)
    of_scores = weights * (gradient @ _for_each_head(v, q).mT - row_sums)

    def over_each_group(values: torch.Tensor) -> torch.Tensor:
        return values.unflatten(1, (k.shape[1], -1)).sum(2)

    gradients = (
        of_scores @ _for_each_head(k, q) * _scale(arguments),
        over_each_group(of_scores.mT @ _widened(q)) * _scale(arguments),
        over_each_group(weights.mT @ gradient),
        of_scores,
    )
    return [one.to(q.dtype) for one in gradients]


def _scores(name: str, arguments: Arguments) -> torch.Tensor:
    q, k = arguments["query"], arguments["key"]
    return masked(name, arguments, _widened(q) @ _for_each_head(k, q).mT * _scale(arguments))


def masked(name: str, arguments: Arguments, scores: torch.Tensor) -> torch.Tensor:
    if (mask := attention_mask(arguments)) is not None:
        scores = scores + mask
    if arguments["is_causal"]:
        queries, keys = scores.shape[-2:]
        shift = keys - queries if causal_corner(name) == "bottom_right" else 0
        kept = torch.ones(queries, keys, dtype=torch.bool, device=scores.device).tril(shift)
        scores = scores.masked_fill(~kept, -math.inf)
    return scores


def _scale(arguments: Arguments) -> float:
    scale: float = arguments["query"].shape[-1] ** -0.5 if arguments["scale"] is None else arguments["scale"]
    return scale


def _for_each_head(values: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    return _widened(values).repeat_interleave(q.shape[1] // values.shape[1], 1)


def _widened(values: torch.Tensor) -> torch.Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


_BATCH_NORMS = (
    *("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "_batch_norm_with_update"),
    *("_native_batch_norm_legit_no_training", "_batch_norm_no_update"),
)
_UPSAMPLINGS = ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
_WITH_SCRATCH = ("_embedding_bag", "_embedding_bag_forward_only", "_ctc_loss", "log_sigmoid_forward")
DEFINITIONS: dict[str, Callable[[str, Arguments, Sequence[Any]], Due]] = {
    **dict.fromkeys(_BATCH_NORMS, _batch_norm),
    **dict.fromkeys(("cudnn_batch_norm_backward", "miopen_batch_norm_backward"), _batch_norm_backward),
    **dict.fromkeys((f"{name}_backward" for name in FUSED_ATTENTIONS), _attention_backward),
    **dict.fromkeys((f"upsample_{kind}_backward" for kind in _UPSAMPLINGS), _upsample_backward),
    **dict.fromkeys(_WITH_SCRATCH, _first_result),
    "grid_sampler_2d_backward": _grid_sample_backward,
    "native_dropout": _dropout,
}
