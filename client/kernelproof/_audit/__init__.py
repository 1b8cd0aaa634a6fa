"""Judges each call that a PyTorch model makes, on that call's own inputs."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from .._arguments import integer, refuse
from .._client import LOCAL, Client
from .._criteria import Criteria
from .._function import require_torch
from .._progress import progress_bar
from .._results.provenance import Provenance
from .result import AuditResult

Definitions = Mapping[Any, Callable[..., Any]]


class Audit(AuditResult):
    """It judges while its `with` block runs, and then holds the result. A further block adds to that."""

    def __init__(self, criteria: Criteria, definitions: Definitions, repeats: int | None) -> None:
        from kernelproof_server.ops.function.audit import Auditor

        super().__init__(Provenance.now(criteria))
        self._auditor = Auditor(self, criteria, definitions, repeats, Client(LOCAL).verify)
        self._running: contextlib.ExitStack | None = None

    def __enter__(self) -> Self:
        if self._running is not None:
            raise RuntimeError("this audit is already running")
        with contextlib.ExitStack() as stack:
            advance = stack.enter_context(progress_bar("Judging calls", None))
            stack.enter_context(self._auditor.running(advance))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._running is not None
        running, self._running = self._running, None
        running.close()


def audit(*, definitions: Definitions | None = None, allow: Iterable[str] | str = (), repeats: int | None = 2) -> Audit:
    """A context that judges every PyTorch call of this thread, forward and backward. The model's results do not change.

    definitions: for each custom op, such as torch.ops.mine.swiglu, a function of the same arguments in plain PyTorch.
    allow: the kinds of cheaper arithmetic that pass, beside those that PyTorch's own switches allow.
    repeats: how many calls are judged that have one module, op and signature. None judges them all.
    """
    require_torch()
    criteria = Criteria(() if allow is None else allow, reference="auto")  # type: ignore[arg-type]
    definitions = {} if definitions is None else definitions
    if not isinstance(definitions, Mapping) or not all(map(callable, definitions.values())):
        raise refuse("definitions", "a dict from ops to functions", definitions)
    return Audit(criteria, definitions, None if repeats is None else integer("repeats", repeats, 1))
