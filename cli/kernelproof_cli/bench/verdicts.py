"""Time to a verdict, beside checking by hand: PyTorch in float64 on the CPU, then assert_close."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import kernelproof as kp
from kernelproof._problem import Problem

from ..ops import workloads_for
from .comparison import Comparison, median_seconds


def measure_verdicts(group: str, problem: Problem, references: Sequence[str]) -> list[Comparison]:
    """The GPU reference is given tensors that are already on the GPU."""
    if importlib.util.find_spec("torch") is None:
        raise kp.InvalidArgument("GROUPS: verify is measured beside PyTorch, which is not installed")
    import torch

    if "gpu" in references and not torch.cuda.is_available():
        raise kp.Unavailable("GROUPS: verify-gpu needs a GPU, and PyTorch with CUDA")
    signature, client = problem.signature, kp.Client("local")
    dtype = getattr(torch, signature.data_dtype.name)
    generator = torch.Generator().manual_seed(0)  # far quicker than a Fill, on the host
    inputs = [torch.randn(spec.shape, generator=generator).to(dtype) for spec in signature.inputs if spec]

    def expected() -> tuple[Any, ...]:
        result = workloads_for(problem.op).in_pytorch(signature, [tensor.double() for tensor in inputs])()
        outputs = zip(result if isinstance(result, tuple) else [result], signature.outputs, strict=True)
        return tuple(output.to(getattr(torch, spec.dtype.name)) for output, spec in outputs)

    def verifier(reference: str, place: str) -> Callable[[], object]:
        outputs = tuple(output.to(place) for output in actual)
        placed = [tensor.to(place) for tensor in inputs]
        verify = partial(client.verify, problem.op, *placed, actual=outputs, reference=reference)
        if not (report := verify()):
            raise kp.Error(f"PyTorch's float64 answer does not pass, so there is nothing to time:\n{report}")
        return verify

    actual = expected()
    on_cpu = {"verify": verifier("cpu", "cpu")} if "cpu" in references else {}
    *times, baseline = median_seconds(*on_cpu.values(), lambda: torch.testing.assert_close(actual, expected()))
    seconds = dict(zip(on_cpu, times, strict=True))
    if "gpu" in references:
        [seconds["verify-gpu"]] = median_seconds(verifier("gpu", "cuda"), repeats=15)
    return [
        Comparison(f"{name} {group}", problem.name, ours, baseline, "s", "float64 and assert_close")
        for name, ours in seconds.items()
    ]
