"""Calls the kernel on one case and judges all that it did: its answer, its inputs afterwards, and its second answer."""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arguments import choice
from .._call import as_device
from .._client import Client
from .._criteria import Criteria
from .._dtypes import BFLOAT16, FLOATS, Array
from .._errors import InvalidArgument, Unavailable
from .._ops import Op
from .._report import Report
from .._signature import input_names
from .._tensors import as_array, outputs_in
from .cases import Case
from .space import takes

_GROSS = 100  # error over bound

_Answer = tuple[Array | None, ...]


class Misbehaviour(Exception):
    """The kernel did something wrong other than raise. Failures of one subclass count as one bug."""


class ChangedInput(Misbehaviour):
    pass


class TwoAnswers(Misbehaviour):
    pass


class NoAnswer(Misbehaviour):
    pass


class Hung(Misbehaviour):
    """Each one costs a whole timeout, so a sweep puts up with only a few."""


class Abort(Exception):
    """Raised by a kernel's adapter to end the sweep with this exception's cause."""


@dataclass(frozen=True, eq=False)
class Trial:
    case: Case
    report: Report | None = None
    error: BaseException | None = None
    seconds: float = 0.0

    @property
    def skipped(self) -> bool:
        return isinstance(self.error, NotImplementedError)

    @property
    def symptom(self) -> str | None:
        """None unless it failed."""
        if self.error is not None:
            return None if self.skipped else type(self.error).__name__
        return self.report.verdict if self.report is not None and not self.report else None

    def resembles(self, original: "Trial") -> bool:
        """Whether this counts as the same failure. A gross error must not shrink into a matter of rounding."""
        return self.symptom == original.symptom and (self._is_gross or not original._is_gross)

    @property
    def _is_gross(self) -> bool:
        if self.error is not None or self.report is None or self.report.stats is None:
            return True
        return not 1 < self.report.stats.max_bound_ratio < _GROSS


@dataclass(frozen=True)
class Bench:
    kernel: Callable[..., object]
    convert: Callable[[Array], object]
    client: Client
    criteria: Criteria
    deterministic: bool

    def attempt(self, case: Case) -> Trial:
        op, inputs, started = case.signature.op, case.inputs(), time.perf_counter()
        first, error = self._call(op, inputs)
        report = None if first is None else self.client.verify(op, *inputs, actual=first, **vars(self.criteria))
        if first is not None and error is None and self.deterministic:
            second, error = self._call(op, inputs)
            if isinstance(error, NotImplementedError) or (second is not None and not _same_answer(first, second)):
                error = TwoAnswers("the kernel is not deterministic: it gave two different answers to one input")
        return Trial(case, report, error, time.perf_counter() - started)

    def arguments(self, op: Op, inputs: tuple[Array | None, ...]) -> tuple[Array | None, ...]:
        """The inputs, with None for each absent one that the kernel insists on an argument for."""
        absent = sum(name in op._optional_inputs for name in op._inputs[len(inputs) :])
        needed = next((count for count in range(absent + 1) if takes(self.kernel, 1 + len(inputs) + count)), 0)
        return (*inputs, *[None] * needed)

    def _call(self, op: Op, inputs: tuple[Array | None, ...]) -> tuple[_Answer | None, BaseException | None]:
        copies = [None if array is None else self.convert(array.copy()) for array in self.arguments(op, inputs)]
        try:
            with np.errstate(all="ignore"):
                returned = self.kernel(op, *copies)
        except Abort as abort:
            raise abort.__cause__ or abort from None
        except NotImplementedError as error:
            return None, NotImplementedError(str(error))  # A traceback would keep each skipped case's inputs alive.
        except (Exception, SystemExit) as error:
            return None, error
        try:
            # Copied, since the kernel may use one buffer for every call.
            answer = tuple(None if part is None else as_array("actual", part).copy() for part in outputs_in(returned))
            afterwards = [None if tensor is None else as_array("input", tensor) for tensor in copies]
        except InvalidArgument as error:
            return None, NoAnswer(str(error).removeprefix("actual: "))
        for name, before, after in zip(input_names(op, len(inputs)), inputs, afterwards, strict=False):
            if not _same_bits(before, after):
                return answer, ChangedInput(f"the kernel changed its input {name}")
        return answer, None


def converter(tensors: str, device: object) -> Callable[[Array], object]:
    """From a NumPy array to the kind of tensor that the kernel takes."""
    place = None if device is None else as_device(device)
    if choice("tensors", tensors, ("numpy", "torch", "cupy")) == "numpy":
        return lambda array: array
    try:
        library: Any = importlib.import_module(tensors)
    except ImportError as error:
        raise InvalidArgument(f"tensors: {tensors} cannot be imported: {error}") from None
    if tensors == "torch" and place in (None, "auto"):
        place = "cuda" if place and library.cuda.is_available() else "cpu"
    if tensors == "cupy" and place == "cpu":
        raise InvalidArgument("device: expected cuda or cuda:N for CuPy tensors, got 'cpu'")

    def convert(array: Array) -> object:
        if tensors == "cupy":
            with library.cuda.Device(int(place[5:]) if place and ":" in place else None):
                return library.asarray(array)
        if array.dtype == BFLOAT16:
            return library.from_numpy(array.view(np.int16)).view(library.bfloat16).to(place)
        return library.from_numpy(array).to(place)

    try:
        convert(np.zeros(1))
    except (RuntimeError, AssertionError) as error:
        raise Unavailable(f"device: {tensors} cannot use {place or 'a GPU'}: {error}") from None
    return convert


def _same_bits(one: Array | None, other: Array | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.shape, one.dtype) == (other.shape, other.dtype) and one.tobytes() == other.tobytes()


def _same_answer(first: _Answer, second: _Answer) -> bool:
    """Bit for bit, but that one NaN is as good as another."""

    def plain(output: Array | None) -> Array | None:
        if output is None or output.dtype not in FLOATS:
            return output
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(output), np.array(np.nan, output.dtype), output)

    return len(first) == len(second) and all(map(_same_bits, map(plain, first), map(plain, second)))
