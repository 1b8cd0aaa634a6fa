"""What `check` and `bench` run for each op that has a kernel."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from kernelproof import Conv, ConvTranspose, Elementwise, Grad, LayerNorm, Matmul, Pool, Reduce, RMSNorm, Softmax, TopK
from kernelproof._ops import Op
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from . import conv, conv_transpose, elementwise, grad, layer_norm, matmul, pool, reduce, rms_norm, softmax, topk


class Workloads(Protocol):
    """An op's module in this folder has these names."""

    # On a GPU, `check` compares the two references on the problems whose names match this pattern.
    # Each distinct bound is a kernel to compile, so it should match few.
    REFERENCE_CASES: str
    # `bench verify` and `bench memory` measure these groups.
    VERIFIED_GROUPS: tuple[str, ...]
    # `bench --shrink` leaves these inputs whole, because their first axis is not a batch.
    UNBATCHED_INPUTS: tuple[str, ...]

    def check_problems(self) -> Iterator[Problem]:
        """Shapes that end in a partial tile, and aligned ones that reach the fast kernels, in every dtype."""

    def bench_problems(self) -> Iterator[tuple[str, Problem]]:
        """Layers of well-known models, each with the group that it is summarised in."""

    def in_pytorch(self, signature: Signature[Any], tensors: list[Any]) -> Callable[[], Any]:
        """A call that gives a benchmark problem's outputs in eager PyTorch. All that can be is done beforehand."""


WORKLOADS: dict[type[Op], Workloads] = {
    Conv: conv,
    ConvTranspose: conv_transpose,
    Grad: grad,
    Matmul: matmul,
    Pool: pool,
    Elementwise: elementwise,
    TopK: topk,
    Reduce: reduce,
    Softmax: softmax,
    LayerNorm: layer_norm,
    RMSNorm: rms_norm,
}


def workloads_for(op: Op) -> Workloads:
    return WORKLOADS[type(op)]
