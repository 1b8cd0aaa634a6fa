"""Reads PyTorch's own switches, which let a library use cheaper arithmetic."""

from collections.abc import Iterator

import torch

from ..settings import CAN_FORCE_IEEE
from .calls import Call

_BLAS = frozenset({"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "_addmm_activation"})


def allowed_by_pytorch(call: Call) -> Iterator[str]:
    """A switch counts only for the device and the dtype that it governs."""
    on_gpu, dtypes = any(one.is_cuda for one in call.tensors), {one.dtype for one in call.tensors}
    if torch.float32 in dtypes:
        precisions = _float32_precisions(on_gpu, is_convolution="conv" in call.name)
        if "tf32" in precisions:
            yield "tf32"
        if "bf16" in precisions and (call.name.rstrip("_") in _BLAS or "conv" in call.name):
            yield "narrow_output"  # oneDNN then casts a product's operands down.
    if on_gpu and call.name.rstrip("_") in _BLAS:
        blas = torch.backends.cuda.matmul
        in_half = blas.allow_fp16_reduced_precision_reduction or getattr(blas, "allow_fp16_accumulation", False)
        in_bfloat = blas.allow_bf16_reduced_precision_reduction
        if (in_half and torch.float16 in dtypes) or (in_bfloat and torch.bfloat16 in dtypes):
            yield "half_accumulate"


def _float32_precisions(on_gpu: bool, is_convolution: bool) -> set[str]:
    """A convolution may also run as a matrix product."""
    backends = torch.backends
    if not CAN_FORCE_IEEE:
        allowed = backends.cuda.matmul.allow_tf32 or (is_convolution and backends.cudnn.allow_tf32)
        return {"tf32"} if on_gpu and allowed else set()
    products, convolutions = (backends.cuda, backends.cudnn) if on_gpu else (backends.mkldnn, backends.mkldnn)
    return {products.matmul.fp32_precision, *([convolutions.conv.fp32_precision] if is_convolution else [])}
