"""Runs a graph of primitive steps in a wide dtype, with the noise of each step's roundings or with none."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from kernelproof._errors import InvalidArgument

from ...cancellation import checkpoint
from ...explain.sampled.cheaper import FAST_FUNCTIONS
from ...numerics.formats import FLOAT32, FLOAT64
from ...numerics.noise import LONGEST_RUN
from .graph import Arguments, Step, call, given, in_order, leaf, mapped, rewritten
from .indexing import with_valid_indices
from .operators import (
    APPROXIMABLE,
    ATOMIC,
    CASTS,
    CHOICES,
    EDGED,
    ONE_ROUNDING,
    PRODUCTS,
    SUMS,
    TANH_LIKE,
    axes_of,
    is_exact,
    is_move,
    is_pointwise,
    term_count,
    whole_number_steps,
)
from .settings import without_atomics
from .torch_noise import TorchNoise, format_for

_EQUALS_A_NUMBER = (torch.ops.aten.eq.Scalar, torch.ops.aten.ne.Scalar)


class Program:
    """The steps of some outputs, ready to run many times."""

    def __init__(self, outputs: Sequence[Step], device: torch.device) -> None:
        self._outputs, self._device = _with_indices_computed(outputs, device), device
        self._steps = in_order(self._outputs)
        self._readers: dict[Step, list[Step]] = defaultdict(list)
        for step in self._steps:
            for read in step.inputs:
                self._readers[read].append(step)
        # The comparison allows for an output's own rounding, so the noise leaves it out.
        self._last: set[Step] = set()
        for step in reversed(self._steps):
            if all(reader in self._last and is_move(reader) and reader.is_float for reader in self._readers[step]):
                self._last.add(step)
        self._whole = whole_number_steps(self._steps)
        self._loaded: dict[tuple[Step, torch.dtype], torch.Tensor] = {}

    def run(self, noise: TorchNoise) -> list[torch.Tensor]:
        single, double = (noise.under(replace(noise.roundings, compute=format)) for format in (FLOAT32, FLOAT64))
        self._loaded = {key: tensor for key, tensor in self._loaded.items() if key[1] == noise.dtype}
        values: dict[Step, Any] = {}
        for step in self._steps:
            checkpoint()
            in_double = any(spec and spec.dtype in (torch.float64, torch.complex128) for spec in step.specs)
            values[step] = self._result(step, values, double if in_double else single)
            for read in step.inputs:
                if self._readers[read][-1] is step and read not in self._outputs:
                    del values[read]
        return [values[output] for output in self._outputs]

    def _result(self, step: Step, values: dict[Step, Any], noise: TorchNoise) -> Any:
        if step.op is given:
            return self._input(step, noise)
        try:
            arguments = self._widened(step, mapped(step.arguments, Step, values.get), noise.dtype)
            arguments = with_valid_indices(step.name, arguments, clamp=bool(noise.gain))
            if step.op in _EQUALS_A_NUMBER and step.first.is_float:
                # A float32 0.1 equals the number 0.1 only in float32.
                return call(step.op, arguments | {"self": arguments["self"].to(step.first.spec.dtype)})
            if not noise.gain:
                return _call(step, arguments, noise.dtype)
            if step in self._whole and step.name in ("add", "sub", "mul") and step.is_float:
                result = _call(step, arguments, noise.dtype)
                return result if step in self._last else noise.rounded(result, format_for(step.spec.dtype))
            result = _with_noise(step, _with_rounded_constants(step, arguments, noise), noise)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidArgument(
                f"op: the step {step.origin} cannot be computed in float64 on these inputs: {reason}; "
                "check the inputs, or write that step with plainer operators"
            ) from error
        return result if step in self._last or is_exact(step) else _stored(step, result, noise)

    def _input(self, step: Step, noise: TorchNoise) -> torch.Tensor:
        if (key := (step, noise.dtype)) not in self._loaded:
            tensor = step.first.to(self._device)
            self._loaded[key] = tensor.to(_wide(tensor.dtype, noise.dtype))
        return noise.input(self._loaded[key]) if step.spec.dtype.is_floating_point else self._loaded[key]

    def _widened(self, step: Step, arguments: Arguments, dtype: torch.dtype) -> Arguments:
        if step.op is not torch.ops.aten.view.dtype:
            arguments = mapped(arguments, torch.dtype, lambda own: _wide(own, dtype))
        if "device" in arguments:
            arguments["device"] = self._device
        if arguments.get("dtype", ...) is None and step.specs[0]:
            arguments["dtype"] = _wide(step.spec.dtype, dtype)
        if step.is_float and (is_pointwise(step) and step.name not in CASTS):
            arguments = _with_float_operand(step, arguments, dtype)
        return arguments


def _with_indices_computed(outputs: Sequence[Step], device: torch.device) -> list[Step]:
    """Indices and masks that come from constants alone, as in upsampling, are what the function's own dtypes give."""
    constants: set[Step] = set()

    def compute(old: Step, new: Step) -> Step:
        if old.op is given or not constants.issuperset(old.inputs):
            return new
        constants.add(old)
        if old.is_float or len(old.specs) > 1 or not any(read.is_float for read in old.inputs):
            return new
        values: dict[Step, Any] = {}
        for step in in_order([old]):
            arguments = with_valid_indices(step.name, mapped(step.arguments, Step, values.get), clamp=True)
            values[step] = call(step.op, arguments | {"device": device} if "device" in arguments else arguments)
        return leaf(values[old]) if isinstance(values[old], torch.Tensor) else new

    return rewritten(outputs, compute)


def _wide(own: torch.dtype, dtype: torch.dtype) -> torch.dtype:
    return dtype.to_complex() if own.is_complex else dtype if own.is_floating_point else own


def _with_float_operand(step: Step, arguments: Arguments, dtype: torch.dtype) -> Arguments:
    """PyTorch would compute a float result of integers in float32."""
    if any(read.is_float and read.spec.shape for read in step.inputs if read.specs[0]) or step.name == "where":
        return arguments
    return mapped(arguments, torch.Tensor, lambda tensor: tensor if tensor.is_complex() else tensor.to(dtype))


def _call(step: Step, arguments: Arguments, dtype: torch.dtype) -> Any:
    if step.name.startswith("as_strided") or step.op is torch.ops.aten.view.dtype:
        # These read memory, which must lie as it does when the function runs.
        spec, tensor = step.first.spec, arguments["self"]
        tensor = tensor.to(spec.dtype) if "dtype" in arguments else tensor
        if spec.strides and tensor.stride() != spec.strides:
            tensor = tensor.new_empty_strided(spec.shape, spec.strides).copy_(tensor)
        arguments = arguments | {"self": tensor}
    has_ordered_form = step.name in ATOMIC and arguments.get("reduce") not in ("prod", "multiply")
    with without_atomics() if has_ordered_form else contextlib.nullcontext():
        result = call(step.op, arguments)
    if step.name.startswith(("empty", "new_empty")):
        result.zero_()
    return mapped({"": result}, torch.Tensor, lambda tensor: tensor.to(_wide(tensor.dtype, dtype)))[""]


def _with_rounded_constants(step: Step, arguments: Arguments, noise: TorchNoise) -> Arguments:
    """A kernel may hold a number, such as a scale or a threshold, in the dtype of the tensor that it meets."""
    numbers = {name: value for name, value in arguments.items() if type(value) is float and value % 0.5}
    specs = [one.specs[0] for one in (step, *step.inputs)]
    dtype = next((spec.dtype for spec in specs if spec and spec.dtype.is_floating_point), None)
    if not numbers or dtype is None or step.name in CASTS or not (is_pointwise(step) or is_move(step)):
        return arguments
    format = noise.roundings.steps or format_for(dtype)
    rounded = noise.rounded(torch.tensor(list(numbers.values()), dtype=torch.float64, device="cpu"), format)
    return arguments | dict(zip(numbers, rounded.tolist(), strict=True))


def _with_noise(step: Step, arguments: Arguments, noise: TorchNoise) -> Any:
    name, first = next(iter(arguments.items()), ("", None))

    def on(value: Any) -> Any:
        return _call(step, arguments | {name: value}, noise.dtype)

    if step.name in CHOICES and _is_real(first) and not arguments.get("stable"):
        return _with_ties_broken(step, arguments, on, noise)
    if step.name == "_lazy_clone":
        return noise.operand(first)
    if is_exact(step) or step.name in CASTS or not step.inputs:
        return _call(step, arguments, noise.dtype)
    if step.name in SUMS and _is_real(first):
        return _sum(step, first, noise)
    if step.name in PRODUCTS:
        return _product(step, arguments, noise)
    if not is_pointwise(step) or len(step.specs) > 1:
        return _any_step(step, arguments, noise)
    if step.name in ("add", "sub"):
        return noise.result(_call(step, _perturbed(arguments, noise.perturbed), noise.dtype))
    if step.name in ONE_ROUNDING or not isinstance(first, torch.Tensor):
        return noise.result(_call(step, arguments, noise.dtype))
    floor = noise.roundings.approximation * (step.name in APPROXIMABLE)
    floor = floor if step.name in TANH_LIKE else min(floor, FAST_FUNCTIONS)
    return noise.function((lambda _: on(first)) if step.name in EDGED else on, first, floor)


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _perturbed(arguments: Arguments, perturb: Callable[[torch.Tensor], torch.Tensor]) -> Arguments:
    def floats_only(tensor: torch.Tensor) -> torch.Tensor:
        return perturb(tensor) if tensor.is_floating_point() or tensor.is_complex() else tensor

    return mapped(arguments, torch.Tensor, floats_only)


def _with_ties_broken(step: Step, arguments: Arguments, on: Callable[[Any], Any], noise: TorchNoise) -> Any:
    """Any of several equal values may be chosen, so the indices come from values that were slightly moved."""
    values = arguments["self"]
    if len(step.specs) == 1 and step.is_float:
        return on(values)
    moved = on(noise.shifted(noise.perturbed(values), FLOAT32.smallest_normal))
    return moved if len(step.specs) == 1 else (on(values)[0], moved[1])


def _sum(step: Step, terms: torch.Tensor, noise: TorchNoise) -> torch.Tensor:
    axes = axes_of(step.arguments.get("dim"), terms.ndim)
    if not axes:
        return terms
    if step.name == "sum":
        total = noise.sum(terms, axes)
        return total if step.arguments.get("keepdim") else total.squeeze(axes)
    # A scan that is kept in 16 bits rounds at every term, however it is split.
    running = noise.under(replace(noise.roundings, partial_sums=LONGEST_RUN))
    return running.accumulated(lambda values: values.cumsum(axes[0]), terms, terms.shape[axes[0]])


def _product(step: Step, arguments: Arguments, noise: TorchNoise) -> Any:
    roundings = noise.roundings
    for name, read in step.arguments.items():
        if not isinstance(read, Step):
            continue
        if roundings.steps:  # A factor may have been folded into the operand, which is then rounded again.
            arguments[name] = noise.perturbed(arguments[name])
        if roundings.operands and (roundings.steps or format_for(read.spec.dtype) != roundings.operands):
            arguments[name] = noise.operand(arguments[name])
    if step.name == "convolution_backward":
        return _any_step(step, arguments, noise)
    left, right = list(arguments)[:2]

    def multiply(one: torch.Tensor, other: torch.Tensor) -> Any:
        return _call(step, arguments | {left: one, right: other}, noise.dtype)

    return _transformed(
        step, noise.product(multiply, arguments[left], arguments[right], term_count(step, arguments)), noise
    )


def _transformed(step: Step, result: torch.Tensor, noise: TorchNoise) -> torch.Tensor:
    """A Winograd or FFT convolution spreads each rounding over the positions around it."""
    if not (noise.roundings.transform and step.name.startswith("convolution") and result.ndim > 2):
        return result
    level = result.square().mean(tuple(range(2, result.ndim)), keepdim=True).sqrt().nan_to_num(0, 0, 0)
    return noise.shifted(result, level * noise.roundings.transform)


def _any_step(step: Step, arguments: Arguments, noise: TorchNoise) -> Any:
    """Any other step is taken to be a sum, whose terms are in proportion to its inputs."""
    counts = [term_count(step, arguments, position) for position in range(len(step.specs))]
    result = _call(step, _perturbed(arguments, lambda values: noise.terms(values, max(counts))), noise.dtype)

    def finish(part: Any, count: int) -> Any:
        is_float = isinstance(part, torch.Tensor) and (part.is_floating_point() or part.is_complex())
        return _transformed(step, noise.total(part, count), noise) if is_float else part

    return tuple(map(finish, result, counts)) if isinstance(result, tuple) else finish(result, counts[0])


def _stored(step: Step, result: Any, noise: TorchNoise) -> Any:
    """A result may be rounded to its own dtype. The noise of a computed step takes in float32's rounding already."""
    if isinstance(result, tuple):
        return tuple(
            _stored(replace(step, specs=(spec,)), part, noise) for spec, part in zip(step.specs, result, strict=True)
        )
    if not _is_real(result):
        return result
    format = format_for(step.spec.dtype)
    if step.name in ("_to_copy", "convert_element_type"):
        rounds = not (step.first.is_float and format.holds(format_for(step.first.spec.dtype)))
    else:
        rounds = (
            step.name in CASTS or not step.inputs or (format.bits < FLOAT32.bits and format != noise.roundings.steps)
        )
    return noise.rounded(result, format) if rounds else result
