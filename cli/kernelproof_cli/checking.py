"""Runs problems on one device and judges the answers, once or as a burn-in."""

import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof import Client, DeadlineExceeded, Error, InvalidArgument, Report, Unauthenticated, Unavailable
from kernelproof._call import Execution, NodeOutputs
from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array
from kernelproof._errors import outcome_of
from kernelproof._problem import Problem
from kernelproof._report import Device
from kernelproof._results import Result, Run

from .fills import reseeded
from .output import remark

_SECONDS_BETWEEN_PROBES = 1


class _OtherDevice(Unavailable):
    pass


@dataclass(frozen=True)
class Plan:
    problems: Sequence[Problem]
    of_reference: Sequence[Problem]  # on a GPU, its reference is first compared with the CPU's on these
    seed: int
    criteria: Criteria
    duration: float | None  # seconds of burn-in
    stop: threading.Event = field(default_factory=threading.Event)


def check_device(client: Client, run: Run, plan: Plan, advance: Callable[[], None]) -> None:
    """Adds the results to `run`. The first round is always whole, however short the duration."""
    deadline = time.monotonic() + (plan.duration or 0)
    on_gpu = run.device is not None and run.device.kind == "cuda"
    while True:
        seed = plan.seed + run.rounds - 1
        cases = [(_validate_reference, problem) for problem in plan.of_reference if on_gpu and run.rounds == 1]
        cases += [(_judge, problem) for problem in plan.problems]
        for position, (judge, problem) in enumerate(cases):
            if plan.stop.is_set() or (run.rounds > 1 and time.monotonic() >= deadline):
                return
            name = problem.name if plan.duration is None else f"{problem.name} (seed {seed})"
            name = name if judge is _judge else f"gpu reference/{name}"
            started = time.perf_counter()
            try:
                result = judge(client, run.device, reseeded(problem, seed), plan)
            except (Unavailable, Unauthenticated, DeadlineExceeded) as error:  # each later case would wait as long
                if plan.duration is None or not _may_mend(error, client, run):
                    left = len(cases) - position - 1
                    run.add(error_result(name, error, f"; the {left} case(s) after it did not run" if left else ""))
                    return
                run.add(error_result(name, error))
                remark(f"{run.title}: {error}; waiting for it to come back")
                if not _wait_for_node(client, plan, deadline):
                    run.add(error_result("the rest", Unavailable("the node did not come back before the end")))
                    return
                continue
            except Error as error:
                result = error_result(name, error)
            run.add(dataclasses.replace(result, name=name, seconds=time.perf_counter() - started))
            if judge is _judge:
                advance()
        if time.monotonic() >= deadline:
            return
        run.rounds += 1


def error_result(name: str, error: Error, consequence: str = "") -> Result:
    return Result(name, "error", reason=f"{error}{consequence}", error_exit_code=outcome_of(error).exit_code)


def _may_mend(error: Error, client: Client, run: Run) -> bool:
    """Time does not mend a refused token, a load balancer, or a node that is up and has yet to run any case."""
    if isinstance(error, Unauthenticated | _OtherDevice):
        return False
    return bool(run.counts["pass"] or run.failures) or not _answers(client)


def _wait_for_node(client: Client, plan: Plan, deadline: float) -> bool:
    while not plan.stop.wait(_SECONDS_BETWEEN_PROBES):
        if _answers(client):
            return True
        if time.monotonic() >= deadline:
            break
    return False


def _answers(client: Client) -> bool:
    try:
        client.info()
    except Error:
        return False
    return True


def _validate_reference(client: Client, device: Device | None, problem: Problem, plan: Plan) -> Result:
    try:
        report = client.check(problem.op, *problem.inputs, out_dtype=problem.out_dtype, reference="both")
    except InvalidArgument as error:
        if not str(error).startswith("reference:"):
            raise
        return Result(problem.name, "skipped", reason="this node's release has no GPU reference")
    _confirm(device, report.device)
    # A disagreement is an error. The verdict on the node's kernel belongs to the case that this one repeats.
    return Result(problem.name, "pass", report or None, kernel="GPU reference")


def _judge(client: Client, device: Device | None, problem: Problem, plan: Plan) -> Result:
    options: dict[str, Any] = vars(plan.criteria) | {"out_dtype": problem.out_dtype}

    def execute() -> Execution:
        execution = client._execute(problem.op, *problem.inputs, out_dtype=problem.out_dtype)
        _confirm(device, execution.device)
        return execution

    def verify(outputs: tuple[Array, ...]) -> Report:
        return client.verify(problem.op, *problem.inputs, actual=NodeOutputs(outputs), **options)

    if plan.duration is None and problem.is_known_answer is None:
        report = client.check(problem.op, *problem.inputs, **options)
        _confirm(device, report.device)
        return Result(problem.name, report.verdict, report, kernel=report.kernel)
    first, reason = execute(), ""
    report = verify(first.outputs)
    if problem.is_known_answer is not None and not problem.is_known_answer(first.outputs):
        reason = "the output is not the known answer"
    if plan.duration is not None:
        second = execute()
        if difference := _difference(problem.signature.output_names, first.outputs, second.outputs):
            reason, report = difference, verify(second.outputs) if report else report
    report = dataclasses.replace(report, device=first.device, kernel=first.kernel)
    return Result(problem.name, "fail" if report and reason else report.verdict, report, reason, first.kernel)


def _confirm(expected: Device | None, answered: Device) -> None:
    # A GPU is known by its UUID, since a node's new container has another host name.
    if answered != expected and not (expected and answered.uuid and answered.uuid == expected.uuid):
        raise _OtherDevice(
            f"another device answered: {answered.name} {answered.uuid} of {answered.host}; "
            "give each node's own address, not that of a load balancer"
        )


def _difference(names: Sequence[str], first: tuple[Array, ...], second: tuple[Array, ...]) -> str:
    for name, one, other in zip(names, first, second, strict=False):
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            return f"the answer differs between repeats, in the shape or dtype of its {name}"
        bits, other_bits = (np.ascontiguousarray(array).view(f"u{array.dtype.itemsize}") for array in (one, other))
        if (places := np.flatnonzero(bits != other_bits)).size:
            place = places[0]
            index = [int(position) for position in np.unravel_index(place, one.shape)]
            flipped = int(bits.flat[place] ^ other_bits.flat[place])
            return (
                f"the answer differs between repeats in {places.size:,} of {one.size:,} {name}, first at {index}: "
                f"{one.flat[place]!s}, then {other.flat[place]!s} ({flipped.bit_count()} bit(s), mask {flipped:#x})"
            )
    return ""
