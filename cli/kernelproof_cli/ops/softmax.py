from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelproof import Softmax
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled, on_special_data
from . import rows

REFERENCE_CASES = "^softmax/odd rows float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ()


def check_problems() -> Iterator[Problem]:
    yield from rows.checked(Softmax())
    yield filled("softmax/log float32", Softmax(log=True), [(9, 1000)], "float32")
    yield filled("softmax/middle axis float16", Softmax(1), [(3, 37, 45)], "float16")
    yield from on_special_data(Softmax(1))


def bench_problems() -> Iterator[tuple[str, Problem]]:
    return rows.timed("softmax", Softmax())


def in_pytorch(signature: Signature[Softmax], tensors: list[Any]) -> Callable[[], Any]:
    [x] = tensors
    return partial(x.log_softmax if signature.op.log else x.softmax, signature.op.axis)
