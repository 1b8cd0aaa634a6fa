"""Plans densify.cu."""

from kernelproof._arguments import Shape
from kernelproof._tensors import TensorSpec

from .program import Buffer, Launch, Program, Record, ceil_div, source

_THREADS = 256
_MOST_BLOCKS = 1 << 16
_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "double2"}


def plan_densify(spec: TensorSpec, strides: Shape) -> Program:
    """Its input, unlike any other program's, may have any strides and alignment."""
    return Program([strided_copy(Buffer("input"), Buffer("output"), spec, strides)] if spec.size else [])


def strided_copy(origin: Buffer, to: Buffer, spec: TensorSpec, strides: Shape) -> Launch:
    """The tensor must not be empty."""
    shape, strides = spec.shape or (1,), strides or (1,)
    code = source("densify.cu", WORD=_WORDS[spec.dtype.itemsize], RANK=len(shape))
    arguments = (to, Record((origin, spec.size, *shape, *strides)))
    return Launch(code, "densify", min(ceil_div(spec.size, _THREADS), _MOST_BLOCKS), _THREADS, arguments)
