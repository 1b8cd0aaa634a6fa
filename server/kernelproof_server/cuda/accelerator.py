"""What the engine and the GPU reference ask of a GPU, beyond running a kernel. Importing this needs no CuPy."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from kernelproof._call import Execution
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import Array
from kernelproof._fill import Fill
from kernelproof._libraries import Launcher, TensorLibrary
from kernelproof._report import Device
from kernelproof._signature import Signature
from kernelproof._tensors import Tensor, TensorSpec

from ..backend import Checkpoint, Sources, carry_on
from .program import Launch, Target


class Computed(NamedTuple):
    """An Execution whose outputs are still on the GPU."""

    outputs: tuple[CudaTensor, ...]
    kernel: str
    seconds: float


class Accelerator(ABC):
    """All that touches a CudaTensor happens within stream(), and in order."""

    def run(
        self,
        signature: Signature[Any],
        inputs: Sources,
        checkpoint: Checkpoint = carry_on,
        kernel: str | None = None,
        pinned: bool = False,
        poison: bool = True,
    ) -> Execution:
        with self.stream():
            outputs, name, seconds = self.compute(signature, inputs, checkpoint, kernel, poison)
            return Execution(tuple(self.fetch(output, pinned) for output in outputs), self.device, name, seconds)

    def self_test(self) -> None:
        """Compiles and runs a small kernel, which fails if the driver or the compiler does not suit this GPU."""
        with self.stream():
            self.fetch(self.place(Fill("sequence", (4,))))

    @property
    @abstractmethod
    def device(self) -> Device: ...

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @abstractmethod
    def stream(self) -> AbstractContextManager[None]:
        """Selects this GPU and a stream that no other call is using, and turns CUDA's errors into ours."""

    @abstractmethod
    def aside(self) -> AbstractContextManager[None]:
        """Within stream(), selects a second stream, whose small launches and copies overtake the work on the first."""

    @abstractmethod
    def sparing_memory(self) -> AbstractContextManager[None]:
        """Afterwards gives the driver back the memory that has been used and let go, unless that is little."""

    @abstractmethod
    def compute(
        self,
        signature: Signature[Any],
        inputs: Sources,
        checkpoint: Checkpoint,
        kernel: str | None = None,
        poison: bool = True,
    ) -> Computed:
        """With `poison`, the outputs and the scratch start as NaN."""

    def launcher(self, signature: Signature[Any], library: TensorLibrary) -> Launcher:
        """It works on the library's current stream, not within stream()."""
        raise NotImplementedError

    @abstractmethod
    def place(self, tensor: Tensor) -> CudaTensor:
        """Uploads an array or makes a Fill. A tensor that is here already stays as it is."""

    @abstractmethod
    def dense(self, tensor: CudaTensor) -> CudaTensor:
        """The tensor itself if it is row-major and on a 256-byte boundary, or else a copy that is."""

    @abstractmethod
    def allocate(self, spec: TensorSpec, byte: int | None = None) -> CudaTensor:
        """Every byte is set to `byte`, if that is given."""

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Its arguments hold addresses, not Buffers."""

    @abstractmethod
    def fetch(self, tensor: CudaTensor, pinned: bool = False) -> Array: ...

    @abstractmethod
    def mapped(self, nbytes: int) -> tuple[Array, int]:
        """Host bytes that kernels can read and write, and their address. That is the quickest way for a few."""

    @abstractmethod
    def wait(self) -> None:
        """Returns once all that was launched has run."""

    @abstractmethod
    def pinned_array(self, spec: TensorSpec) -> Array:
        """Host memory that needs no staging on its way to or from the GPU, while there is some to spare."""
