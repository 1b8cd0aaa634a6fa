"""Ways to quantise x and w, written as text: "x=int8:tensor,w=int8:channel". Generated problems take their specs."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arguments import INT32_MAX, Shape, integer, refuse
from .._dtypes import (
    FLOAT32,
    INT32,
    QUANTIZED_DATA,
    SCALE_DTYPES,
    SMALL_INTEGERS,
    DType,
    as_dtype,
    limits_of,
)
from .._fill import Fill
from .._ops import Op
from .._quantized import Quantized
from .._tensors import TensorSpec

# These are the schemes of quantized=True: the usual ones first, and then the rest of the dtypes.
USUAL_SCHEMES = (
    "x=int8,w=int8",
    "x=uint8,w=int8",
    "x=int8:channel,w=int8:channel",
    "x=uint8:tensor:zero_point,w=int8:channel",
    "x=float8_e4m3fn:tensor,w=float8_e4m3fn:tensor",
    "x=float8_e5m2:channel,w=float8_e4m3fn:channel",
    "x=float8_e4m3fn:1x128,w=float8_e4m3fn:128x128",
    "w=int8:channel",
    "w=uint4:1x32:float16:zero_point",
    "x=float4_e2m1fn:1x32:float8_e8m0fnu,w=float4_e2m1fn:1x32:float8_e8m0fnu",
    "x=float4_e2m1fn:1x16:float8_e4m3fn:tensor,w=float4_e2m1fn:1x16:float8_e4m3fn:tensor",
    "x=uint8:channel:zero_point,w=int4:2x5:bfloat16:zero_point",
    "x=float8_e5m2fnuz,w=float8_e4m3fnuz:tensor",
)
_GRAMMAR = "text like x=int8:tensor,w=uint4:1x128:float16:zero_point"


class Level(NamedTuple):
    per: str | Shape  # This is "tensor", "channel", or a block of so many channels and so many terms.
    scale: DType = FLOAT32
    zero_point: bool = False


class Encoding(NamedTuple):
    """How one operand is stored. With no levels, its data is bare."""

    dtype: DType
    levels: tuple[Level, ...]

    def specs(self, op: Any, name: str, shape: Shape) -> TensorSpec | Quantized:
        operand: TensorSpec | Quantized = TensorSpec(shape, self.dtype)
        for per, scale, zero_point in self.levels:
            steps = op._scale_steps(name, len(shape), *((1, INT32_MAX) if isinstance(per, str) else per))
            grid = () if per == "tensor" else tuple(-(-size // step) for size, step in zip(shape, steps, strict=True))
            block = None if isinstance(per, str) else tuple(1 if step == INT32_MAX else step for step in steps)
            operand = Quantized(
                operand, TensorSpec(grid, scale), TensorSpec(grid, self.dtype) if zero_point else 0, block
            )
        return operand


class Scheme(NamedTuple):
    """An operand that is None stays in the problem's own dtype."""

    x: Encoding | None = None
    w: Encoding | None = None

    @property
    def is_bare_integers(self) -> bool:
        return all(each and each.dtype in SMALL_INTEGERS and not each.levels for each in self)

    @property
    def dtypes(self) -> list[DType]:
        return [dtype for each in self if each for dtype in (each.dtype, *(level.scale for level in each.levels))]

    def specs(self, op: Op, plain: Sequence[TensorSpec | None]) -> list[Any]:
        """A plain problem's inputs, quantised. With no plain operand, the bias is int32 or float32."""
        x, w, bias, *extras = plain
        operands = [
            spec and (each.specs(op, name, spec.shape) if each else spec)
            for name, each, spec in zip(self._fields, self, (x, w), strict=True)
        ]
        if bias and all(self):
            bias = TensorSpec(bias.shape, INT32 if self.is_bare_integers else FLOAT32)
        return [*operands, bias, *extras]


def as_scheme(text: object) -> Scheme:
    """After an operand's dtype, each of tensor, channel or a block starts a level, which the next words describe."""
    if not isinstance(text, str):
        raise refuse("quantized", f"True, or {_GRAMMAR}", text)
    operands = [part.strip().partition("=") for part in text.split(",")]
    if sorted(name for name, _, _ in operands) not in (["x"], ["w"], ["w", "x"]):
        raise refuse("quantized", _GRAMMAR, text)
    return Scheme(**{name: _encoding(*words.split(":")) for name, _, words in operands})


def _encoding(data: str, *words: str) -> Encoding:
    levels: list[Level] = []
    for word in words:
        if word in ("tensor", "channel"):
            levels.append(Level(word))
        elif block := re.fullmatch("([0-9]{1,9})x([0-9]{1,9})", word):
            levels.append(Level(tuple(integer("quantized block", int(size), 1) for size in block.groups())))
        elif not levels:
            raise refuse("quantized", f"tensor, channel or a block such as 1x128 after {data}", word)
        elif word == "zero_point":
            levels[-1] = levels[-1]._replace(zero_point=True)
        else:
            levels[-1] = levels[-1]._replace(scale=as_dtype("quantized scale", word, SCALE_DTYPES))
    return Encoding(as_dtype("quantized", data, QUANTIZED_DATA), tuple(levels))


def _scale_fill(spec: TensorSpec, data: DType, seed: int) -> Fill:
    """Scales that differ by up to 16 times, and that bring integers of the data's type to about 1."""
    typical = 2 / (limits_of(data)[1] + 1) if data in SMALL_INTEGERS else 0.5
    return Fill("uniform", *spec, seed=seed, low=typical / 4, high=typical * 4)


def _zero_point_fill(spec: TensorSpec, data: DType, seed: int) -> Fill:
    """Zero points from the range that both their own type and the data's have, or from -2 to 2 for float data."""
    least, most = limits_of(data) if data in SMALL_INTEGERS else (-2, 2)
    own_least, own_most = limits_of(spec.dtype)
    return Fill("integers", *spec, seed=seed, low=max(least, own_least), high=min(most, own_most) + 1)


def parameter_fill(name: str, spec: TensorSpec, data: DType, seed: int) -> Fill:
    """Random values for the scale or the zero point of this name, beside data of that dtype."""
    return (_zero_point_fill if "zero_point" in name else _scale_fill)(spec, data, seed)
