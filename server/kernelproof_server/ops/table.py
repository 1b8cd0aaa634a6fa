"""Lists every op that can be judged."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernelproof._ops import (
    Attention,
    Conv,
    ConvTranspose,
    Elementwise,
    Grad,
    LayerNorm,
    Matmul,
    Pool,
    Reduce,
    RMSNorm,
    Softmax,
    TopK,
)
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..backend import Inputs
from ..explain.rules import Rules
from ..gpu_reference.reference import GpuReference
from ..ops.attention.on_gpu import AttentionOnGpu
from ..ops.attention.rules import AttentionRules
from ..ops.conv.on_gpu import ConvOnGpu
from ..ops.conv.rules import ConvRules
from ..ops.elementwise.on_gpu import ElementwiseOnGpu
from ..ops.elementwise.rules import ElementwiseRules
from ..ops.grad.on_gpu import grad_on_gpu
from ..ops.grad.rules import grad_rules
from ..ops.matmul.on_gpu import MatmulOnGpu
from ..ops.matmul.rules import MatmulRules
from ..ops.norms.on_gpu import NormOnGpu
from ..ops.norms.rules import LayerNormRules, RMSNormRules
from ..ops.pool.on_gpu import PoolOnGpu
from ..ops.pool.rules import PoolRules
from ..ops.quantized.rules import QuantizedConvRules, QuantizedMatmulRules
from ..ops.reduce.on_gpu import ReduceOnGpu
from ..ops.reduce.rules import reduce_rules
from ..ops.rows.formula import kept_bytes
from ..ops.softmax.on_gpu import SoftmaxOnGpu
from ..ops.softmax.rules import SoftmaxRules
from ..ops.topk.on_gpu import TopKOnGpu
from ..ops.topk.rules import TopKRules


class Row(NamedTuple):
    rules: Callable[[Signature[Any], Inputs], Rules]
    on_gpu: Callable[..., GpuReference] | None = None  # Without one, the CPU's reference serves.
    kept_bytes: Callable[[TensorSpec], int] = lambda _: 0  # A verdict keeps these, if they are more than its tensors.


OPS: dict[type, Row] = {
    Conv: Row(ConvRules, ConvOnGpu),
    Matmul: Row(MatmulRules, MatmulOnGpu),
    Pool: Row(PoolRules, PoolOnGpu),
    Elementwise: Row(ElementwiseRules, ElementwiseOnGpu),
    TopK: Row(TopKRules, TopKOnGpu),
    Reduce: Row(reduce_rules, ReduceOnGpu),
    Softmax: Row(SoftmaxRules, SoftmaxOnGpu, kept_bytes),
    LayerNorm: Row(LayerNormRules, NormOnGpu, kept_bytes),
    RMSNorm: Row(RMSNormRules, NormOnGpu, kept_bytes),
    Attention: Row(AttentionRules, AttentionOnGpu, kept_bytes),
    ConvTranspose: Row(grad_rules, grad_on_gpu),
    Grad: Row(grad_rules, grad_on_gpu),
}


_QUANTIZED: dict[type, Row] = {Conv: Row(QuantizedConvRules.of), Matmul: Row(QuantizedMatmulRules.of)}


def row_for(signature: Signature[Any]) -> Row:
    return (_QUANTIZED if signature.quantized else OPS)[type(signature.op)]


def rules_for(signature: Signature[Any], inputs: Inputs) -> Rules:
    return row_for(signature).rules(signature, inputs)
