import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelproof import TopK
from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOATS, INTEGERS
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled, normal_fill, on_special_data

REFERENCE_CASES = "^topk/.* float16"
VERIFIED_GROUPS: tuple[str, ...] = ("topk",)
UNBATCHED_INPUTS: tuple[str, ...] = ()

_CHECKED: dict[str, tuple[TopK, Shape]] = {
    "short rows": (TopK(8), (67, 256)),
    "odd rows, smallest": (TopK(33, largest=False), (5, 1031)),
    "middle axis, unsorted": (TopK(3, axis=1, sorted=False), (3, 37, 5)),
    "whole row": (TopK(19), (4, 19)),
    "long rows": (TopK(50), (2, 131_075)),
    "large k": (TopK(2049), (2, 20_000)),
}

# rows, length, k and dtype.
_TIMED = (
    (65536, 256, 8, "float32"),
    (16384, 1024, 32, "float32"),
    (4096, 4096, 64, "float16"),
    (256, 131072, 50, "float32"),
    (64, 131072, 2048, "bfloat16"),
    (1, 67108864, 100, "float32"),
    (8, 4194304, 1024, "float32"),
)


def check_problems() -> Iterator[Problem]:
    for (name, (op, shape)), dtype in itertools.product(_CHECKED.items(), FLOATS + INTEGERS):
        yield filled(f"topk/{name} {dtype}", op, [shape], dtype)
    yield from on_special_data(TopK(40))


def bench_problems() -> Iterator[tuple[str, Problem]]:
    for rows, length, k, dtype in _TIMED:
        yield "topk", Problem(f"{k} of {rows} x {length} {dtype}", TopK(k), (normal_fill((rows, length), dtype, 0),))


def in_pytorch(signature: Signature[TopK], tensors: list[Any]) -> Callable[[], Any]:
    op = signature.op
    return partial(tensors[0].topk, op.k, op.axis, op.largest, op.sorted)
