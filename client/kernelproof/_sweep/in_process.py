"""Runs a Python kernel in the caller's process, where it has the caller's state and debugger."""

import functools
import pickle
from collections.abc import Callable

from .._criteria import Criteria
from .calling import Caller, padded
from .case import Case
from .convention import Convention
from .misbehaviour import Died, LostDevice
from .result import snippet_text
from .runner import Arrays, Outcome, Runner
from .snippet import Snippets
from .witness import Witness, pickled
from .workers import start_workers


class InProcess(Runner):
    """Once this process has lost its GPU, the calls go to a new one, if the kernel can be imported there."""

    kernel: Callable[..., object]

    def __init__(self, kernel: Callable[..., object], convention: Convention, criteria: Criteria) -> None:
        self.kernel, self._convention, self._caller = kernel, convention, Caller(kernel, convention)
        self._snippets, self._witness = Snippets.of(kernel, convention, criteria), Witness()
        self._successor: Runner | None = None

    def call(self, case: Case, inputs: Arrays) -> Outcome:
        if self._successor:
            return self._successor.call(case, inputs)
        absent = len(padded(self.kernel, self._convention, case.op, inputs)) - len(inputs)
        details = functools.partial(_how_to_reproduce, self._snippets, case, absent)
        outcome = self._witness.watch(str(case.signature), details, lambda: self._caller.call(case, inputs))
        if isinstance(outcome.error, LostDevice):
            self._witness.dismiss()
            self._successor = self.fresh()
            self.usable = self._successor is not None
        return outcome

    def fresh(self) -> Runner | None:
        """A function is pickled by its name, so a lambda or a local one cannot go, and a script's is not found."""
        kernel = pickled(self.kernel)
        return start_workers(self.kernel, functools.partial(pickle.loads, kernel), self._convention) if kernel else None

    def close(self) -> None:
        self._witness.dismiss()
        if self._successor:
            self._successor.close()


def _how_to_reproduce(snippets: Snippets, case: Case, absent: int) -> str:
    return snippet_text(snippets.write(case, (*case.inputs(), *[None] * absent), Died()), longest=None)
