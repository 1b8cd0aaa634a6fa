from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelproof import Reduce
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled, on_special_data
from . import rows

REFERENCE_CASES = "^reduce/odd rows float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ()

_CHECKED = {
    "mean of columns": (Reduce("mean", 0), (1031, 40), "float16"),
    "mean of channels": (Reduce("mean", (0, 2, 3), keepdims=True), (3, 5, 7, 9), "bfloat16"),
    "sum of all": (Reduce("sum"), (301, 1003), "float32"),
    "sum of integers": (Reduce("sum", 1), (3, 37, 5), "int8"),
    "min of integers": (Reduce("min", -1), (5, 1031), "int32"),
    "argmin of all": (Reduce("argmin"), (301, 1003), "bfloat16"),
}


def check_problems() -> Iterator[Problem]:
    yield from rows.checked(Reduce("sum", -1))
    for name, (op, shape, dtype) in _CHECKED.items():
        yield filled(f"reduce/{name} {dtype}", op, [shape], dtype)
    yield from on_special_data(Reduce("argmax", 1))


def bench_problems() -> Iterator[tuple[str, Problem]]:
    return rows.timed("reduce", Reduce("sum", -1))


def in_pytorch(signature: Signature[Reduce], tensors: list[Any]) -> Callable[[], Any]:
    op = signature.op
    return partial(getattr(tensors[0], {"max": "amax", "min": "amin"}.get(op.kind, op.kind)), op.axis, op.keepdims)
