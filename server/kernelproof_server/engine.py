"""Runs and verifies calls. It is the embedded transport, and all that the gRPC service needs behind it."""

import contextlib
import time
import warnings
from collections.abc import Iterator

from kernelproof._call import Actual, Call, Execution, as_device
from kernelproof._criteria import Criteria
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._errors import DeviceError, ResourceExhausted, Unavailable
from kernelproof._libraries import Launcher, TensorLibrary
from kernelproof._report import Report
from kernelproof._transport import NodeInfo
from kernelproof._version import __version__

from .backend import Backend, Checkpoint, Sources, carry_on, host_device
from .cancellation import cancelled_by
from .cpu import CpuBackend
from .cuda import find_gpus
from .cuda.accelerator import Accelerator
from .verification import verify_on_cpu, verify_on_gpu


class Engine:
    """Thread-safe. `device` confines it to one GPU, or to the CPU; every engine can compute on the CPU.

    With `pinned`, a GPU's outputs land in pinned memory. That suits a server, which soon lets go of them.
    """

    def __init__(self, device: str = "auto", pinned: bool = False) -> None:
        self._confined_to, self._pinned = as_device(device), pinned

    def info(self) -> NodeInfo:
        gpus = self._gpus()[0]
        return NodeInfo(__version__, (*(gpu.device for gpu in gpus.values()), host_device()))

    def run(self, call: Call, checkpoint: Checkpoint = carry_on) -> Execution:
        signature, backend = call.signature, self.backend(self._nearest(call.device, call.tensors))
        with _host_memory():
            if isinstance(backend, Accelerator):
                # A node keeps its memory for the next call. In the caller's process, another library may need it.
                with contextlib.nullcontext() if self._pinned else backend.sparing_memory():
                    return backend.run(signature, call.tensors, checkpoint, pinned=self._pinned, poison=call.poison)
            return backend.run(signature, call.tensors, checkpoint)

    def launcher(self, call: Call, index: int, library: TensorLibrary) -> Launcher | None:
        """Queues calls like this one on the caller's stream of that GPU. It is None if they are to run elsewhere."""
        gpu = self._gpus()[0].get(index) if call.device != "cpu" else None
        if not isinstance(gpu, Accelerator) or _gpu_index(call.device) not in (None, index):
            return None
        return gpu.launcher(call.signature, library)

    def verify(
        self, call: Call, actual: Actual | None, criteria: Criteria, checkpoint: Checkpoint = carry_on
    ) -> Report:
        signature, started = call.signature, time.perf_counter()
        tensors = (*call.tensors, *(actual or ()))
        device = self._nearest(call.device, tensors)
        backend = self.backend(device) if actual is None else None
        arguments = signature, call.tensors, backend, actual, criteria, checkpoint
        with _host_memory(), cancelled_by(checkpoint):
            done = None
            if criteria.reference in ("gpu", "both"):
                with (gpu := self.reference_gpu(device)).sparing_memory():
                    done = verify_on_gpu(gpu, *arguments)
            elif criteria.reference == "auto" and (holder := self._holder(device, tensors)):
                with _or_on_the_cpu(), holder.sparing_memory():
                    done = verify_on_gpu(holder, *arguments)
            done = done or verify_on_cpu(*arguments)
        judgement, finished = done.judgement, time.perf_counter()
        timings = {} if done.kernel is None else {"kernel": done.kernel_seconds}
        return Report(
            verdict=judgement.verdict,
            problem=str(signature),
            stats=judgement.stats,
            worst=judgement.worst,
            findings=judgement.findings,
            error_map=judgement.error_map,
            device=done.device,
            kernel=done.kernel,
            reference=judgement.reference,
            timings=timings | {"verify": finished - done.judging_since, "total": finished - started},
        )

    def close(self) -> None:
        """Devices are shared by the whole process, so there is nothing to release."""

    def backend(self, device: str) -> Backend:
        """Raises Unavailable if a GPU is asked for and is not there: only "auto" falls back to the CPU."""
        if device == "cpu":
            return CpuBackend()
        gpus, why_none = self._gpus()
        if not gpus:
            if device == "auto" and self._confined_to in ("auto", "cpu"):
                return CpuBackend()
            raise Unavailable(f"device: no GPU is available: {why_none}")
        index = _gpu_index(device)
        if index is not None and index not in gpus:
            raise Unavailable(f"device: there is no {device} here, only {', '.join(f'cuda:{i}' for i in gpus)}")
        return gpus[min(gpus) if index is None else index]

    def reference_gpu(self, device: str) -> Accelerator:
        """The call's own GPU, or the first if its kernel is to run on the CPU."""
        gpus, why_none = self._gpus()
        gpu = self.backend("cuda" if device == "cpu" else device) if gpus else None
        if not isinstance(gpu, Accelerator):
            raise Unavailable(f"reference: no GPU is available: {why_none}")
        return gpu

    def _nearest(self, device: str, tensors: Sources) -> str:
        """Where the GPU is left open, the one that already holds a tensor."""
        holders = [tensor.device for tensor in tensors if isinstance(tensor, CudaTensor)]
        if holders and device in ("auto", "cuda") and holders[0] in self._gpus()[0]:
            return f"cuda:{holders[0]}"
        return device

    def _holder(self, device: str, tensors: Sources) -> Accelerator | None:
        """The call's own GPU, if it already holds one of the tensors."""
        index = _gpu_index(device)
        if index is None or not any(isinstance(tensor, CudaTensor) and tensor.device == index for tensor in tensors):
            return None
        gpu = self._gpus()[0].get(index)
        return gpu if isinstance(gpu, Accelerator) else None

    def _gpus(self) -> tuple[dict[int, Backend], str]:
        if self._confined_to == "cpu":
            return {}, "this node was started with --device cpu"
        gpus, why_none = find_gpus()
        only = _gpu_index(self._confined_to)
        chosen = {index: gpu for index, gpu in enumerate(gpus) if only in (None, index)}
        return chosen, why_none or f"{self._confined_to} is not among this machine's {len(gpus)} GPU(s)"


def _gpu_index(device: str) -> int | None:
    return int(device.partition(":")[2]) if ":" in device else None


@contextlib.contextmanager
def _or_on_the_cpu() -> Iterator[None]:
    """Gives up on a GPU that the caller did not ask for. A full card is usual in training, and needs no warning."""
    try:
        yield
    except ResourceExhausted:
        pass
    except DeviceError as error:
        warnings.warn(f"kernelproof judges on the CPU, since the GPU failed: {error}", RuntimeWarning, stacklevel=1)


@contextlib.contextmanager
def _host_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ResourceExhausted(f"out of host memory: {error}") from None
