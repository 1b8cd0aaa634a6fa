"""Works out what a function would return, and at what cost, before any data exists."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelproof._dtypes import TENSOR_DTYPES, as_dtype
from kernelproof._errors import InvalidArgument
from kernelproof._tensors import TensorSpec

from .formula import total_work
from .tracing import trace


def outputs_and_work(
    function: Callable[..., Any], specs: Sequence[TensorSpec], device: str
) -> tuple[list[TensorSpec], int]:
    """Raises InvalidArgument if the function does not take such inputs."""
    inputs = [torch.empty(spec.shape, dtype=getattr(torch, spec.dtype.name), device=device) for spec in specs]
    outputs = trace(function, inputs)
    if any(None in step.spec.shape for step in outputs):
        raise InvalidArgument("op: a sweep needs outputs whose shapes do not depend on the data")
    found = [TensorSpec(step.spec.shape, as_dtype("op", step.spec.dtype, TENSOR_DTYPES)) for step in outputs]
    return found, total_work(outputs)
