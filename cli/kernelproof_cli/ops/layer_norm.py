from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelproof import LayerNorm
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled
from . import rows

REFERENCE_CASES = "^layer-norm/odd rows float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ("weight", "bias")


def check_problems() -> Iterator[Problem]:
    yield from rows.checked(LayerNorm())
    yield filled("layer-norm/bias alone float32", LayerNorm(0.1), [(9, 1000), None, (1000,)], "float32")


def bench_problems() -> Iterator[tuple[str, Problem]]:
    return rows.timed("layer-norm", LayerNorm())


def in_pytorch(signature: Signature[LayerNorm], tensors: list[Any]) -> Callable[[], Any]:
    import torch

    x, weight, bias = tensors
    return partial(torch.nn.functional.layer_norm, x, x.shape[-1:], weight, bias, signature.op.eps)
