"""What the engine asks of a device."""

import functools
import platform
import socket
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kernelproof._call import Execution
from kernelproof._dtypes import Array
from kernelproof._report import Device
from kernelproof._signature import Signature
from kernelproof._tensors import Tensor

# Called between pieces of work, from any thread. It raises if the call was cancelled or is out of time.
Checkpoint = Callable[[], None]

# In the order of Signature.inputs: host arrays with any strides, never written to.
Inputs = Sequence[Array | None]
# The same, but a Fill may still stand for its data, and a tensor may lie on a GPU.
Sources = Sequence[Tensor | None]


def carry_on() -> None:
    """The checkpoint of a call that cannot be cancelled."""


class Backend(Protocol):
    @property
    def device(self) -> Device: ...

    def run(self, signature: Signature[Any], inputs: Sources, checkpoint: Checkpoint) -> Execution: ...


@functools.cache
def host_device() -> Device:
    return Device("cpu", platform.machine(), "", socket.gethostname(), "")
