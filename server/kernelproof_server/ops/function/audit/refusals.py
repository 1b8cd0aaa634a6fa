"""Knows the calls that have no one right answer, or none that we can compute."""

import torch

from ..graph import is_random
from ..named import FUSED_ATTENTIONS
from .calls import Call
from .definitions import DEFINITIONS

# A factorisation may choose its signs, its basis, or which singular values count as zero.
_AMBIGUOUS = frozenset(
    {"_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_qr", "geqrf", "linalg_pinv", "linalg_lstsq"}
)
# These return scratch memory, as a vendor's op does, or round in ways that the noise of one step does not cover.
_NEEDING_A_FORMULA = (
    "cudnn",
    "miopen",
    "mkldnn",
    "_mps",
    "overrideable",
    "_thnn_fused",
    "grid_sampler_3d",
    "nextafter",
)
NO_FORMULA = "we know no formula for it; say what it should compute in definitions="


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def why_not_judged(call: Call, is_defined: bool) -> str | None:
    if not all(map(is_dense, call.tensors)):
        return "it takes a sparse, nested, quantized or meta tensor"
    if any(one.is_cuda for one in call.tensors) and torch.cuda.is_current_stream_capturing():
        return "it was captured in a CUDA graph, and did not run"
    if is_defined:
        return None
    if not call.is_pytorchs:
        return "it is a custom op; say what it should compute in definitions="
    if is_random(call.op, call.arguments) and call.name != "native_dropout":
        return "it draws random numbers"
    if call.name in _AMBIGUOUS:
        return "it has many right answers"
    if call.name not in (*DEFINITIONS, *FUSED_ATTENTIONS) and any(word in call.name for word in _NEEDING_A_FORMULA):
        return NO_FORMULA
    return None
