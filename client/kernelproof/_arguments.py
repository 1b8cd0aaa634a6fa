"""Checks on plain arguments. Each returns the normal form, or raises an error that names the argument."""

import math
import numbers
import reprlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ._errors import InvalidArgument

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
MAX_RANK = 32

Shape = tuple[int, ...]


def refuse(argument: str, expected: str, value: object) -> InvalidArgument:
    huge = isinstance(value, int) and value.bit_length() > 128  # Python refuses to print very long integers
    return InvalidArgument(f"{argument}: expected {expected}, got {'a huge integer' if huge else reprlib.repr(value)}")


def is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def integer(argument: str, value: object, low: int, high: int = INT32_MAX) -> int:
    if type(value) is int and low <= value <= high:  # abstract classes are slow to test for
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise refuse(argument, "an integer", value)
    if int(value) < low:
        raise refuse(argument, f"an integer of at least {low}", int(value))
    if int(value) > high:
        raise refuse(argument, f"an integer of at most {high}", int(value))
    return int(value)


def real(argument: str, value: object, *, finite: bool = True) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise refuse(argument, "a number", value)
    try:
        number = float(value)
    except OverflowError:
        raise refuse(argument, "a number within the range of float64", value) from None
    if finite and not math.isfinite(number):
        raise refuse(argument, "a finite number", value)
    return number


def flag(argument: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_, numbers.Integral)) or value not in (0, 1):
        raise refuse(argument, "True or False", value)
    return bool(value)


def choice(argument: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise refuse(argument, "one of " + ", ".join(options), value)
    return value


def as_shape(argument: str, value: Any) -> Shape:
    if not is_sequence(value) or len(value) > MAX_RANK:
        raise refuse(argument, f"a shape of at most {MAX_RANK} sizes", value)
    shape = tuple(integer(argument, size, 0, INT64_MAX) for size in value)
    # NumPy cannot even describe an empty array whose other sizes overflow its byte count.
    if math.prod(size for size in shape if size) > INT64_MAX // 16:
        raise refuse(argument, "a shape of fewer than 2**59 elements", shape)
    return shape


def normalise(instance: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass, from its __post_init__."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
