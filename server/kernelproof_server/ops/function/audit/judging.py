"""From a call and its results to a report: as named ops where they fit, and otherwise as a function of one step."""

import functools
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelproof._criteria import Criteria
from kernelproof._errors import InvalidArgument
from kernelproof._report import Report

from ....backend import Checkpoint
from ....verdict import SEVERITIES
from ..graph import Spec, Step, as_call, leaf, leaves, mapped, specs_of
from ..lowering import recorded
from ..named import named_call
from ..tracing import trace
from ..verification import describe_call, verify_steps
from .calls import Call
from .definitions import DEFINITIONS
from .refusals import NO_FORMULA
from .restating import restated

Definition = Callable[..., Any]
_Pairs = list[tuple[Step, torch.Tensor]]  # Each has the step that says what is due, and the call's own result.
_BY_GRAVITY = (*SEVERITIES[:-1], "pass")


def judge(
    call: Call,
    returned: Any,
    written: Sequence[torch.Tensor],
    definition: Definition | None,
    criteria: Criteria,
    checkpoint: Checkpoint,
    verify_op: Callable[..., Report],
) -> Report:
    """Gives the gravest report, where the call's results are judged apart. `call` has the inputs as they were."""
    results = tree_leaves(returned) if call.op._schema.returns else []
    results += [tensor for tensor in written if not any(tensor is result for result in results)]
    problem = describe_call(call.name, call.tensors)
    if definition is not None:
        pairs = _defined(call, results, definition)
    elif call.name in DEFINITIONS:
        pairs = _traced(functools.partial(DEFINITIONS[call.name], call.name), call.arguments, results)
    else:
        call, results, remark = restated(call, results)
        pairs = _one_step(call, results)
        problem += remark
    pairs = [_as_real(*pair) for pair in pairs]
    groups = [pairs]
    if named_call([step for step, _ in pairs]) is None:
        is_named = [named_call([step]) is not None for step, _ in pairs]
        groups = [[pair] for pair, named in zip(pairs, is_named, strict=True) if named]
        groups.append([pair for pair, named in zip(pairs, is_named, strict=True) if not named])
    verify = functools.partial(verify_op, **vars(criteria))
    reports = [
        verify_steps(
            problem,
            [step for step, _ in group],
            [result for _, result in group],
            criteria,
            None,
            checkpoint,
            verify,
            time.perf_counter(),
        )
        for group in groups
        if group
    ]
    if not reports:
        raise InvalidArgument("it gave no result that we can check")
    return criteria.recorded_in(min(reports, key=_gravity))


def _gravity(report: Report) -> tuple[int, float]:
    return _BY_GRAVITY.index(report.verdict), -report.stats.max_bound_ratio if report.stats and report else 0


def _as_real(step: Step, result: torch.Tensor) -> tuple[Step, torch.Tensor]:
    if not result.is_complex():
        return step, result
    parts = torch.view_as_real(result.detach().resolve_conj())
    return Step(torch.ops.aten.view_as_real.default, {"self": step}, specs_of(parts), step.origin), parts


def _one_step(call: Call, results: list[Any]) -> _Pairs:
    op = _without_writes(call.op) if call.written_names else call.op
    arguments = {formal.name: call.arguments[formal.name] for formal in op._schema.arguments}
    is_one = len(op._schema.returns) == 1 and str(op._schema.returns[0].type) == "Tensor"
    specs = specs_of(results)
    due = specs[0] and _first_due(op, arguments, specs[0])
    # What is written in place or to `out` has that tensor's dtype, but may have been computed in a narrower one.
    is_cast_up = bool(call.written_names and is_one and due and not _holds(due.dtype, results[0].dtype))
    if is_cast_up or not call.written_names:
        specs = (due, *specs[1:])
    step = Step(op, mapped(arguments, torch.Tensor, leaf), specs, call.name.strip("_"))
    if is_cast_up:
        step = recorded(lambda values: values.to(results[0].dtype), step, step)
    if is_one:  # A kernel that should work in place may have returned another tensor.
        return [(step, result) for result in results]
    if len(op._schema.returns) > 1 and any("List" in str(one.type) for one in op._schema.returns):
        raise InvalidArgument(NO_FORMULA)
    return [
        (Step(operator.getitem, {"0": step, "1": position}, (specs[position],), step.origin), result)
        for position, result in enumerate(results)
        if isinstance(result, torch.Tensor)
    ]


def _first_due(op: Any, arguments: dict[str, Any], given: Spec) -> Spec:
    """The shape and dtype that PyTorch's own rule gives the first result. Those of later ones differ by device."""
    on_meta = mapped(arguments, torch.Tensor, lambda tensor: tensor.detach().to("meta"))
    args, kwargs = as_call(op, on_meta | {"device": "meta"} if "device" in on_meta else on_meta)
    try:
        due = specs_of(op(*args, **kwargs))[0]
    except Exception:  # The op has no such rule, or its shape depends on the data.
        return given
    floats = {one.dtype for one in leaves(arguments.values(), torch.Tensor) if one.is_floating_point()}
    if due is not None and len(floats) > 1 and given.dtype in floats:
        due = due._replace(dtype=given.dtype)  # Among mixed dtypes, PyTorch's rule and its kernels can differ.
    return given if due is None or due[:2] == given[:2] else due


def _holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    return bool(wide == narrow or (wide.itemsize > narrow.itemsize and wide.is_floating_point))


@functools.cache
def _without_writes(op: Any) -> Any:
    """The operator that returns what this one writes in place, or to `out`."""
    base, wanted = (
        op._opname.removesuffix("_"),
        [(one.name, one.type) for one in op._schema.arguments if not one.is_out],
    )
    for name in (base, f"{base}_functional"):
        packet = getattr(torch.ops.aten, name, None)
        for overload in packet.overloads() if packet is not None else ():
            schema = getattr(packet, overload)._schema
            if not schema.is_mutable and [(one.name, one.type) for one in schema.arguments] == wanted:
                return getattr(packet, overload)
    raise InvalidArgument("we know no form of it that leaves its inputs alone")


def _defined(call: Call, results: list[Any], definition: Definition) -> _Pairs:
    """A definition may write where its op does, or return those values."""

    def due(arguments: dict[str, Any], _: object) -> list[Any]:
        given = Call(call.op, arguments)
        args, kwargs = as_call(call.op, arguments)
        returned = definition(*args, **kwargs)
        values = [] if returned is None else tree_leaves(returned)
        if len(values) < len(results):
            values += [tensor for tensor in given.written if not any(tensor is value for value in values)]
        if len(values) != len(results):
            raise InvalidArgument(f"its definition gives {len(values)} result(s), and the op {len(results)}")
        return values

    return _traced(due, call.arguments, results)


def _traced(function: Callable[..., Sequence[Any]], arguments: dict[str, Any], results: list[Any]) -> _Pairs:
    """The function gives a value for each of the first results, or None to leave one out."""
    positions: list[int] = []

    def kept(arguments: dict[str, Any], given: list[Any]) -> list[torch.Tensor]:
        pairs = zip(function(arguments, given), results, strict=False)
        values = {at: due for at, (due, result) in enumerate(pairs) if torch.is_tensor(due) and torch.is_tensor(result)}
        positions[:] = values
        return list(values.values())

    steps = trace(kept, tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, results)))
    return [(step, results[position]) for step, position in zip(steps, positions, strict=True)]
