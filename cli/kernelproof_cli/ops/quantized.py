"""What `check` runs of quantised Matmuls and Convs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kernelproof import Conv, Matmul
from kernelproof._arguments import Shape
from kernelproof._ops import name_of
from kernelproof._problem import Problem
from kernelproof._sweep.schemes import USUAL_SCHEMES

from ..fills import quantized

# Each has a scheme, an output, and an epilogue that takes some results past that output's range.
_QUANTIZED_OUTPUTS = (
    ("x=uint8:tensor:zero_point,w=int8:channel", "uint8", "y * 4 + 100"),
    ("x=int8,w=int8", "int8", "y * 0.001"),
    ("x=float8_e4m3fn:tensor,w=float8_e4m3fn:tensor", "float8_e4m3fn", "y * 32"),
)


def quantized_problems(layers: Mapping[str, tuple[Conv | Matmul, list[Shape | None]]]) -> Iterator[Problem]:
    """Each layer in each scheme, and the first with each quantised output."""
    halves = itertools.cycle(("float16", "bfloat16"))
    for name, (op, shapes) in layers.items():
        for scheme, dtype in zip(USUAL_SCHEMES, halves, strict=False):
            yield quantized(f"{name_of(type(op))}/quantised {name} {scheme}", op, shapes, scheme, dtype)
    op, shapes = next(iter(layers.values()))
    for scheme, out_dtype, epilogue in _QUANTIZED_OUTPUTS:
        name = f"{name_of(type(op))}/quantised output {out_dtype}"
        yield quantized(name, replace(op, epilogue=epilogue), shapes, scheme, "float32", out_dtype)
