"""The supported dtypes, and the one correct way to round float64 to each."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._arguments import refuse

Array = NDArray[Any]
DType = np.dtype[Any]

FLOAT64: DType = np.dtype("float64")
FLOAT32: DType = np.dtype("float32")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
BOOL: DType = np.dtype("bool")

FLOATS = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)
BYTES: tuple[DType, ...] = (np.dtype("int8"), np.dtype("uint8"))
INTEGERS = (*BYTES, INT32, INT64)
# An expression takes these beside a float, and converts them to it.
PROMOTED: tuple[DType, ...] = (*INTEGERS, *map(np.dtype, ("int16", "uint16", "uint32", "uint64", "bool")))

# A 4-bit value has a byte to itself, and lies in its low half.
NIBBLE_INTEGERS: tuple[DType, ...] = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))
FLOAT4: DType = np.dtype(ml_dtypes.float4_e2m1fn)
FLOAT8S: tuple[DType, ...] = tuple(
    np.dtype(getattr(ml_dtypes, f"float8_{form}")) for form in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
)
FLOAT8_E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)  # It holds only powers of two, and only scales have it.
SMALL_INTEGERS = (*BYTES, *NIBBLE_INTEGERS)
SMALL_FLOATS = (*FLOAT8S, FLOAT4, FLOAT8_E8M0)
QUANTIZED_DATA = (*SMALL_INTEGERS, *FLOAT8S, FLOAT4)
SCALE_DTYPES = (*FLOATS, *FLOAT8S, FLOAT8_E8M0)
QUANTIZED_OUTPUTS = (*BYTES, *FLOAT8S)
# Only quantised operands have these.
QUANTIZED_ONLY = (*NIBBLE_INTEGERS, *SMALL_FLOATS)

# No op takes these, but a kernel under test may return them, and that must end in a report.
_ANSWER_ONLY: tuple[DType, ...] = (np.dtype("complex64"), np.dtype("complex128"))
TENSOR_DTYPES = (*FLOATS, *PROMOTED, *QUANTIZED_ONLY, *_ANSWER_ONLY)
_BY_NAME = {dtype.name: dtype for dtype in TENSOR_DTYPES}


def as_dtype(argument: str, value: Any, allowed: tuple[DType, ...] = FLOATS + INTEGERS) -> DType:
    """The native-order dtype for a name, a NumPy dtype or scalar type, or a torch dtype."""
    if isinstance(value, np.dtype) and value in allowed:  # asking a dtype for its name is slow
        return allowed[allowed.index(value)]
    if isinstance(value, type) and issubclass(value, np.generic):
        name = value.__name__
    else:
        name = value.name if isinstance(value, np.dtype) else str(value).removeprefix("torch.")
    if name in _BY_NAME and _BY_NAME[name] in allowed:
        return _BY_NAME[name]
    raise refuse(argument, "a dtype among " + ", ".join(dtype.name for dtype in allowed), name)


def as_out_dtype(value: Any) -> DType | None:
    """Reads an `out_dtype`. Each op then says which of them it can give."""
    return None if value is None else as_dtype("out_dtype", value, (*FLOATS, *INTEGERS, BOOL, *FLOAT8S))


def round_to(values: Array, dtype: DType) -> Array:
    """Round to nearest even, once. A plain cast of float64 to bfloat16 or float8 rounds twice, by way of float32.

    A float saturates on its way to int32 or to a quantised type, and NaN becomes the integer 0.
    """
    with np.errstate(all="ignore"):
        if values.dtype in FLOATS and dtype in (*SMALL_INTEGERS, INT32):
            whole = np.rint(np.nan_to_num(values.astype(FLOAT64)))
            return np.asarray(np.clip(whole, *limits_of(dtype))).astype(dtype)
        if dtype in SMALL_FLOATS:
            values = np.asarray(np.clip(values.astype(FLOAT64), *limits_of(dtype)))
        elif dtype != BFLOAT16 or values.dtype != FLOAT64:
            return values.astype(dtype, copy=False)
        # Rounding to odd in float32 keeps enough of the lost bits for the second rounding to be right.
        single = values.astype(FLOAT32)
        bits = single.view(np.uint32) - (np.abs(single) > np.abs(values))
        odd = np.asarray(bits | (single != values), np.uint32)
        return odd.view(FLOAT32).astype(dtype)


def limits_of(dtype: DType) -> tuple[float, float]:
    """The least and the largest finite value."""
    if "float" in dtype.name:
        floats = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        return float(floats.min), float(floats.max)
    integers = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(integers.min), int(integers.max)


def promote(dtypes: list[DType]) -> DType:
    """The common float type, as in PyTorch: float16 and bfloat16 meet in float32."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32
