"""Default sweeps of PyTorch's own CPU ops. What PyTorch cannot express is skipped."""

import pytest

import kernelproof as kp
from tests.ops.record import record_of

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.mark.slow
def test_pytorchs_conv_passes_but_where_it_contradicts_itself(torch):
    """On some CPUs oneDNN has real faults, and docs/scorecard.md lists them. They are far beyond any rounding."""
    conv = record_of(kp.Conv).in_pytorch
    result = kp.sweep(conv, kp.Conv, tensors="torch")
    assert result.ran == 200
    assert result.failed <= 5, str(result)
    for failure in result.failures:
        worst = failure.report.worst[0]
        doubles = [torch.from_numpy(array.astype("float64")) for array in failure.inputs]
        in_float64 = conv(failure.op, *doubles)[worst.index].item()
        assert worst.expected == pytest.approx(in_float64, nan_ok=True), str(failure)
        assert worst.actual != pytest.approx(in_float64, rel=0.05, abs=0.05, nan_ok=True), str(failure)


@pytest.mark.parametrize("cases", [60, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("op", [kp.Pool, kp.Elementwise, kp.TopK])
def test_pytorch_passes(op, cases):
    result = kp.sweep(record_of(op).in_pytorch, op, cases=cases, tensors="torch")
    assert result, str(result)
    assert result.ran >= 50


def test_a_torch_failure_reproduces(torch):
    def kernel(op, a):
        return a.relu_()

    [failure] = kp.sweep(kernel, kp.Elementwise("relu"), cases=10, tensors="torch", dtypes=torch.bfloat16).failures
    with pytest.raises(AssertionError, match="an input changed"):
        exec(failure.snippet, {"kernel": kernel})
