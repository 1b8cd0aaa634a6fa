"""How benchdnn's options spell dtypes, memory layouts and the axes along which a tensor varies."""

import math
import re
import string
from collections.abc import Sequence

from kernelproof._arguments import Shape, refuse
from kernelproof._dtypes import TENSOR_DTYPES, DType, as_dtype

from ..lines import Unsupported, whole_number

_DTYPES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "s32": "int32",
    "s8": "int8",
    "u8": "uint8",
    "s4": "int4",
    "u4": "uint4",
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
    "f4_e2m1": "float4_e2m1fn",
    "e8m0": "float8_e8m0fnu",
}
_FIRST = re.compile(r"abx|abc|abcd|abcde|abcdef|(nc|g?oi)(w|hw|dhw)")
_LAST = re.compile(r"axb|acb|acdb|acdeb|n(w|hw|dhw)c|g?o(w|hw|dhw)i|abxc")
_LEFT_TO_THE_LIBRARY = ("", "any")
_POLICIES = {"common": 0, "host_scalar": 0, "per_oc": 2, "per_dim_01": 3, "per_ocic": 3, "per_dim_023": 13}
_POLICIES |= {"per_dim_23": 12, **{f"per_dim_{axis}": 1 << axis for axis in range(4)}}


def dtype_of(name: str) -> DType:
    if name not in _DTYPES:
        raise Unsupported(f"the data type {name} is not supported")
    return as_dtype("dtype", _DTYPES[name], TENSOR_DTYPES)


def image_layout(images: Sequence[str], weights: str = "") -> tuple[str, str]:
    """The layout of the first of the images' tags that names one, and a note if any tag asks for another."""
    named = [tag for tag in images if tag not in _LEFT_TO_THE_LIBRARY]
    layout, pattern = ("channels_last", _LAST) if named and _LAST.fullmatch(named[0]) else ("channels_first", _FIRST)
    others = [tag for tag in (*named, weights) if tag not in _LEFT_TO_THE_LIBRARY and not pattern.fullmatch(tag)]
    return layout, f"{others[0]}, run as {layout}" if others else ""


def matrix_layout(tag: str, strides: str, shape: Shape) -> bool | None:
    """Whether the matrices are transposed. None stands for a tag that is neither that nor row-major."""
    if strides:
        given = [whole_number("--strides", stride) for stride in strides.split("x")]
        for transposed in (False, True):
            dense = swapped(_dense_strides(swapped(shape, transposed)), transposed)
            # The stride of an axis of size one is never used.
            if len(given) == len(shape) and all(s == d or n == 1 for s, d, n in zip(given, dense, shape, strict=True)):
                return transposed
        raise Unsupported(f"--strides {strides} is not supported, since it is not dense")
    letters = string.ascii_lowercase[: len(shape)]
    if tag in (*_LEFT_TO_THE_LIBRARY, "abx", letters):
        return False
    return True if tag in ("aby", letters[:-2] + letters[:-3:-1]) else None


def swapped(shape: Shape, transposed: bool = True) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


def mask_of(option: str, policy: str, rank: int) -> int:
    """Bit i of a mask says that the tensor varies along axis i, counted with the channels first."""
    if policy.isdecimal():
        return whole_number(option, policy)
    if policy == "per_tensor":
        return (1 << rank) - 1
    if not re.fullmatch(r"\w+", policy):
        raise refuse(option, "a policy like common or per_oc, or a mask", policy)
    if policy.lower() not in _POLICIES:
        raise Unsupported(f"the policy {policy} in {option} is not supported")
    return _POLICIES[policy.lower()]


def masked(shape: Shape, mask: int, channels_last: bool = False) -> Shape:
    """The shape that broadcasts to `shape` along each axis that is not in the mask."""
    axes = (0, *range(2, len(shape)), 1) if channels_last else range(len(shape))
    return tuple(size if mask >> axis & 1 else 1 for axis, size in zip(axes, shape, strict=True))


def _dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
