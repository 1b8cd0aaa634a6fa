"""Models floating-point formats on float64 values. The GPU reference compiles this code too."""

import functools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from kernelproof import _dtypes
from kernelproof._dtypes import Array, DType

# Each item size has the integer type of its bits, its exponent's mask, and its least and largest power of two.
_LAYOUTS = {8: (np.int64, 0x7FF << 52, 5e-324, 2.0**1023), 4: (np.int32, 0xFF << 23, 2.0**-126, 2.0**127)}


@dataclass(frozen=True)
class Format:
    name: str
    bits: int  # of precision, the leading one included
    smallest_normal: float
    largest: float

    @property
    def unit(self) -> float:
        """Returns the unit roundoff. It is doubled for float64, whose reference rounds as well."""
        return 2.0 ** -min(self.bits, 52)

    @property
    def is_integer(self) -> bool:
        return self.smallest_normal > 1

    def holds(self, other: "Format") -> bool:
        return self.bits >= other.bits and self.largest >= other.largest

    @property
    def step(self) -> float:
        """Returns the spacing just above 1."""
        return 2.0 ** (1 - self.bits)

    def binade(self, values: Array, least: float = 0.0) -> Array:
        """Returns the power of two that sets the spacing at each value. It goes on growing past the largest value."""
        integer, exponent, _, most = _LAYOUTS[values.dtype.itemsize]
        power: Array = (values.view(integer) & exponent).view(values.dtype)
        np.clip(power, max(self.smallest_normal, least), most, out=power)
        return power

    def ulp(self, values: Array, share: float = 1.0) -> Array:
        """Returns that share of the spacing at each value. It is never 0: for float32 values, it is at least 2^-126."""
        step = self.step * share
        power = self.binade(values, _LAYOUTS[values.dtype.itemsize][2] / step)
        power *= step
        return power

    def round(self, values: Array) -> Array:
        """Rounds to nearest, with ties to even."""
        if self.bits == 53:
            return values
        if self.bits == 24:
            return values.astype(np.float32).astype(np.float64)
        step = self.ulp(values)
        rounded = np.rint(values / step) * step
        beyond = np.abs(rounded) > self.largest
        return np.where(beyond, rounded * np.inf, rounded) if beyond.any() else rounded

    def truncate(self, values: Array) -> Array:
        """Rounds toward zero, which never overflows."""
        step = self.ulp(values)
        truncated = np.trunc(values / step) * step
        return np.where(np.isinf(values), values, np.clip(truncated, -self.largest, self.largest))

    def floor(self, values: Array) -> Array:
        """Rounds down, on a grid that goes on past the largest value."""
        step = self.ulp(values)
        floored: Array = np.floor(values / step) * step
        return floored

    def ceil(self, values: Array) -> Array:
        return -self.floor(-values)

    def saturate(self, values: Array) -> Array:
        clipped: Array = np.clip(values, -self.largest, self.largest)
        return clipped

    def flush(self, values: Array) -> Array:
        return np.where(np.abs(values) < self.smallest_normal, values * 0, values)


@functools.cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@functools.cache
def format_of(dtype: DType) -> Format:
    """Returns a dtype's format. That of any integer type has an ulp of 1, and no end to its range."""
    if not is_float(dtype):
        return Format(dtype.name, 65, 2.0**64, 2.0**64)
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return Format(dtype.name, limits.nmant + 1, float(limits.smallest_normal), float(limits.max))


FLOAT64, FLOAT32, FLOAT16, BFLOAT16 = map(format_of, _dtypes.FLOATS)
TF32 = Format("tf32", FLOAT16.bits, FLOAT32.smallest_normal, FLOAT32.largest)
