"""One call to a Python kernel: its tensors are placed amid guards, and everything is read back afterwards."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgument
from .._ops import Op
from .._tensors import as_array, outputs_in
from .case import Case
from .convention import Convention
from .function import Function
from .libraries import library_for
from .misbehaviour import ChangedInput, LostDevice, Misbehaviour, NoAnswer, WroteOutside
from .placement import Placement, bits_of, poison_value
from .runner import Arrays, Outcome
from .space import takes

GUARDS = {"before": "the guard before {}", "between": "the gaps in {}", "after": "the guard after {}"}


class Caller:
    def __init__(self, kernel: Callable[..., object], convention: Convention) -> None:
        self._kernel, self._convention, self._library = kernel, convention, library_for(convention)

    def call(self, case: Case, inputs: Arrays) -> Outcome:
        """A lost GPU can show in any step: the kernel, the wait for it, a copy back, or the next copy there."""
        try:
            outcome = self._call(case, inputs)
        except Exception as error:
            if not self._library.is_lost(error):
                raise
            return _lost(error)
        if outcome.error is not None and self._library.is_lost(outcome.error):
            return _lost(outcome.error)
        return outcome

    def _call(self, case: Case, inputs: Arrays) -> Outcome:
        library, placements = self._library, (*case.placements, *case.out_placements)
        values = list(case.named_arrays(inputs).values())
        first_values = [np.ones((), array.dtype) for array in values] if case.reused else values
        buffers = [library.upload(memory) for memory in _memories(case, first_values)]
        tensors = {
            placement.name: library.view(buffer, placement)
            for placement, buffer in zip(placements, buffers, strict=True)
        }
        returned, error = self._run(case, inputs, tensors)
        if case.reused and error is None:
            for buffer, memory in zip(buffers, _memories(case, values), strict=True):
                library.update(buffer, memory)
            returned, error = self._run(case, inputs, tensors)
        if error is not None:
            return Outcome(None, error)
        memories = {placed.name: as_array("input", buffer) for placed, buffer in zip(placements, buffers, strict=True)}
        damage = _overwritten_guard(case, memories) or self._changed_input(case, values, memories)
        try:
            answer = self._answer(case, returned, memories)
        except InvalidArgument as error:
            return Outcome(None, NoAnswer(str(error).removeprefix("actual: ")))
        return Outcome(answer, damage)

    def _run(self, case: Case, inputs: Arrays, tensors: dict[str, Any]) -> tuple[object, BaseException | None]:
        """What the kernel returned, or what it raised."""
        slots = len(padded(self._kernel, self._convention, case.op, inputs))
        arguments = case.signature.operands(tensors.get)[:slots]
        outs = tuple(tensors[placement.name] for placement in case.out_placements)
        leading = () if isinstance(case.op, Function) else (case.op,)
        keywords = {"out": outs[0] if len(outs) == 1 else outs} if outs else {}
        try:
            with np.errstate(all="ignore"):
                returned = self._kernel(*leading, *arguments, **keywords)
            self._library.synchronize()
        except NotImplementedError as error:
            return None, NotImplementedError(str(error))  # A traceback would keep each skipped case's inputs alive.
        except (Exception, SystemExit) as error:
            return None, error
        return returned, None

    def _answer(self, case: Case, returned: object, memories: dict[str, Array]) -> Arrays:
        written = case.out_placements or case.placements[: self._convention.inplace and returned is None]
        if written:
            return tuple(np.asarray(placed.view(memories[placed.name]), order="C") for placed in written)
        parts = [None if part is None else as_array("actual", part) for part in outputs_in(returned)]
        # The kernel may use one buffer for every call, but a large case is called only once.
        return tuple(part if part is None or case.is_large else part.copy() for part in parts)

    def _changed_input(self, case: Case, values: Sequence[Array], memories: dict[str, Array]) -> Misbehaviour | None:
        for placement, before in list(zip(case.placements, values, strict=True))[self._convention.inplace :]:
            if not np.array_equal(bits_of(before), bits_of(placement.view(memories[placement.name]))):
                return ChangedInput(f"the kernel changed its input {placement.name}")
        return None


def padded(kernel: Callable[..., object], convention: Convention, op: Op, inputs: Arrays) -> Arrays:
    """The inputs, with None for each absent one that the kernel insists on an argument for."""
    absent = sum(name in op._optional_inputs for name in op._inputs[len(inputs) :])
    counts = range(absent + 1) if absent else ()
    needed = next((count for count in counts if takes(kernel, 1 + len(inputs) + count, *convention.keywords)), 0)
    return (*inputs, *[None] * needed)


def _memories(case: Case, values: Sequence[Array]) -> list[Array]:
    """A buffer for each input, and then a dirty one for each output."""

    def memory(placement: Placement, inside: Array) -> Array:
        cleared = {region for name, region in case.cleared if name == placement.name}
        inside = np.zeros((), inside.dtype) if "inside" in cleared else inside
        return placement.buffer(inside, case.guard_value(placement), cleared)

    dirt = [poison_value(case.poison, placement.spec.dtype) for placement in case.out_placements]
    return list(map(memory, (*case.placements, *case.out_placements), (*values, *dirt)))


def _overwritten_guard(case: Case, memories: dict[str, Array]) -> Misbehaviour | None:
    for placement in () if case.cleared else (*case.out_placements, *case.placements):
        positions = placement.overwritten(memories[placement.name], case.guard_value(placement))
        if positions.size:
            first = int(positions[0])
            guard = GUARDS[placement.region_of(first)].format(placement.name)
            where = f"{positions.size:,} element(s), from offset {first - placement.start:,} of {placement.name}"
            return WroteOutside(f"the kernel wrote out of bounds, to {guard}: {where}", placement.name, first)
    return None


def _lost(error: BaseException) -> Outcome:
    reason = str(error).strip().partition("\n")[0]
    return Outcome(None, LostDevice(f"the kernel left the GPU unusable for its process: {reason}"))
