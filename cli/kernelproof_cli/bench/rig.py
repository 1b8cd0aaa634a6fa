"""Times all that one call launches on a GPU, beside PyTorch and against the GPU's measured limits."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from kernelproof import Conv, Matmul
from kernelproof._dtypes import BFLOAT16, FLOAT32, DType
from kernelproof._problem import Problem
from kernelproof._signature import Signature, signature_of
from kernelproof._tensors import TensorSpec
from kernelproof_server.backend import Backend
from kernelproof_server.cuda import catalogue
from kernelproof_server.cuda.gpu import BoundProgram, Gpu

from ..fills import filled, normal_fill
from .results import Row
from .timing import copy_bandwidth, device_seconds

_MATMUL_SIZE = 4096


class Rig:
    def __init__(self, gpu: Backend) -> None:
        assert isinstance(gpu, Gpu)
        self._gpu = gpu
        self.peer: Any = _find_peer()
        with gpu.stream():
            self.limits = {"bandwidth": copy_bandwidth()}

    def measure(self, group: str, problem: Problem, verdict: str) -> Row:
        signature = problem.signature
        kernel, program = catalogue.plan(signature, self._gpu.target)
        row = Row(group, problem.name, str(signature), kernel, verdict)
        if verdict != "pass":
            return row
        with self._gpu.stream():
            memory = [None if tensor is None else self._gpu.place(tensor) for tensor in problem.tensors]
            bound = BoundProgram(self._gpu, program, signature.outputs, memory, poison=False)
            seconds = device_seconds(bound.launch)
            limited_by, least = max(self._least_seconds(signature).items(), key=lambda item: item[1])
            row = replace(row, seconds=seconds, limited_by=limited_by, share_of_limit=least / seconds)
            if self.peer is None:
                return row
            with self.peer.on_current_stream(_arithmetic(signature) == "tf32"):
                peer_seconds = device_seconds(self.peer.work_for(signature, memory))
        return replace(row, peer_seconds=peer_seconds, speedup=peer_seconds / seconds)

    def _least_seconds(self, signature: Signature[Any]) -> dict[str, float]:
        least = {"bandwidth": signature.nbytes / self.limits["bandwidth"]}
        if multiply_adds := signature.own_work.multiply_adds:
            if _arithmetic(signature) not in self.limits:
                self.limits[_arithmetic(signature)] = 2 * _MATMUL_SIZE**3 / self._matmul_seconds(signature)
            least["flops"] = 2 * multiply_adds / self.limits[_arithmetic(signature)]
        return least

    def _matmul_seconds(self, like: Signature[Any]) -> float:
        """The faster of a large product by our own kernel and by the peer's, in the same arithmetic."""
        size, dtype = _MATMUL_SIZE, like.data_dtype
        if like.quantized:
            return self._eight_bit_seconds(like.input(0).dtype)
        specs = [TensorSpec((1, size, size), dtype), TensorSpec((size, 1, size), dtype)]
        precision = "tf32" if _arithmetic(like) == "tf32" else "ieee"
        product = signature_of(Conv(layout="channels_last", precision=precision), specs)
        operand = self._gpu.place(normal_fill((size, size), dtype.name, 0))
        program = catalogue.plan(product, self._gpu.target)[1]
        seconds = device_seconds(BoundProgram(self._gpu, program, product.outputs, [operand, operand]).launch)
        if self.peer is None:
            return seconds
        with self.peer.on_current_stream(_arithmetic(like) == "tf32"):
            return min(seconds, device_seconds(self.peer.matmul(dtype.name, size)))

    def _eight_bit_seconds(self, dtype: DType) -> float:
        """PyTorch has no one product of such data, so this times only ours."""
        problem = filled("", Matmul(transpose_w=True), [(_MATMUL_SIZE, _MATMUL_SIZE)] * 2, dtype)
        signature = replace(problem, out_dtype=BFLOAT16).signature
        memory = [None if tensor is None else self._gpu.place(tensor) for tensor in problem.tensors]
        program = catalogue.plan(signature, self._gpu.target)[1]
        return device_seconds(BoundProgram(self._gpu, program, signature.outputs, memory).launch)


def _arithmetic(signature: Signature[Any]) -> str:
    if signature.quantized:
        return signature.input(0).dtype.name
    tf32 = getattr(signature.op, "precision", None) == "tf32" and signature.data_dtype == FLOAT32
    return "tf32" if tf32 else signature.data_dtype.name


def _find_peer() -> ModuleType | None:
    try:
        import torch
    except ImportError:
        return None
    from . import peer

    return peer if torch.cuda.is_available() else None
