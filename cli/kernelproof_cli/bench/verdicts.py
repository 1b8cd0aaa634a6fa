"""Time to a default verdict, beside checking by hand on the same device: PyTorch in float64, then assert_close."""

from functools import partial
from typing import Any

import kernelproof as kp
from kernelproof._problem import Problem

from ..ops import workloads_for
from ..output import remark
from .comparison import Comparison, median_seconds, torch_for

DEVICES = {"verify": "cpu", "verify-gpu": "cuda"}
_REPEATS = {"cpu": 3, "cuda": 7}


def measure_verdict(name: str, group: str, problem: Problem) -> Comparison:
    """`name` is one of DEVICES, and says where the tensors lie."""
    device, signature = DEVICES[name], problem.signature
    torch = torch_for(name, on_gpu=device == "cuda")
    # This is far quicker than a Fill, on the host.
    normal = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device)
    inputs = [normal(spec.shape).to(getattr(torch, spec.dtype.name)) for spec in signature.inputs if spec]

    def expected() -> tuple[Any, ...]:
        result = workloads_for(problem.op).in_pytorch(signature, [tensor.double() for tensor in inputs])()
        outputs = zip(result if isinstance(result, tuple) else [result], signature.outputs, strict=True)
        return tuple(output.to(getattr(torch, spec.dtype.name)) for output, spec in outputs)

    actual = expected()
    verify = partial(kp.Client("local").verify, problem.op, *inputs, actual=actual)
    if not (report := verify()):
        raise kp.Error(f"PyTorch's float64 answer does not pass, so there is nothing to time:\n{report}")
    if device == "cuda" and report.reference != "gpu":
        remark(f"{group} {problem.name}: the verdict came from the CPU's reference")
    # Both sides end by reading their answer on the host, so a GPU has finished.
    ours, by_hand = median_seconds(
        verify, lambda: torch.testing.assert_close(actual, expected()), repeats=_REPEATS[device]
    )
    return Comparison(f"{name} {group}", problem.name, ours, by_hand, "s", f"float64 and assert_close on {device}")
