"""Sorts primitive steps by the way in which they round."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .graph import Arguments, Step, leaves

# These give back some of their values unchanged but for the sign, so a rounding before them is one after them too.
_MOVES = frozenset(
    {
        *("given", "getitem", "reshape", "clone", "cat", "gather", "index", "index_select", "embedding", "flip"),
        *("repeat", "constant_pad_nd", "slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter"),
        *("scatter", "where", "neg", "abs", "relu", "clamp", "hardtanh", "maximum", "minimum", "fmax", "fmin"),
        *("amax", "amin", "max", "min", "cummax", "cummin", "topk", "sort", "kthvalue", "median", "masked_select"),
        *("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d"),
        *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "masked_scatter"),
    }
)
_WHOLE_NUMBERS = frozenset({"floor", "ceil", "round", "trunc", "sign"})
CASTS = frozenset({"_to_copy", "convert_element_type", "copy", "full", "full_like", "scalar_tensor"})
PRODUCTS = frozenset({"mm", "bmm", "convolution", "convolution_backward"})
SUMS = frozenset({"sum", "cumsum"})
# A GPU takes these in an order that varies, unless it is told not to.
ATOMIC = frozenset({"index_put", "scatter", "scatter_add", "scatter_reduce", "cumsum"})
# A kernel may pick any of several equal values in these.
CHOICES = frozenset({"topk", "sort", "argmax", "argmin", "max", "min", "kthvalue", "median"})
ONE_ROUNDING = frozenset({"mul", "div", "reciprocal", "sqrt"})
# The domain of these ends at 1 or -1, where data often lies, so their argument is not moved.
EDGED = frozenset({"log1p", "acos", "asin", "acosh", "atanh", "erfinv"})
# A kernel may have a fast form of these, whose error does not shrink with the result.
TANH_LIKE = frozenset({"tanh", "sigmoid"})
APPROXIMABLE = TANH_LIKE | {"log", "log2", "log10", "log1p", "expm1", "sin", "cos", "tan", "erf", "sinh"}


def is_move(step: Step) -> bool:
    if step.name == "index_put":
        return not step.arguments["accumulate"]
    moves = step.name in _MOVES or getattr(step.op, "is_view", False)
    return moves and "reduce" not in step.arguments


def is_exact(step: Step) -> bool:
    return is_move(step) or not step.is_float or (step.name in _WHOLE_NUMBERS and not step.arguments.get("decimals"))


def whole_number_steps(steps: Sequence[Step]) -> set[Step]:
    """Finds the steps that give whole numbers, as in `floor(x) + 1`. They are exact, and often become indices."""
    whole: set[Step] = set()
    for step in steps:
        numbers = all(value.is_integer() for value in leaves(step.arguments.values(), float))
        keeps_them = step.name in ("add", "sub", "mul") or step.name in CASTS or (step.inputs and is_move(step))
        makes_them = not step.is_float or (is_exact(step) and not is_move(step))
        if makes_them or (keeps_them and numbers and whole.issuperset(step.inputs)):
            whole.add(step)
    return whole


def is_pointwise(step: Step) -> bool:
    return torch.Tag.pointwise in getattr(step.op, "tags", ()) or step.name in CASTS or step.name == "_lazy_clone"


def axes_of(dim: Any, rank: int) -> tuple[int, ...]:
    """The axes that a `dim` argument stands for. With none, a reduction takes them all."""
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    return tuple(axis % rank for axis in listed) if rank else ()


def term_count(step: Step, arguments: Arguments, position: int = 0) -> int:
    """How many terms go into one element of the result at that position. `arguments` holds tensors."""
    tensors = list(leaves(arguments.values(), torch.Tensor))
    if step.name in ("mm", "bmm"):
        return int(tensors[0].shape[-1])
    if step.name == "convolution":
        return int(arguments["weight"].numel() // max(step.spec.shape[1], 1))
    if step.name == "convolution_backward":
        gradient, x, weight = tensors[:3]
        return int(gradient.numel() // max(gradient.shape[1], 1) if position else weight.numel() // max(x.shape[1], 1))
    if "kernel_size" in arguments:
        window = arguments["kernel_size"]
        rank = next((int(letter) for letter in step.name if letter.isdigit()), 1)  # The name says it, as in avg_pool2d.
        return int(math.prod(window * rank if len(window) == 1 else window))
    if not tensors:
        return 1
    # Any other step is taken to reduce its input to its smallest result, or to run along its longest axis.
    smallest = min(spec.size for spec in step.specs if spec)
    largest = max(tensor.numel() for tensor in tensors)
    return int(max(largest // max(smallest, 1), *tensors[0].shape, 1))


def work(step: Step) -> int:
    """A measure of the time that a step takes, in elements read or written."""
    multiplications = 0
    if step.name in ("mm", "bmm"):
        multiplications = step.size * (step.first.spec.shape[-1] or 1)
    elif step.name in PRODUCTS:
        multiplications = step.size * step.arguments["weight"].size // max(step.arguments["weight"].spec.shape[0], 1)
    # A tuned product does about this many multiplications in the time that a plain step takes for one element.
    return step.size + multiplications // 32
