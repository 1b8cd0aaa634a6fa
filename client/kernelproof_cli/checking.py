"""Runs problems on one device and judges the answers, once or as a burn-in."""

import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernelproof import Client, DeadlineExceeded, Error, Report, Unauthenticated, Unavailable
from kernelproof._dtypes import Array
from kernelproof._errors import outcome_of
from kernelproof._problem import Problem
from kernelproof._report import Device
from kernelproof._transport import Execution

from .fills import reseeded
from .results import Result, Run
from .suite.composable_kernel import matches_known_answer

_INTERRUPTED = 130  # what a shell reports after Ctrl-C


@dataclass(frozen=True)
class Plan:
    problems: Sequence[Problem]
    seed: int
    allow: Sequence[str]
    duration: float | None  # seconds of burn-in
    stop: threading.Event = field(default_factory=threading.Event)


def check_device(client: Client, run: Run, plan: Plan, advance: Callable[[], None]) -> None:
    """Adds the results to `run`. The first round is always whole, however short the duration."""
    deadline = time.monotonic() + (plan.duration or 0)
    while True:
        seed = plan.seed + run.rounds - 1
        for position, problem in enumerate(plan.problems):
            if plan.stop.is_set():
                run.add(Result("the rest", "error", reason="interrupted", error_exit_code=_INTERRUPTED))
                return
            if run.rounds > 1 and time.monotonic() >= deadline:
                return
            name = problem.name if plan.duration is None else f"{problem.name} (seed {seed})"
            started = time.perf_counter()
            try:
                result = _judge(client, run.device, reseeded(problem, seed), plan)
            except (Unavailable, Unauthenticated, DeadlineExceeded) as error:  # each later case would wait as long
                left = len(plan.problems) - position - 1
                run.add(error_result(name, error, f"; the {left} case(s) after it did not run" if left else ""))
                return
            except Error as error:
                result = error_result(name, error)
            run.add(dataclasses.replace(result, name=name, seconds=time.perf_counter() - started))
            advance()
        if time.monotonic() >= deadline:
            return
        run.rounds += 1


def error_result(name: str, error: Error, consequence: str = "") -> Result:
    return Result(name, "error", reason=f"{error}{consequence}", error_exit_code=outcome_of(error).exit_code)


def _judge(client: Client, device: Device | None, problem: Problem, plan: Plan) -> Result:
    def execute() -> Execution:
        execution = client._execute(problem.op, *problem.inputs, out_dtype=problem.out_dtype)
        _confirm(device, execution.device)
        return execution

    def verify(outputs: tuple[Array, ...]) -> Report:
        return client.verify(problem.op, *problem.inputs, actual=outputs, allow=plan.allow, out_dtype=problem.out_dtype)

    if plan.duration is None and problem.known_outputs is None:
        report = client.check(problem.op, *problem.inputs, allow=plan.allow, out_dtype=problem.out_dtype)
        _confirm(device, report.device)
        return Result(problem.name, report.verdict, report, kernel=report.kernel)
    first, reason = execute(), ""
    report = verify(first.outputs)
    if problem.known_outputs is not None and not matches_known_answer(problem, first.outputs):
        reason = "the output is not the known answer"
    if plan.duration is not None:
        second = execute()
        if difference := _difference(first.outputs, second.outputs):
            reason, report = difference, verify(second.outputs) if report else report
    report = dataclasses.replace(report, device=first.device, kernel=first.kernel)
    return Result(problem.name, "fail" if report and reason else report.verdict, report, reason, first.kernel)


def _confirm(expected: Device | None, answered: Device) -> None:
    if answered != expected:
        raise Unavailable(
            f"another device answered: {answered.name} {answered.uuid} of {answered.host}; "
            "give each node's own address, not that of a load balancer"
        )


def _difference(first: tuple[Array, ...], second: tuple[Array, ...]) -> str:
    for name, one, other in zip(("values", "indices"), first, second, strict=False):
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
