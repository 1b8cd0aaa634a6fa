"""The seam between the client and whatever does the work: a gRPC server, or the embedded engine."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from ._arguments import choice, normalise, real, refuse
from ._cuda_tensors import CudaTensor
from ._dtypes import Array, DType
from ._ops import Op
from ._report import IMPRECISE_KINDS, Device, Report
from ._signature import Signature, signature_of
from ._tensors import Tensor, spec_of

REFERENCES = ("cpu", "gpu", "both")


def as_device(value: object) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", str(value)):  # str() admits a torch.device
        raise refuse("device", "auto, cpu, cuda or cuda:N", value)
    return str(value)


@dataclass(frozen=True, eq=False)
class Call:
    op: Op
    inputs: tuple[Tensor | None, ...]
    out_dtype: DType | None = None
    device: str = "auto"

    @cached_property
    def signature(self) -> Signature[Any]:
        """Raises InvalidArgument if the call is malformed."""
        specs = [None if tensor is None else spec_of(tensor) for tensor in self.inputs]
        return signature_of(self.op, specs, self.out_dtype)


@dataclass(frozen=True)
class Criteria:
    """How an output is judged. With rtol or atol the classic rule replaces the derived bound."""

    allow: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    reference: str = "cpu"

    def __post_init__(self) -> None:
        kinds: object = self.allow
        names = kinds if isinstance(kinds, Iterable) and not isinstance(kinds, str) else (kinds,)
        normalise(
            self,
            allow=tuple(dict.fromkeys(choice("allow", name, IMPRECISE_KINDS) for name in names)),
            rtol=_tolerance("rtol", self.rtol),
            atol=_tolerance("atol", self.atol),
            reference=choice("reference", self.reference, REFERENCES),
        )


@dataclass(frozen=True, eq=False)
class Execution:
    outputs: tuple[Array, ...]
    device: Device
    kernel: str
    seconds: float  # in the kernel alone


@dataclass(frozen=True)
class NodeInfo:
    version: str
    devices: tuple[Device, ...]  # the first is what "auto" means
    limits: dict[str, int] = field(default_factory=dict)


# The caller's outputs, however many it gave; one of two may be None. In its place, None asks for the node's own.
Actual = tuple[Array | CudaTensor | None, ...]


class Transport(Protocol):
    def run(self, call: Call) -> Execution: ...

    def verify(self, call: Call, actual: Actual | None, criteria: Criteria) -> Report: ...

    def info(self) -> NodeInfo: ...

    def close(self) -> None: ...


def _tolerance(argument: str, value: object) -> float | None:
    if value is None:
        return None
    if real(argument, value) < 0:
        raise refuse(argument, "a number of at least 0", value)
    return real(argument, value)
