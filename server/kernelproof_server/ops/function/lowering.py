"""Splits compound steps, such as a norm or a loss, into the primitive ones in which a kernel rounds."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

from .graph import Arguments, Spec, Step, as_call, given, in_order, mapped, named, rewritten, specs_of

aten = torch.ops.aten
Decompositions = dict[Any, Callable[..., Any]]

_RESHAPES = frozenset({"view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "clone", "lift_fresh_copy"})
_ALSO_SPLIT = (
    *(aten._softmax, aten._log_softmax, aten.gelu, aten.elu, aten.linalg_vector_norm, aten.native_layer_norm),
    *(aten.native_group_norm, aten._native_batch_norm_legit_functional, aten._native_batch_norm_legit_no_training),
    *(aten._native_batch_norm_legit, aten.addmv, aten.dist, aten.grid_sampler_2d, aten.std, aten.std_mean),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d, aten.upsample_bicubic2d),
)


class _Forms(NamedTuple):
    """Chooses among formulas that are equal but for their rounding."""

    one_pass_variance: bool
    softmax_from_lse: bool


def lowered(outputs: Sequence[Step], one_pass_variance: bool = False) -> list[Step]:
    forms = _Forms(one_pass_variance, any(step.name == "_softmax_backward_data" for step in in_order(outputs)))

    def lower(old: Step, new: Step) -> Step:
        if old.name == "_softmax_backward_data" and (operands := _product_behind(old.first)):
            left, right = (lowered_steps[operand] for operand in operands)
            new = _split(_attention_gradient, {**new.arguments, "left": left, "right": right}, new, forms)
        elif new.op is operator.getitem and new.first.op is _several:
            new = new.first.arguments[str(new.arguments["1"])]
        elif hasattr(new.op, "_schema") and all(None not in spec.shape for spec in _specs_around(new)):
            new = _split(new.op, new.arguments, new, forms)
        lowered_steps[old] = new
        return new

    lowered_steps: dict[Step, Step] = {}
    return rewritten(outputs, lower)


def recorded(function: Callable[..., torch.Tensor], origin: Step, *steps: Step) -> Step:
    """The steps of a function of those steps' results. They stand in the place of `origin`."""
    return _split(function, named(function, steps, {}), origin, None)


def _several(*results: Any) -> tuple[Any, ...]:
    """The op of a step that stands for the results of a step that was split."""
    return results


def _specs_around(step: Step) -> list[Spec]:
    """A number that is read from a tensor has no known value, and counts as an unknown length."""
    unknown = Spec((None,), torch.int64)
    read = [one.specs[0] or unknown for one in step.inputs]
    return [*filter(None, step.specs), *read]


def _split(op: Any, arguments: Arguments, origin: Step, forms: _Forms | None) -> Step:
    """Repeats of one step are split once, as a pattern whose leaves are then filled in."""
    steps: list[Step] = []

    def slot(step: Step) -> _Slot:
        steps.append(step)
        return _Slot(len(steps) - 1, step.spec)

    slots = mapped(arguments, Step, slot)
    # The text tells 1 from 1.0 and from True, which are equal as keys.
    pattern = _pattern(op, tuple(slots.items()), repr(slots), forms)
    if pattern is None:
        return origin

    def fill(_: Step, new: Step) -> Step:
        return steps[new.first] if new.op is given else replace(new, origin=origin.origin)

    return rewritten([pattern], fill)[0]


@dataclass(frozen=True)
class _Slot:
    position: int
    spec: Spec


@functools.lru_cache(4096)
def _pattern(op: Any, arguments: tuple[tuple[str, Any], ...], _: str, forms: _Forms | None) -> Step | None:
    """None if the step cannot be split. It is then evaluated whole."""
    recorder = _Recorder({} if forms is None else _decompositions(forms))
    values = mapped(dict(arguments), _Slot, recorder.stand_in)
    args, kwargs = as_call(op, values) if hasattr(op, "_schema") else (list(values.values()), {})
    try:
        with torch.no_grad(), torch._C._DisableAutocast(), recorder:
            result = op(*args, **kwargs)
        steps = mapped({"result": result}, torch.Tensor, recorder.step_of)["result"]
    except (RuntimeError, AssertionError, TypeError, KeyError):
        return None
    return steps if isinstance(steps, Step) else Step(_several, named(_several, steps, {}), specs_of(result))


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Records steps on tensors of the meta device, which have a shape and a dtype but no data."""

    def __init__(self, decompositions: Decompositions) -> None:
        super().__init__()
        self._decompositions = decompositions
        self._steps: dict[torch.Tensor, Step] = {}

    def stand_in(self, slot: _Slot) -> torch.Tensor:
        tensor = torch.empty(slot.spec.shape, dtype=slot.spec.dtype, device="meta")
        self._steps[tensor] = Step(given, {"position": slot.position}, (slot.spec,))
        return tensor

    def step_of(self, tensor: torch.Tensor) -> Step:
        return self._steps[tensor]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:
            result = self._decompositions.get(op, op.decompose)(*args, **kwargs)
        if result is not NotImplemented:
            return result
        if op._schema.is_mutable:
            raise NotImplementedError(f"{op} works in place")
        arguments = mapped(named(op, args, kwargs), torch.Tensor, self.step_of)
        result = op(*args, **(kwargs | {"device": "meta"} if "device" in arguments else kwargs))
        step = Step(op, arguments, specs_of(result))
        if step.name in _RESHAPES and "dtype" not in arguments:
            step = Step(aten.reshape.default, {"self": step.first, "shape": step.spec.shape}, step.specs)
        if isinstance(result, torch.Tensor):
            self._steps[result] = step
        for position, part in enumerate(result if isinstance(result, tuple | list) else ()):
            self._steps[part] = Step(operator.getitem, {"0": step, "1": position}, specs_of(part))
        return result


@functools.cache
def _decompositions(forms: _Forms) -> Decompositions:
    variance = functools.partial(_variance_and_mean, one_pass=forms.one_pass_variance)
    ours: Decompositions = {
        aten.addmm.default: _biased_product,
        aten.baddbmm.default: _biased_product,
        aten.convolution.default: _biased_convolution,
        aten.div.Tensor_mode: _truncated_quotient,
        aten.mean.default: _mean,
        aten.mean.dim: _mean,
        aten.var_mean.correction: variance,
        aten.var.correction: lambda *args, **kwargs: variance(*args, **kwargs)[0],
    }
    if forms.softmax_from_lse:
        ours[aten._softmax.default] = _softmax_from_lse
    return {**core_aten_decompositions(), **get_decompositions(_ALSO_SPLIT), **ours}


def _biased_product(bias: Any, left: Any, right: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    """The product is a step of its own, since a kernel may round it before it adds the bias."""
    product = left @ right if alpha == 1 else left @ right * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _biased_convolution(x: Any, weight: Any, bias: Any, *parameters: Any) -> Any:
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *parameters) + bias.view(-1, *[1] * (x.ndim - 2))


def _truncated_quotient(left: Any, right: Any, *, rounding_mode: str | None) -> Any:
    """The quotient is rounded before it is cut."""
    if rounding_mode != "trunc" or not torch.result_type(left, right).is_floating_point:
        return NotImplemented
    return (left / right).trunc()


def _mean(x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    total = _widened(x, dtype).sum(dim, keepdim)
    return (total / (x.numel() // max(total.numel(), 1))).to(dtype or x.dtype)


def _variance_and_mean(
    x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False, one_pass: bool
) -> Any:
    if x.is_complex():
        return NotImplemented
    wide = _widened(x)
    mean = _mean(wide, dim, True)
    count = x.numel() // max(mean.numel(), 1)
    if one_pass:
        squares = ((wide * wide).sum(dim, True) - mean * mean * count).clamp_min(0)
    else:
        deviations = wide - mean
        squares = (deviations * deviations).sum(dim, True)
    variance = squares / max(count - (1 if correction is None else correction), 0)
    return tuple((part if keepdim else part.sum(dim)).to(x.dtype) for part in (variance, mean))


def _widened(x: Any, dtype: Any = None) -> Any:
    return x.to(torch.promote_types(dtype or x.dtype, torch.float32))


def _product_behind(step: Step) -> tuple[Step, Step] | None:
    """The operands of the batched product that this step only reshapes or casts."""
    shape = step.spec.shape
    while step.name in _RESHAPES or step.name in ("_to_copy", "detach"):
        step = step.first
    same_rows = step.name == "bmm" and step.spec.shape == (math.prod(shape[:-2]), *shape[-2:])
    return (step.first, step.arguments["mat2"]) if same_rows else None


def _softmax_from_lse(x: Any, dim: int, half_to_float: bool) -> Any:
    """A backward kernel computes the weights again, from the log of their sum, which the forward one has rounded."""
    wide = _widened(x)
    largest = wide.amax(dim, True)
    weights = (wide - (largest + (wide - largest).exp().sum(dim, True).log())).exp()
    return weights if half_to_float else weights.to(x.dtype)


def _attention_gradient(gradient: Any, weights: Any, dim: int, dtype: Any, left: Any, right: Any) -> Any:
    """Fused attention takes each row's sum of gradient times weight from its own output, which it has rounded."""
    if dim % weights.ndim != weights.ndim - 1:
        return aten._softmax_backward_data(gradient, weights, dim, dtype)
    output = weights.reshape(len(left), *weights.shape[-2:]).to(right.dtype) @ right.mT
    totals = (_widened(left) * _widened(as_operand(output))).sum(-1).view(*weights.shape[:-1], 1)
    return (_widened(weights) * (_widened(gradient) - totals)).to(dtype)


def as_operand(values: Any) -> Any:
    """Marks values that may be rounded as a product's operands are. No function's own trace holds this operator."""
    return aten._lazy_clone(values)
