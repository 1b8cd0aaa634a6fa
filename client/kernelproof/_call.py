"""One call to an op: what goes in, and what comes out."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._arguments import refuse
from ._cuda_tensors import CudaTensor
from ._dtypes import Array, DType
from ._ops import Op
from ._quantized import flattened
from ._report import Device
from ._signature import Signature, signature_of
from ._tensors import Operand, Tensor, specs_of

# The caller's outputs, however many it gave; one of two may be None. In its place, None asks for the node's own.
Actual = tuple[Array | CudaTensor | None, ...]


class NodeOutputs(tuple[Array, ...]):
    """Outputs that a node computed, sent back to it to be judged. It counts the verdict as one on its own kernel."""


def as_device(value: object) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", str(value)):  # str() admits a torch.device
        raise refuse("device", "auto, cpu, cuda or cuda:N", value)
    return str(value)


@dataclass(frozen=True, eq=False)
class Call:
    op: Op
    inputs: tuple[Operand | None, ...]
    out_dtype: DType | None = None
    device: str = "auto"
    # A GPU's outputs start as NaN, so that `check` sees what a kernel skips. A node cannot tell, and always does that.
    poison: bool = True

    @cached_property
    def signature(self) -> Signature[Any]:
        """Raises InvalidArgument if the call is malformed."""
        specs = [None if tensor is None else specs_of(tensor) for tensor in self.inputs]
        return signature_of(self.op, specs, self.out_dtype)

    @property
    def tensors(self) -> list[Tensor | None]:
        """The inputs as kernels and references take them: a slot for each of the signature's, then its parameters.

        An optional input that was left off is None, and so is one whose values do not matter.
        """
        named = zip(self.signature.input_names, self.inputs, strict=False)
        read = [None if name in self.op._unread_inputs else operand for name, operand in named]
        return flattened(read, len(self.signature.inputs))


@dataclass(frozen=True, eq=False)
class Execution:
    outputs: tuple[Array, ...]
    device: Device
    kernel: str
    seconds: float  # in the kernel alone
