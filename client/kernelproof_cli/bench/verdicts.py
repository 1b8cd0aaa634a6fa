"""Time to a verdict, beside checking by hand: PyTorch in float64 on the CPU, then assert_close."""

import importlib.util
from typing import Any

import kernelproof as kp
from kernelproof._problem import Problem
from kernelproof_server.inputs import host_inputs

from .comparison import Comparison, median_seconds


def measure_verdict(group: str, problem: Problem) -> Comparison:
    if importlib.util.find_spec("torch") is None:
        raise kp.InvalidArgument(f"GROUPS: {group} is measured beside PyTorch, which is not installed")
    import torch

    from .torch_ops import eager_equivalent

    signature, client = problem.signature, kp.Client("local")
    dtype = getattr(torch, signature.data_dtype.name)
    arrays = [array for array in host_inputs(problem.inputs) if array is not None]
    inputs = [torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype) for array in arrays]

    def expected() -> Any:
        result: Any = eager_equivalent(signature, [tensor.double() for tensor in inputs])()
        if isinstance(problem.op, kp.TopK):
            return result.values.to(dtype), result.indices
        if isinstance(problem.op, kp.Conv | kp.Pool) and signature.geometry.channels_last:
            result = result.movedim(1, -1)
        return result.to(dtype).reshape(signature.outputs[0].shape)

    actual = expected()
    if not (report := client.verify(problem.op, *inputs, actual=actual)):
        raise kp.Error(f"PyTorch's float64 answer does not pass, so there is nothing to time:\n{report}")
    ours, baseline = median_seconds(
        lambda: client.verify(problem.op, *inputs, actual=actual),
        lambda: torch.testing.assert_close(actual, expected()),
    )
    return Comparison(group, problem.name, ours, baseline, "s", "float64 and assert_close")
