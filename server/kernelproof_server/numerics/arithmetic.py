"""Describes the arithmetic that a kernel is assumed to use. The cheaper kinds are off unless found or allowed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from kernelproof._dtypes import BOOL, FLOATS, Array, limits_of
from kernelproof._signature import Signature

from ..arrays.tiling import Index, Where, widen
from .formats import FLOAT16, FLOAT32, FLOAT64, Format, format_of
from .interval import Interval
from .paths import ALL_PATHS, Path

# A replay yields some elements' sums from their terms: in the kernel's main order, then in a border's or a tail's.
Replay = Callable[[Index, Array], Iterator[Array]]
SAME_REPLAY = 1 / 64  # of its error: how far from a replay the kernel that it stands for can be


class ErrorModel(Protocol):
    """Works out what an algorithm's roundings can do to chosen sums, from their own operands."""

    def replay(self, index: Index) -> Array: ...

    def likely_error(self, index: Index) -> Array: ...

    def possible_error(self, index: Index) -> Array: ...

    def at_its_noisiest(self) -> "ErrorModel": ...


class TransformError(Protocol):
    """Gives the error that an algorithm such as Winograd's may add to some sums, from their totals."""

    @property
    def uneven(self) -> bool:
        """Returns whether the errors differ widely from place to place, since few terms even them out."""

    def __call__(self, where: Where, total: Array) -> Array: ...


@dataclass(frozen=True)
class Arithmetic:
    compute: Format
    storage: Format  # a result may be rounded to it between named steps
    output: Format
    tf32: bool = False
    limits: tuple[float, float] | None = None  # A quantised output saturates at these.
    truncation: bool = False
    stochastic_rounding: bool = False
    saturation: bool = False
    ulps: float = 0.0  # The output may be this far from the reference, whatever its own bound is.
    fast_math: bool = False
    narrow_steps: bool = False
    overflowing_steps: bool = False  # narrow steps may also overflow, which no `allow` accepts
    flushed_subnormals: bool = False
    half_accumulate: float = 0.0  # error allowed, as a share of a sum's own magnitude
    transform: TransformError | None = None
    replay: Replay | None = None
    error_model: ErrorModel | None = None
    operands: Callable[[Array], Array] | None = None  # a rounding that the inputs go through first
    bias_too: bool = True  # a sum's bias goes through it as well
    path: Path = ALL_PATHS  # An expression sets this while it is evaluated.

    @property
    def noisy(self) -> bool:
        """Returns whether the bound on a sum follows the kernel's own noise, which hides any finer rounding."""
        return bool(self.half_accumulate or self.transform)

    @property
    def rounding_ulps(self) -> float:
        """Returns how many ulps one rounding to a stored type may lose."""
        return 1.0 if self.truncation or self.stochastic_rounding else 0.5

    def load(self, values: Array) -> Array:
        return widen(values) if self.operands is None else self.operands(widen(values))

    def between_steps(self, interval: Interval, storage: Format) -> Interval:
        """Widens the interval of a result that a further step will read, perhaps after a trip through memory."""
        if self.compute.bits < 53:
            interval = self.rounded(interval, self.compute)
        if storage != self.compute:
            interval = self.rounded(interval, storage)
        return self.flushed(self.path.rounded(interval, self._cheaply_stored(interval, storage)))

    def rounded(self, interval: Interval, format: Format) -> Interval:
        return self.path.rounded(interval, interval.or_after(format.round))

    def flushed(self, interval: Interval) -> Interval:
        return self.path.rounded(interval, interval.or_flushed(self.compute))

    def as_output(self, interval: Interval) -> Interval:
        """Widens the interval of a final result. Its rounding to nearest is counted when it is compared."""
        narrows = self.limits or self.output.bits < self.storage.bits
        if narrows and self.storage.bits < self.compute.bits:  # cast down from the type that is due
            interval = interval.or_after(self.storage.round)
        interval = self._cheaply_stored(self.saturated(interval), self.output)
        return self._with_stated_ulps(interval) if self.ulps else interval

    def saturated(self, interval: Interval) -> Interval:
        """Brings a result within a quantised output's range. A float8 may also overflow, to NaN or an infinity."""
        if self.limits is None:
            return interval
        least, most = self.limits
        value, low, high = (np.clip(part, least, most) for part in interval[:3])
        if self.output.is_integer:  # An integer has no NaN, and processors differ in what they store for one.
            nan = interval.may_be_nan
            ends = np.where(nan, least, low), np.where(nan, most, high)
            return Interval(np.where(np.isnan(value), 0, value), *ends, forks=interval.forks)
        beyond = most * (1 + self.output.step)  # This is the least that is sure to round to an overflow.
        under, over = (np.isinf(self.output.round(end)) for end in (interval.low, interval.high))
        low = np.where(under & (interval.low < 0), -beyond, low)
        high = np.where(over & (interval.high > 0), beyond, high)
        return Interval(value, low, high, interval.nan, forks=interval.forks).or_nan(under | over)

    def _with_stated_ulps(self, interval: Interval) -> Interval:
        """Widens to the furthest output values within reach, so that the output's own rounding admits no more."""
        output, value = self.output, interval.value
        reach = output.ulp(value, self.ulps)
        low = np.maximum(output.ceil(value - reach), -output.largest)
        high = np.minimum(output.floor(value + reach), output.largest)
        return interval._replace(low=np.minimum(interval.low, low), high=np.maximum(interval.high, high))

    def _cheaply_stored(self, interval: Interval, format: Format) -> Interval:
        if self.truncation:
            interval = interval.or_after(format.truncate)
        if self.stochastic_rounding:
            interval = interval.or_after(format.floor).or_after(format.ceil)
        if self.saturation:
            interval = interval.or_after(format.saturate)
        return interval.or_flushed(FLOAT16) if self.flushed_subnormals else interval


def default_arithmetic(signature: Signature[Any], output: Format, tf32: bool = False) -> Arithmetic:
    if signature.is_exact:
        return Arithmetic(FLOAT64, FLOAT64, output)
    due = signature.outputs[0].dtype
    compute, promised = format_of(signature.compute_dtype), format_of(due)
    limits = limits_of(due) if signature.quantized and due not in FLOATS else None
    if due == BOOL or limits:  # The steps before a comparison or a quantisation are kept in the data's type.
        promised = format_of(signature.data_dtype)
    storage = compute if promised.holds(compute) else promised
    return Arithmetic(compute, storage, output, tf32 and format_of(signature.data_dtype) == FLOAT32, limits)
