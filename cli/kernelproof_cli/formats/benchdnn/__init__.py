"""The words of oneDNN's benchdnn: descriptors, and the options that come before them."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelproof import InvalidArgument
from kernelproof._arguments import refuse
from kernelproof._problem import Problem

from ..lines import Skipped
from . import descriptors, drivers

START = re.compile(rf"{descriptors.START.pattern}|--[a-z]|-v[0-9]")
# Several drivers share each form of descriptor. The first is meant unless something names another.
_WITH_OUTPUT_CHANNELS = ("conv", "deconv", "ip")
_WITHOUT_OUTPUT_CHANNELS = ("pool", "bnorm", "gnorm", "lrn", "resampling")
_OF_SHAPES = (
    *("matmul", "binary", "brgemm", "concat", "eltwise", "lnorm", "prelu", "reduction", "reorder", "shuffle"),
    *("softmax", "sum", "zeropad", "sdpa"),
)
_DRIVERS = (*_WITH_OUTPUT_CHANNELS, *_WITHOUT_OUTPUT_CHANNELS, *_OF_SHAPES, "rnn", "graph")
# Lists multiply, and so do batch files that name one another. More problems than this would take gigabytes to hold.
_MOST_PROBLEMS = 500_000
_BATCH = "--batch="
_SAME_SETTING = {"dt": "cfg", "cfg": "dt"}
_NAMED_FILE = re.compile(r"(?:test|harness|perf)_([a-z]+)")
# These control how benchdnn runs or reports a problem, and leave the problem as it is.
_IGNORED = (
    *("allow-enum-tags-only", "allow-unimpl", "attr-deterministic", "attr-same-pd-check", "attr-scratchpad"),
    *("canonical", "check-ref-impl", "cold-cache", "cpu-isa-hints", "ctx-exe", "ctx-init", "engine"),
    *("execution-mode", "fast-ref", "fast-ref-gpu", "fix-times-per-prb", "global-impl", "global-skip-impl", "impl"),
    *("max-ms-per-prb", "mem-check", "memory-kind", "mode", "mode-modifier", "num-streams", "perf-template"),
    *("repeats-per-prb", "runtime-dims-masks", "skip-impl", "start", "stream-kind", "summary", "verbose"),
)


class Batch(NamedTuple):
    """Asks for a file to be read at this point, by the same Reader."""

    file: str


class Reader:
    """As in benchdnn, an option holds for every later descriptor until --reset, even past the end of a batch file."""

    def __init__(self, options: Sequence[str] = ()) -> None:
        self._driver: str | None = None
        self._options: dict[str, str] = {}
        self.inferred: set[str] = set()  # These drivers were told from the name of a file or of a problem.
        self.unmatched = 0
        self._count = 0
        for word in options:
            self._set(word)

    def read(self, place: str, words: Sequence[str], files: Sequence[Path] = ()) -> Iterator[Problem | Skipped | Batch]:
        """`files` are those being read, from the outermost on."""
        for word in words:
            if is_option(word):
                self._set(word)
            elif word.startswith(_BATCH):
                self._add(1)
                yield Batch(word.removeprefix(_BATCH))
            else:
                yield from self._descriptor(place + word, word, files)

    def _set(self, word: str) -> None:
        option, _, value = word.removeprefix("--").partition("=")
        option = option.replace("_", "-")
        if option in _DRIVERS:
            self._driver = option
        elif option == "reset":
            self._options.clear()
        elif option not in _IGNORED and not re.fullmatch("-v[0-9]+", word):
            if not word.startswith("--") or "=" not in word:
                raise refuse("benchdnn", "an option like --dt=f16", word)
            self._options.pop(_SAME_SETTING.get(option, option), None)
            self._options[option] = value

    def _descriptor(self, name: str, text: str, files: Sequence[Path]) -> Iterator[Problem | Skipped]:
        options = {option: value for option, value in self._options.items() if value}
        if not _matches(options.pop("match", ""), text):
            self.unmatched += 1
            return
        driver = self._driver or self._infer_driver(text, files)
        if driver not in drivers.OPTIONS:
            yield Skipped(name, f"--{driver} is not supported")
            return
        if driver != "pool":  # For the others it only chooses how to compute.
            options.pop("alg", None)
        lists = [value.split(",") for value in options.values()]
        self._add(math.prod(map(len, lists)))
        for values in itertools.product(*lists):
            settings = {option: value for option, value in zip(options, values, strict=True) if value}
            label = " ".join([name, *(f"--{option}={value}" for option, value in settings.items())])
            yield from drivers.problems(label, driver, text, settings)

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > _MOST_PROBLEMS:
            raise InvalidArgument(f"expected at most {_MOST_PROBLEMS:,} problems; narrow them with --match=REGEX")

    def _infer_driver(self, text: str, files: Sequence[Path]) -> str:
        """A file does not say which driver it is for, but benchdnn keeps it in a folder named after that driver."""
        candidates: tuple[str, ...] = _OF_SHAPES
        if not text[:1].isdigit():
            is_pool = "oc" not in descriptors.entries_of(text) and not self._options.keys() & {"stag", "wtag", "dtag"}
            candidates = _WITHOUT_OUTPUT_CHANNELS if is_pool else _WITH_OUTPUT_CHANNELS
        names = [file.absolute().parent.name for file in files]
        names += [found[1] for file in files if (found := _NAMED_FILE.match(file.name))]
        names += ["deconv"] * ("deconv" in text.lower())
        driver = next((name for name in names if name in candidates), candidates[0])
        if driver != candidates[0]:
            self.inferred.add(driver)
        return driver


def is_option(word: str) -> bool:
    """Whether a word only sets something for the problems after it."""
    return word.startswith("-") and not word.startswith(_BATCH)


def continues_word(line: str, following: str, in_shell: bool) -> bool:
    """Whether a backslash after `line` joins two parts of one word.

    In a batch file benchdnn always joins them. Here a whole option or descriptor stays whole, as it does in a shell.
    """
    last = line.split()[-1]
    if not descriptors.START.match(following):
        return not following.startswith("--")
    return last.startswith("--strides=") or not (in_shell or last.startswith("-") or last.endswith('"'))


def _matches(pattern: str, descriptor: str) -> bool:
    try:
        return bool(re.search(pattern, descriptor))
    except (re.error, OverflowError, RecursionError):
        raise refuse("--match", "a regular expression", pattern) from None
