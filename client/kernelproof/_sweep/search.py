"""Runs cases until enough have run, and keeps what became of each."""

import dataclasses
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .._progress import progress_bar
from .case import Case
from .cases import generate, generate_large
from .misbehaviour import Fatal, Hung
from .space import Space
from .trial import Bench, Cause, Trial

_MOST_HANGS = 3
_MOST_CRASHES = 10
# Skipped cases are drawn again until there are this many, or ten for each case that was asked for.
_MOST_SKIPS = 2000
_MOST_SKIPS_WITH_NONE_RUN = 200
_LARGE_CASES = 3
_MOST_LARGE_SKIPS = 10


class Journal:
    """Remembers trials from one run to the next. This one forgets them all."""

    def recall(self, case: Case) -> Trial | None:
        return None

    def record(self, trial: Trial) -> None:
        pass


class Search:
    """It adds to `trials` as it goes, so that an interrupt loses none."""

    def __init__(self, bench: Bench, space: Space, seed: int, jobs: int, journal: Journal) -> None:
        self._bench, self._space, self._seed, self._jobs, self._journal = bench, space, seed, jobs, journal
        self.trials: list[Trial] = []
        self.counts: Counter[str] = Counter()
        self.smallest: dict[Cause, Trial] = {}  # Only these keep their files.

    def run(self, cases: int) -> str:
        """Returns why fewer ran than were asked for, or nothing."""
        with progress_bar(f"Sweeping {self._space.op_type.__name__}", cases) as advance:
            for trial in self._attempts(generate(self._space, self._seed), lambda: cases - self.counts["ran"]):
                self._add(trial)
                advance(not trial.skipped)
                if reason := self._reason_to_stop(cases):
                    return reason
        if self.counts["ran"] < cases:
            return f"`where` let only {len(self.trials)} of {cases} through"
        return self._run_large() if self._space.large else ""

    def _run_large(self) -> str:
        """They run one at a time, for the sake of memory, and the first that fails is the last."""
        for case in itertools.islice(generate_large(self._space, self._seed), _LARGE_CASES + _MOST_LARGE_SKIPS):
            try:
                self._add(trial := self._attempt(case))
            except MemoryError:
                return "a large case did not fit in memory"
            if trial.symptom or self.counts["large"] == _LARGE_CASES:
                break
        return "" if self.counts["large"] else "no large case ran, since none fits the keywords and the kernel"

    def _attempts(self, cases: Iterator[Case], wanted: Callable[[], int]) -> Iterator[Trial]:
        """The trials come in the cases' order, and no more start than are wanted, so `jobs` changes no result."""
        if self._jobs == 1:
            while wanted() and (case := next(cases, None)):
                yield self._attempt(case)
            return
        pool, pending = ThreadPoolExecutor(self._jobs), deque[Future[Trial]]()
        try:
            while True:
                room = min(4 * self._jobs, wanted()) - len(pending)
                pending.extend(pool.submit(self._attempt, case) for case in itertools.islice(cases, room))
                if not pending:
                    return
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, case: Case) -> Trial:
        if trial := self._journal.recall(case):
            return trial
        self._journal.record(trial := self._bench.attempt(case))
        return trial

    def _add(self, trial: Trial) -> None:
        self.trials.append(dataclasses.replace(trial, report=trial.report if trial.symptom else None, files=None))
        self.counts.update(
            ran=int(not trial.skipped),
            skipped=int(trial.skipped),
            failed=int(bool(trial.symptom)),
            large=int(trial.case.is_large and not trial.skipped),
            hangs=int(isinstance(trial.error, Hung)),
            crashes=int(isinstance(trial.error, Fatal)),
        )
        if trial.symptom and trial.case.size < self.smallest.setdefault(trial.cause, trial).case.size:
            self.smallest[trial.cause] = trial

    def _reason_to_stop(self, cases: int) -> str:
        counts = self.counts
        if not self._bench.runner.usable:
            return "stopped, since the GPU is lost and the kernel cannot be imported in a new process"
        if counts["ran"] == cases:
            return ""
        if counts["hangs"] == _MOST_HANGS:
            return f"stopped after {_MOST_HANGS} timeouts"
        if counts["crashes"] == _MOST_CRASHES:
            return f"stopped after {_MOST_CRASHES} crashes"
        if not counts["ran"] and counts["skipped"] >= max(cases, _MOST_SKIPS_WITH_NONE_RUN):
            return "nothing ran, since the kernel skipped every case"
        if counts["skipped"] >= max(10 * cases, _MOST_SKIPS):
            return "stopped after too many skips, so narrow the sweep to what the kernel supports"
        return ""
