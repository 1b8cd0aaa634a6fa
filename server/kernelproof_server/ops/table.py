"""Lists every op that can be judged."""

from typing import Any, NamedTuple

from kernelproof._ops import Conv, Elementwise, Pool, TopK
from kernelproof._signature import Signature

from ..backend import Inputs
from ..explain.rules import Rules
from ..gpu_reference.reference import GpuReference
from ..ops.conv.on_gpu import ConvOnGpu
from ..ops.conv.rules import ConvRules
from ..ops.elementwise.on_gpu import ElementwiseOnGpu
from ..ops.elementwise.rules import ElementwiseRules
from ..ops.pool.on_gpu import PoolOnGpu
from ..ops.pool.rules import PoolRules
from ..ops.topk.on_gpu import TopKOnGpu
from ..ops.topk.rules import TopKRules


class Row(NamedTuple):
    rules: type[Rules]
    on_gpu: type[GpuReference] | None = None  # Without one, the CPU's reference serves.


OPS: dict[type, Row] = {
    Conv: Row(ConvRules, ConvOnGpu),
    Pool: Row(PoolRules, PoolOnGpu),
    Elementwise: Row(ElementwiseRules, ElementwiseOnGpu),
    TopK: Row(TopKRules, TopKOnGpu),
}


def rules_for(signature: Signature[Any], inputs: Inputs) -> Rules:
    return OPS[type(signature.op)].rules(signature, inputs)
