"""Runs problems on one device and judges the answers, once or as a burn-in."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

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
_LOST = (Unavailable, Unauthenticated, DeadlineExceeded)  # After one of these, each later case would wait as long.


class _OtherDevice(Unavailable):
    pass


@dataclass(frozen=True)
class Plan:
    problems: Sequence[Problem]
    of_reference: Sequence[Problem]  # on a GPU, its reference is first compared with the CPU's on these
    seed: int
    criteria: Criteria
    duration: float | None  # seconds of burn-in
    small: bool = False  # The problems are known to fit on a device many at a time.
    stop: threading.Event = field(default_factory=threading.Event)


class _Case(NamedTuple):
    name: str
    judge: Callable[[], Result]
    counts: bool  # The progress bar counts it.


def check_device(client: Client, run: Run, plan: Plan, advance: Callable[[], None], at_once: int = 1) -> None:
    """Adds the results to `run`. The first round is always whole, however short the duration.

    A new GPU spends most of a check compiling, so small cases run `at_once` at a time. Their results stay in order.
    """
    deadline = time.monotonic() + (plan.duration or 0)
    overlapped = _on_gpu(run) and plan.small and plan.duration is None
    while True:
        cases = _cases(client, run, plan)
        with _started([case.judge for case in cases], at_once if overlapped else 1) as results:
            for position, (case, result_of) in enumerate(zip(cases, results, strict=True)):
                if plan.stop.is_set() or (run.rounds > 1 and time.monotonic() >= deadline):
                    return
                try:
                    run.add(result_of())
                except _LOST as error:
                    if plan.duration is None or not _may_mend(error, client, run):
                        left = len(cases) - position - 1
                        consequence = f"; the {left} case(s) after it did not run" if left else ""
                        run.add(error_result(case.name, error, consequence))
                        return
                    run.add(error_result(case.name, error))
                    remark(f"{run.title}: {error}; waiting for it to come back")
                    if not _wait_for_node(client, plan, deadline):
                        run.add(error_result("the rest", Unavailable("the node did not come back before the end")))
                        return
                    continue
                if case.counts:
                    advance()
        if time.monotonic() >= deadline:
            return
        run.rounds += 1


def _on_gpu(run: Run) -> bool:
    return run.device is not None and run.device.kind == "cuda"


def _cases(client: Client, run: Run, plan: Plan) -> list[_Case]:
    """Those of the round that the run has come to."""
    seed = plan.seed + run.rounds - 1

    def case(judge: Callable[..., Result], prefix: str, problem: Problem) -> _Case:
        name = prefix + (problem.name if plan.duration is None else f"{problem.name} (seed {seed})")
        timed = partial(_timed, name, lambda: judge(client, run.device, reseeded(problem, seed), plan))
        return _Case(name, timed, counts=judge is _judge)

    of_reference = plan.of_reference if _on_gpu(run) and run.rounds == 1 else []
    cases = [case(_validate_reference, "gpu reference/", problem) for problem in of_reference]
    return cases + [case(_judge, "", problem) for problem in plan.problems]


def _timed(name: str, judge: Callable[[], Result]) -> Result:
    started = time.perf_counter()
    try:
        result = judge()
    except _LOST:
        raise
    except Error as error:
        result = error_result(name, error)
    return dataclasses.replace(result, name=name, seconds=time.perf_counter() - started)


@contextlib.contextmanager
def _started(works: list[Callable[[], Result]], at_once: int) -> Iterator[list[Callable[[], Result]]]:
    """Gives a function for each work's result. If they run one at a time, none starts before it is asked for."""
    if at_once == 1:
        yield works
        return
    pool = ThreadPoolExecutor(at_once, "kernelproof-check")
    try:
        yield [pool.submit(work).result for work in works]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
