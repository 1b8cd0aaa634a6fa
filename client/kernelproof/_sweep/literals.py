"""Ops and arrays as Python text."""

import base64
import dataclasses
import zlib
from typing import Any

import numpy as np

from .._dtypes import FLOATS, SMALL_FLOATS, Array, DType
from .._ops import Op
from .._quantized import Quantized, parameters
from .._tensors import is_numpys
from .placement import bits_of

MOST_SPELLED_OUT = 512


def op_literal(op: Op) -> str:
    texts = []
    for field in dataclasses.fields(op):
        if (value := getattr(op, field.name)) != field.default:
            texts.append(f"{field.name}={op_literal(value) if isinstance(value, Op) else repr(value)}")
    return f"kp.{type(op).__name__}({', '.join(texts)})"


def operand_literal(operand: str | Quantized) -> str:
    """A Quantized here is made of its tensors' texts."""
    if isinstance(operand, str):
        return operand
    keywords = parameters(operand) | ({"block": operand.block} if operand.block else {})
    return (
        f"kp.Quantized({operand_literal(operand.data)}{''.join(f', {key}={text}' for key, text in keywords.items())})"
    )


def dtype_literal(dtype: DType) -> str:
    return f"{'np' if is_numpys(dtype) else 'ml_dtypes'}.{dtype.name}"


def array_literal(array: Array | None, period: int | None = None) -> str:
    """`period` is the number of values after which they may repeat."""
    if array is None:
        return "None"
    flat = array.reshape(-1)
    if period and flat.size > period and np.array_equal(bits_of(flat[period:]), bits_of(flat[:-period])):
        return f"np.tile({_flat(flat[:period])}, {-(-flat.size // period)})[:{flat.size}].reshape({array.shape})"
    return f"{_flat(flat)}.reshape({array.shape})"


def scalar_literal(value: Array) -> str:
    return _float(value[()]) if value.dtype in FLOATS + SMALL_FLOATS else str(value.item())


def _flat(values: Array) -> str:
    dtype = dtype_literal(values.dtype)
    if values.size > MOST_SPELLED_OUT:
        packed = base64.b64encode(zlib.compress(values.tobytes())).decode()
        return f'np.frombuffer(zlib.decompress(base64.b64decode("{packed}")), {dtype})'
    if _has_payload(values):
        return f"np.array([{', '.join(map(hex, bits_of(values)))}], np.uint{8 * values.itemsize}).view({dtype})"
    return f"np.array([{', '.join(map(scalar_literal, values))}], {dtype})"


def _has_payload(values: Array) -> bool:
    if values.dtype not in FLOATS:
        return False
    with np.errstate(invalid="ignore"):
        nans = values[np.isnan(values)]
    return not np.isin(bits_of(nans), bits_of(np.array([np.nan, -np.nan], values.dtype))).all()


def _float(value: Any) -> str:
    number = float(value)
    if not np.isfinite(number):
        return "-" * bool(np.signbit(number)) + ("np.nan" if np.isnan(number) else "np.inf")
    with np.errstate(over="ignore"):
        shorter = (float(f"{number:.{digits}g}") for digits in range(1, 18))
        return repr(next(short for short in shorter if type(value)(short) == value))
