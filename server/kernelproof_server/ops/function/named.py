"""Recognises a step that is a named op, whose own bound is tighter and which knows more mistakes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kernelproof._dtypes import FLOATS, TENSOR_DTYPES, DType, as_dtype
from kernelproof._errors import InvalidArgument
from kernelproof._ops import Attention, Conv, ConvTranspose, Grad, LayerNorm, Matmul, Op, Pool, Reduce, RMSNorm, Softmax
from kernelproof._signature import signature_of
from kernelproof._tensors import TensorSpec

from .graph import Arguments, Step, given
from .pointwise import as_elementwise

# This is an op and its inputs. A step's arguments and the positions of the results that are wanted lead to it.
_Match = tuple[Op, Sequence[Step | None]] | None
_Positions = tuple[int, ...]


class NamedCall(NamedTuple):
    op: Op
    inputs: tuple[torch.Tensor | None, ...]
    out_dtype: DType


def named_call(outputs: Sequence[Step]) -> NamedCall | None:
    """Returns None unless the outputs are just those of one named op, on the function's own inputs."""
    picks = [(one.first, one.arguments["1"]) if one.name == "getitem" else (one, 0) for one in outputs]
    steps, positions = {step for step, _ in picks}, tuple(position for _, position in picks)
    if len(steps) != 1:
        return None
    [step] = steps
    if any(read.op is not given for read in step.inputs):
        return None
    try:
        if step.name in _MATCHERS:
            match = _MATCHERS[step.name](step.name, step.arguments, positions)
        else:
            match = as_elementwise(step, positions[0]) if len(positions) == 1 else None
        if match is None:
            return None
        op, reads = match
        out_dtype = as_dtype("output", outputs[0].spec.dtype, FLOATS)
        signature = signature_of(op, [None if read is None else _spec(read) for read in reads], out_dtype)
    except InvalidArgument:  # PyTorch takes some shapes and dtypes that the named op does not.
        return None
    if signature.outputs != tuple(map(_spec, outputs)):
        return None
    return NamedCall(op, tuple(read and read.first for read in reads), out_dtype)


def _spec(step: Step) -> TensorSpec:
    return TensorSpec(step.spec.shape, as_dtype("input", step.spec.dtype, TENSOR_DTYPES))


def _sizes(arguments: Arguments, *names: str) -> Arguments:
    """PyTorch lets a list of one length stand for every axis."""
    present = {name: arguments[name] for name in names if name in arguments}
    return {name: one[0] if isinstance(one, tuple) and len(one) == 1 else one for name, one in present.items()}


def _convolution(name: str, arguments: Arguments, positions: _Positions) -> _Match:
    sizes = _sizes(arguments, "stride", "padding", "dilation", "groups")
    op = ConvTranspose(**sizes, **_sizes(arguments, "output_padding")) if arguments["transposed"] else Conv(**sizes)
    operands = arguments["input"], arguments["weight"]
    if name == "convolution":
        return op, (*operands, arguments["bias"])
    return Grad(op, ("x", "w", "bias")[positions[0]]), (arguments["grad_output"], *operands)


def _product(name: str, arguments: Arguments, _: _Positions) -> _Match:
    reads = [value for value in arguments.values() if isinstance(value, Step)]
    if arguments.get("alpha", 1) != 1 or arguments.get("beta", 1) != 1:
        return None
    return Matmul(), (*reads[-2:], *reads[:-2])  # A bias comes before the operands.


def _pool(name: str, arguments: Arguments, positions: _Positions) -> _Match:
    x, is_gradient = arguments["self"], name.endswith("backward")
    is_batched = len(x.spec.shape) == int(name[len("max_pool")]) + 2
    if not is_batched or arguments.get("divisor_override") or positions[0]:
        return None
    sizes = _sizes(arguments, "kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad")
    has_indices = len(positions) > 1 or "indices" in arguments
    op = Pool(name[:3], sizes.pop("kernel_size"), sizes.pop("stride") or None, **sizes, return_indices=has_indices)
    return (Grad(op), (arguments["grad_output"], x, arguments.get("indices"))) if is_gradient else (op, (x,))


def _sum(name: str, arguments: Arguments, _: _Positions) -> _Match:
    x = arguments["self"]
    if arguments.get("dtype") not in (None, x.spec.dtype):  # PyTorch would first cast each term.
        return None
    return Reduce(name, arguments.get("dim") or None, arguments.get("keepdim", False)), (x,)


def _softmax(name: str, arguments: Arguments, _: _Positions) -> _Match:
    return Softmax(arguments["dim"], log=name == "_log_softmax"), (arguments["self"],)


def _norm(name: str, arguments: Arguments, positions: _Positions) -> _Match:
    if positions != (0,) or len(arguments["normalized_shape"]) != 1 or arguments["eps"] is None:
        return None
    reads = arguments["input"], arguments["weight"]
    if "bias" in arguments:
        return LayerNorm(arguments["eps"]), (*reads, arguments["bias"])
    return RMSNorm(arguments["eps"]), reads


def _attention(name: str, arguments: Arguments, positions: _Positions) -> _Match:
    if positions not in ((0,), (0, 1)) or arguments["dropout_p"]:
        return None
    causal = arguments["is_causal"] and causal_corner(name)
    op = Attention(scale=arguments["scale"], causal=causal, return_lse=len(positions) > 1)
    return op, (*(arguments[name] for name in ("query", "key", "value")), attention_mask(arguments))


def causal_corner(name: str) -> str:
    """The corner in which the diagonal of this fused attention, or of its gradient, starts."""
    return "bottom_right" if "flash" in name and "cpu" not in name else "top_left"


def attention_mask(arguments: Arguments) -> Any:
    return arguments.get("attn_mask", arguments.get("attn_bias"))


FUSED_ATTENTIONS = tuple(
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
)
_POOLS = ("avg_pool2d", "avg_pool3d", "max_pool2d_with_indices", "max_pool3d_with_indices")
_MATCHERS: dict[str, Callable[[str, Arguments, _Positions], _Match]] = {
    **dict.fromkeys(("convolution", "convolution_backward"), _convolution),
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv"), _product),
    **dict.fromkeys((*_POOLS, *(f"{name}_backward" for name in _POOLS)), _pool),
    **dict.fromkeys(("sum", "mean"), _sum),
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("native_layer_norm", "_fused_rms_norm"), _norm),
    **dict.fromkeys(FUSED_ATTENTIONS, _attention),
}
