"""Default sweeps of PyTorch's own CPU ops. What PyTorch cannot express is skipped."""

import operator

import pytest

import kernelproof as kp

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    import torch

    return torch


def moved(op, tensor, source, target):
    return tensor.movedim(source, target) if op.layout == "channels_last" else tensor


def conv(torch, op, x, w, bias=None):
    functional, even = torch.nn.functional, [min(pair) for pair in op.padding]
    rest = [side - min(pair) for pair in reversed(op.padding) for side in pair]
    x, w = functional.pad(moved(op, x, -1, 1), rest), moved(op, w, -1, 1)
    function = getattr(functional, f"conv{len(op.stride)}d")
    return moved(op, function(x, w, bias, op.stride, even, op.dilation, op.groups), 1, -1)


def pool(torch, op, x):
    x, padding, ndim = moved(op, x, -1, 1), [before for before, _ in op.padding], len(op.window)
    if any(before != after or 2 * before > taps for (before, after), taps in zip(op.padding, op.window, strict=True)):
        raise NotImplementedError
    if op.kind == "max" and x.is_floating_point():
        function = getattr(torch.nn.functional, f"max_pool{ndim}d")
        y = function(x, op.window, op.stride, padding, op.dilation, op.ceil_mode, op.return_indices)
        return tuple(moved(op, part, 1, -1) for part in y) if op.return_indices else moved(op, y, 1, -1)
    too_small = ndim == 3 and any(size < taps for size, taps in zip(x.shape[2:], op.window, strict=True))
    if op.kind != "avg" or max(op.dilation) > 1 or too_small:
        raise NotImplementedError
    function = getattr(torch.nn.functional, f"avg_pool{ndim}d")
    return moved(op, function(x, op.window, op.stride, padding, op.ceil_mode, op.count_include_pad), 1, -1)


def elementwise(torch, op, *inputs):
    functional = torch.nn.functional
    names = {**vars(torch), **vars(functional), "min": torch.minimum, "max": torch.maximum, "pow": operator.pow}
    names["gelu_tanh"] = lambda a: functional.gelu(a, approximate="tanh")
    return eval(op.expression, names | dict(zip("abcdef", inputs, strict=False)))


def topk(torch, op, x):
    return tuple(torch.topk(x, op.k, op.axis, op.largest, op.sorted))


def test_pytorchs_conv_passes_but_where_it_contradicts_itself(torch):
    """On some CPUs oneDNN has real faults, and docs/sweep.md shows them. They are far beyond any rounding."""
    result = kp.sweep(lambda op, *inputs: conv(torch, op, *inputs), kp.Conv, tensors="torch")
    assert result.ran == 200
    assert result.failed <= 5, str(result)
    for failure in result.failures:
        worst = failure.report.worst[0]
        doubles = [torch.from_numpy(array.astype("float64")) for array in failure.inputs]
        in_float64 = conv(torch, failure.op, *doubles)[worst.index].item()
        assert worst.expected == pytest.approx(in_float64, nan_ok=True), str(failure)
        assert worst.actual != pytest.approx(in_float64, rel=0.05, abs=0.05, nan_ok=True), str(failure)


@pytest.mark.parametrize(("kernel", "op"), [(pool, kp.Pool), (elementwise, kp.Elementwise), (topk, kp.TopK)])
def test_pytorch_passes(torch, kernel, op):
    result = kp.sweep(lambda op, *inputs: kernel(torch, op, *inputs), op, tensors="torch")
    assert result, str(result)
    assert result.ran >= 50


def test_a_torch_failure_reproduces(torch):
    def kernel(op, a):
        return a.relu_()

    [failure] = kp.sweep(kernel, kp.Elementwise("relu"), cases=10, tensors="torch", dtypes=torch.bfloat16).failures
    with pytest.raises(AssertionError, match="an input changed"):
        exec(failure.snippet, {"kernel": kernel})
