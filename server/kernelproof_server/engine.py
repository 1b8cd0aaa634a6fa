"""Runs and verifies calls. It is the embedded transport, and all that the gRPC service needs behind it."""

import contextlib
import time
from collections.abc import Iterator

from kernelproof._errors import ResourceExhausted, Unavailable
from kernelproof._report import Report
from kernelproof._transport import Actual, Call, Criteria, Execution, NodeInfo, as_device
from kernelproof._version import __version__

from .backend import Backend, Checkpoint, Sources, carry_on, host_device
from .cpu import CpuBackend
from .cuda import find_gpus
from .inputs import host_inputs
from .verify import judge


class Engine:
    """Thread-safe. `device` confines it to one GPU, or to the CPU; every engine can compute on the CPU."""

    def __init__(self, device: str = "auto") -> None:
        self._confined_to = as_device(device)

    def info(self) -> NodeInfo:
        gpus = self._gpus()[0]
        return NodeInfo(__version__, (*(gpu.device for gpu in gpus.values()), host_device()))

    def run(self, call: Call, checkpoint: Checkpoint = carry_on) -> Execution:
        signature, backend = call.signature, self.backend(call.device)
        with _host_memory():
            return backend.run(signature, _sources(call), checkpoint)

    def verify(
        self, call: Call, actual: Actual | None, criteria: Criteria, checkpoint: Checkpoint = carry_on
    ) -> Report:
        signature, started = call.signature, time.perf_counter()
        device, kernel, timings = host_device(), None, {}
        with _host_memory():
            inputs = host_inputs(_sources(call), checkpoint)
            if actual is None:
                execution = self.backend(call.device).run(signature, inputs, checkpoint)
                actual, device, kernel = execution.outputs, execution.device, execution.kernel
                timings["kernel"] = execution.seconds
            judging = time.perf_counter()
            judgement = judge(signature, inputs, actual, criteria, checkpoint)
        finished = time.perf_counter()
        return Report(
            verdict=judgement.verdict,
            problem=str(signature),
            stats=judgement.stats,
            worst=judgement.worst,
            findings=judgement.findings,
            error_map=judgement.error_map,
            device=device,
            kernel=kernel,
            reference=criteria.reference,
            timings=timings | {"verify": finished - judging, "total": finished - started},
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

    def _gpus(self) -> tuple[dict[int, Backend], str]:
        if self._confined_to == "cpu":
            return {}, "this node was started with --device cpu"
        gpus, why_none = find_gpus()
        only = _gpu_index(self._confined_to)
        chosen = {index: gpu for index, gpu in enumerate(gpus) if only in (None, index)}
        return chosen, why_none or f"{self._confined_to} is not among this machine's {len(gpus)} GPU(s)"


def _sources(call: Call) -> Sources:
    """With None for a bias that was left out."""
    return [*call.inputs, None][: len(call.signature.inputs)]


def _gpu_index(device: str) -> int | None:
    return int(device.partition(":")[2]) if ":" in device else None


@contextlib.contextmanager
def _host_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ResourceExhausted(f"out of host memory: {error}") from None
