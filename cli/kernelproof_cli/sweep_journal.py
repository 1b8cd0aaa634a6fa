"""A sweep's progress on disk, from which --resume goes on."""

import contextlib
import json
import threading
from pathlib import Path
from typing import Any

from kernelproof import InvalidArgument
from kernelproof._sweep.case import Case
from kernelproof._sweep.search import Journal
from kernelproof._sweep.trial import Trial

from .case_folders import claim_folder

PROGRESS = "progress.jsonl"


class FileJournal(Journal):
    """Its first line holds the settings, and each other a case that passed or was skipped.

    A case that failed is run again, since its report and its files are needed.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], resume: bool) -> None:
        self._path, self._lock = folder / PROGRESS, threading.Lock()
        self._done: dict[str, dict[str, Any]] = {}
        self._settings = settings
        if not self._path.exists():
            claim_folder(folder)
        elif resume:
            self._load(json.loads(json.dumps(settings)))
        else:
            raise InvalidArgument(f"--output: {folder} holds an unfinished sweep; add --resume, or name another folder")

    def recall(self, case: Case) -> Trial | None:
        if (entry := self._done.get(_key(case))) is None:
            return None
        return Trial(case, error=None if entry.get("skipped") is None else NotImplementedError(entry["skipped"]))

    def record(self, trial: Trial) -> None:
        """The file is started only now, so that a command that is refused leaves its folder empty."""
        with self._lock, self._path.open("a") as file:
            if not file.tell():
                file.write(json.dumps(self._settings))
            if not trial.symptom:
                entry = {"case": _key(trial.case), "skipped": str(trial.error) if trial.skipped else None}
                file.write("\n" + json.dumps(entry))  # The break comes first, to end any line that was cut short.

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)

    def _load(self, settings: dict[str, Any]) -> None:
        entries = []
        for line in self._path.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # The last line may have been cut short.
                entries.append(json.loads(line))
        recorded, *cases = [entry for entry in entries if isinstance(entry, dict)] or [{}]
        if changed := [name for name in settings if recorded.get(name) != settings[name]]:
            raise InvalidArgument(
                f"--resume: expected the {changed[0]} that {self._path} records, {recorded.get(changed[0])!r}; "
                f"got {settings[changed[0]]!r}"
            )
        self._done = {str(entry.get("case")): entry for entry in cases}


def _key(case: Case) -> str:
    return f"{case.signature}, {case.pattern} data of seed {case.seed}"
