"""Inputs given as a recipe, so that a server can make the data itself."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ._arguments import Shape, as_shape, choice, integer, is_sequence, normalise, real, refuse
from ._dtypes import (
    FLOAT64,
    FLOATS,
    INTEGERS,
    QUANTIZED_ONLY,
    SMALL_FLOATS,
    Array,
    DType,
    as_dtype,
    limits_of,
    round_to,
)
from ._errors import InvalidArgument

PARAMETERS: dict[str, dict[str, float | None]] = {
    "uniform": {"low": 0.0, "high": 1.0},
    "normal": {"mean": 0.0, "std": 1.0},
    "integers": {"low": 0, "high": None},
    "sequence": {"start": 0.0, "step": 1.0},
    "constant": {"value": None},
}
RANDOM_KINDS = ("uniform", "normal", "integers")
_NUMBERS = ("low", "high", "mean", "std", "start", "step", "value")
_EXACT_INTEGERS = 2**53
_FLOATS = FLOATS + SMALL_FLOATS
BLOCK = 1 << 15  # keeps the hash's temporaries in cache


@dataclass(frozen=True, init=False)
class Fill:
    """A tensor that is made where it is used. `array()` gives the same bits on every machine and in every release.

    uniform: [low, high). normal: mean and std, cut off at six deviations. integers: low to high - 1.
    sequence: start + i * step in row-major order. constant: value. The first three need a seed.
    In float8 and float4, values beyond the range saturate.
    """

    kind: str
    shape: Shape
    dtype: DType
    _: KW_ONLY
    seed: int | None
    low: float | None
    high: float | None
    mean: float | None
    std: float | None
    start: float | None
    step: float | None
    value: float | None

    def __init__(
        self, kind: str, shape: Any, dtype: Any = "float32", *, seed: int | None = None, **numbers: float | None
    ) -> None:
        normalise(
            self,
            kind=choice("Fill kind", kind, PARAMETERS),
            shape=as_shape("Fill shape", shape if is_sequence(shape) else (shape,)),
            dtype=as_dtype("Fill dtype", dtype, FLOATS + INTEGERS + QUANTIZED_ONLY),
            seed=None if seed is None else integer("Fill seed", seed, 0, 2**64 - 1),
            **dict.fromkeys(_NUMBERS),
        )
        if kind in RANDOM_KINDS and seed is None:
            raise InvalidArgument(f"Fill seed: {kind} data needs seed=, so that it can be made again")
        given = {name: value for name, value in numbers.items() if value is not None}
        if unknown := given.keys() - PARAMETERS[kind].keys():
            raise InvalidArgument(f"Fill {min(unknown)}: a {kind} Fill takes only {' and '.join(PARAMETERS[kind])}")
        for name, value in (PARAMETERS[kind] | given).items():
            normalise(self, **{name: real(f"Fill {name}", value, finite=kind != "constant")})
        self._check_range()

    def __repr__(self) -> str:
        named = {"seed": self.seed} | {name: getattr(self, name) for name in PARAMETERS[self.kind]}
        settings = "".join(f", {name}={value!r}" for name, value in named.items() if value is not None)
        return f"Fill({self.kind!r}, {self.shape}, {self.dtype.name!r}{settings})"

    def array(self) -> Array:
        """The data, as a NumPy array."""
        flat = np.empty(math.prod(self.shape), self.dtype)
        write_fill(self, flat, 0)
        return flat.reshape(self.shape)

    def _check_range(self) -> None:
        numbers = fill_numbers(self)
        if self.kind in ("uniform", "integers") and not 0 < numbers[1] - numbers[0] < math.inf:
            raise refuse("Fill high", f"a number above low ({numbers[0]}), by a finite amount", numbers[1])
        if self.kind == "normal" and numbers[1] < 0:
            raise refuse("Fill std", "a number of at least 0", numbers[1])
        if self.dtype in _FLOATS and self.kind != "integers":
            return
        if self.kind in ("uniform", "normal"):
            raise refuse("Fill dtype", f"a float dtype for {self.kind} data (or kind 'integers')", self.dtype.name)
        for name, number in zip(PARAMETERS[self.kind], numbers, strict=True):
            if not (number.is_integer() and abs(number) <= _EXACT_INTEGERS):
                raise refuse(f"Fill {name}", "a whole number of magnitude at most 2**53", number)
        first = last = int(numbers[0])
        if self.kind == "integers":
            last = int(numbers[1]) - 1
        elif self.kind == "sequence":
            last = first + int(numbers[1]) * max(math.prod(self.shape) - 1, 0)
        least, most = limits_of(self.dtype)
        if self.dtype not in _FLOATS and not all(least <= end <= most for end in (first, last)):
            raise InvalidArgument(f"Fill dtype: values from {first} to {last} do not fit in {self.dtype.name}")


def fill_numbers(fill: Fill) -> tuple[float, ...]:
    """The kind's own parameters, in the order of PARAMETERS."""
    return tuple(getattr(fill, name) for name in PARAMETERS[fill.kind])


def write_fill(fill: Fill, flat: Array, first: int, block: int = BLOCK) -> None:
    """Write the elements from row-major offset `first` on into `flat`."""
    if fill.kind == "constant":
        flat[:] = round_to(np.array(fill.value, FLOAT64), fill.dtype)
        return
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, block):
            counters = np.arange(first + start, first + min(start + block, flat.size), dtype=np.uint64)
            flat[start : start + block] = round_to(_values(fill, counters), fill.dtype)


def _values(fill: Fill, counters: Array) -> Array:
    first, second = fill_numbers(fill)
    if fill.kind == "sequence":
        if fill.dtype in _FLOATS:
            return np.asarray(first + counters.astype(FLOAT64) * second)
        return np.asarray(int(first) + counters.astype(np.int64) * int(second))
    if fill.kind == "normal":
        return first + _standard_normal(_hash(fill, 2 * counters), _hash(fill, 2 * counters + 1)) * second
    bits = _hash(fill, counters)
    if fill.kind == "integers":
        whole = (bits % (int(second) - int(first))).astype(np.int64) + int(first)
        return whole.astype(FLOAT64) if fill.dtype in _FLOATS else whole
    return np.minimum(first + (bits >> 11) * 2.0**-53 * (second - first), largest_below(second, fill.dtype))


def largest_below(limit: float, dtype: DType) -> float:
    nearest = round_to(np.array(limit, FLOAT64), dtype)
    if float(nearest) < limit:
        return float(nearest)
    return float(np.nextafter(nearest, round_to(np.array(-np.inf), dtype)))


def _hash(fill: Fill, counters: Array) -> Array:
    """SplitMix64 (Steele, Lea and Flood), entered at any position of the stream that the mixed seed starts."""
    return _mix(_mix(np.array([fill.seed], np.uint64)) + (counters + 1) * 0x9E3779B97F4A7C15)


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray(bits ^ (bits >> 31))


def _standard_normal(first: Array, second: Array) -> Array:
    """A sum of eleven bytes and one 40-bit fraction. Unlike log and cos, that is the same on every machine."""
    lanes, high = 0x00FF00FF00FF00FF, second >> 40
    pairs = (first & lanes) + ((first >> 8) & lanes) + (high & lanes) + ((high >> 8) & lanes)
    total = (((pairs * 0x0001000100010001) >> 48) << 32) + (second & (2**40 - 1))
    centred: Array = total * 2.0**-32 - (11 * 127.5 + 128)
    return centred / math.sqrt((11 * 65535 + 65536) / 12)
