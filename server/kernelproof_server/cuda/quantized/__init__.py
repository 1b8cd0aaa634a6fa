"""The kernels of a Matmul or a Conv whose operands or output are quantised, in order of preference."""

from functools import partial

from kernelproof._ops import Conv, Matmul, Op

from .. import conv, matmul
from ..program import Planner
from .dequantized import plan_dequantized
from .eight_bit import plan_eight_bit


def _dequantized(kernels: dict[str, Planner]) -> dict[str, Planner]:
    return {f"dequantized_{name}": partial(plan_dequantized, planner) for name, planner in kernels.items()}


KERNELS: dict[type[Op], dict[str, Planner]] = {
    Conv: _dequantized(conv.KERNELS),
    Matmul: {"tma_8bit": plan_eight_bit, **_dequantized(matmul.KERNELS)},
}
