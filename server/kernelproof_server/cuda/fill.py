"""Plans fill.cu."""

import math

from kernelproof._dtypes import FLOAT8S, QUANTIZED_ONLY
from kernelproof._fill import PARAMETERS, Fill, fill_numbers, largest_below

from .program import Buffer, Launch, Program, Record, ceil_div, source

_THREADS = 256
_MOST_BLOCKS = 1 << 16
# No kernel writes these types, so the host makes their Fills.
MADE_ON_HOST = tuple(dtype for dtype in QUANTIZED_ONLY if dtype not in FLOAT8S)


def plan_fill(fill: Fill) -> Program:
    count, (first, second, *_) = math.prod(fill.shape), (*fill_numbers(fill), 0.0)
    ceiling = largest_below(second, fill.dtype) if fill.kind == "uniform" else 0.0
    signed_seed = ((fill.seed or 0) + 2**63) % 2**64 - 2**63
    recipe = Record((list(PARAMETERS).index(fill.kind), count, signed_seed, first, second, ceiling))
    blocks = min(ceil_div(count, _THREADS), _MOST_BLOCKS)
    launch = Launch(source("fill.cu", OUT=fill.dtype), "fill", blocks, _THREADS, (Buffer("output"), recipe))
    return Program([launch] if count else [])
