"""Cuts a graph along axes that its steps do not mix, so that each part fits in memory."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from .graph import Spec, Step, given, in_order, leaf, leaves, mapped
from .operators import axes_of, is_pointwise

_ALONG_DIM = frozenset(
    {"sum", "cumsum", "cumprod", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "topk", "sort"}
    | {"slice", "select", "cat", "split_with_sizes"}
)
# Halving an axis is not worth repeating the steps that need all of it, unless the cost falls to this share.
_WORTHWHILE = 0.8


class Cut(NamedTuple):
    axis: int
    start: int
    length: int


class Part(NamedTuple):
    """The steps for a box of one output."""

    step: Step
    box: tuple[slice, ...]

    @classmethod
    def whole(cls, step: Step) -> "Part":
        return cls(step, tuple(slice(0, length) for length in step.spec.shape))

    def cut(self, cut: Cut) -> "Part":
        start = self.box[cut.axis].start + cut.start
        box = (*self.box[: cut.axis], slice(start, start + cut.length), *self.box[cut.axis + 1 :])
        return Part(sliced(self.step, cut), box)


def parts(part: Part, most_held: int) -> Iterator[Part]:
    """Halves a part until it holds no more elements at once than that, or no axis helps."""
    halves = halved(part, held) if held([part.step]) > most_held else None
    if halves is None:
        yield part
    for half in halves or ():
        yield from parts(half, most_held)


def halved(part: Part, cost: Callable[[Sequence[Step]], int]) -> tuple[Part, Part] | None:
    """Cuts along the axis that lowers the cost most."""
    shape = part.step.spec.shape
    if any(spec and None in spec.shape for step in in_order([part.step]) for spec in step.specs):
        return None
    firsts = {axis: part.cut(Cut(axis, 0, length // 2)) for axis, length in enumerate(shape) if length > 1}
    costs = {axis: cost([first.step]) for axis, first in firsts.items()}
    if not costs or min(costs.values()) > _WORTHWHILE * cost([part.step]):
        return None
    axis = min(costs, key=costs.__getitem__)
    return firsts[axis], part.cut(Cut(axis, shape[axis] // 2, shape[axis] - shape[axis] // 2))


def held(outputs: Sequence[Step]) -> int:
    """The most elements that an evaluation holds at once."""
    steps = in_order(outputs)
    last_reader = {read: step for step in steps for read in step.inputs}
    now = most = sum(step.size for step in steps if step.op is given)
    for step in steps:
        if step.op is not given:
            now += step.size
            most = max(most, now)
            now -= sum(read.size for read in step.inputs if last_reader[read] is step and read.op is not given)
    return most


def sliced(output: Step, cut: Cut) -> Step:
    """The steps for a slice of an output. A step that mixes the axis is computed whole, and its result is sliced."""
    steps = in_order([output])
    wanted: dict[Step, dict[Cut, dict[str, Cut] | None]] = {step: {} for step in steps}
    wanted[output][cut] = None
    for step in reversed(steps):
        for own in wanted[step]:
            cuts = wanted[step][own] = _argument_cuts(step, own)
            for name, theirs in (cuts or {}).items():
                for read in leaves([step.arguments[name]], Step):
                    wanted[read][theirs] = None
    done: dict[tuple[Step, Cut], Step] = {}
    for step in steps:
        for own, cuts in wanted[step].items():
            done[step, own] = _cut_result(step, own) if cuts is None else _cut_arguments(step, own, cuts, done)
    return done[output, cut]


def _cut_result(step: Step, cut: Cut) -> Step:
    if step.op is given:
        return leaf(step.first.narrow(*cut))
    arguments = {"self": step, "dim": cut.axis, "start": cut.start, "end": cut.start + cut.length, "step": 1}
    return Step(torch.ops.aten.slice.Tensor, arguments, _cut_specs(step, cut), step.origin)


def _cut_arguments(step: Step, cut: Cut, cuts: dict[str, Cut], done: dict[tuple[Step, Cut], Step]) -> Step:
    arguments, specs = dict(step.arguments), _cut_specs(step, cut)
    for name, theirs in cuts.items():
        reads = {read: done[read, theirs] for read in leaves([arguments[name]], Step)}
        arguments |= mapped({name: arguments[name]}, Step, reads.get)
    if step.name in ("reshape", "expand", "full"):
        arguments["shape" if "shape" in arguments else "size"] = specs[0].shape
    return replace(step, arguments=arguments, specs=specs)


def _cut_specs(step: Step, cut: Cut) -> tuple[Spec, ...]:
    shapes = [(spec.shape, spec.dtype) for spec in step.specs if spec]
    return tuple(Spec((*shape[: cut.axis], cut.length, *shape[cut.axis + 1 :]), dtype) for shape, dtype in shapes)


def _argument_cuts(step: Step, cut: Cut) -> dict[str, Cut] | None:
    """The slice that a step needs of each argument that it does not need whole. None if it mixes the axis."""
    if step.name == "reshape":
        theirs = _before_reshape(step, cut)
        return theirs and {"self": theirs}
    if step.op is operator.getitem:
        return None if _argument_cuts(step.first, cut) is None else {"0": cut}
    axes = _argument_axes(step, cut.axis)
    return None if axes is None else {name: cut._replace(axis=axis) for name, axis in axes.items()}


def _before_reshape(step: Step, cut: Cut) -> Cut | None:
    """An axis of the input serves if as many elements lie before it, and the slice covers whole positions of it."""
    before, after = step.first.spec.shape, step.spec.shape
    inner = math.prod(after[cut.axis + 1 :])
    for axis, length in enumerate(before):
        if length > 1 and math.prod(before[:axis]) == math.prod(after[: cut.axis]):
            stride = math.prod(before[axis + 1 :])
            whole = stride and not (cut.start * inner % stride or cut.length * inner % stride)
            return Cut(axis, cut.start * inner // stride, cut.length * inner // stride) if whole else None
    return None


def _argument_axes(step: Step, axis: int) -> dict[str, int] | None:
    if step.op is given or not all(step.specs):
        return None
    rank, first = len(step.spec.shape), next(iter(step.arguments), "")
    if is_pointwise(step) or step.name == "expand":
        shapes = {name: value.spec.shape for name, value in step.arguments.items() if isinstance(value, Step)}
        aligned = {name: axis - rank + len(shape) for name, shape in shapes.items()}
        return {name: own for name, own in aligned.items() if own >= 0 and shapes[name][own] > 1}
    if step.name == "permute":
        return {first: step.arguments["dims"][axis] % rank}
    if step.name in ("mm", "bmm"):
        return dict.fromkeys({rank - 1: ["mat2"], rank - 2: ["self"]}.get(axis, ["self", "mat2"]), axis)
    if step.name == "convolution":
        return {first: 0} if axis == 0 else None
    if windowed := re.fullmatch(r".*(?:pool|upsample_\w+)([123])d(?:_with_indices)?", step.name):
        return {first: axis} if axis < rank - int(windowed[1]) else None
    if step.name == "constant_pad_nd":
        return {first: axis} if axis < rank - len(step.arguments["pad"]) // 2 else None
    if step.name in _ALONG_DIM and step.arguments.get("dim") is not None:
        ranks = {len(read.spec.shape) for read in step.inputs}
        mixed = axes_of(step.arguments["dim"], max(ranks))
        kept = [own for own in range(max(ranks)) if own not in mixed or max(ranks) == rank]
        return {first: kept[axis]} if len(ranks) == 1 and kept[axis] not in mixed else None
    return None
