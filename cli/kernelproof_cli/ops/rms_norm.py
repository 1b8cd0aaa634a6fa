from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelproof import RMSNorm
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled
from . import rows

REFERENCE_CASES = "^rms-norm/odd rows float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ("weight",)


def check_problems() -> Iterator[Problem]:
    yield from rows.checked(RMSNorm())
    yield filled("rms-norm/no weight float32", RMSNorm(0.1), [(9, 1000)], "float32")


def bench_problems() -> Iterator[tuple[str, Problem]]:
    return rows.timed("rms-norm", RMSNorm())


def in_pytorch(signature: Signature[RMSNorm], tensors: list[Any]) -> Callable[[], Any]:
    import torch

    x, weight = tensors
    return partial(torch.nn.functional.rms_norm, x, x.shape[-1:], weight, signature.op.eps)
