"""What a call accepts and refuses, and what it leaves alone."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import kernelproof as kp
from tests.support.servers import running_server

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.torch


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.last, self.calls = nn.BatchNorm1d(8), None, nn.Buffer(torch.ones(8))

    def forward(self, x):
        self.last = self.norm(x.mul_(2)).index_add(0, torch.zeros(16, dtype=torch.long, device=x.device), x)
        return self.last * self.calls.add_(1)


def switches():
    backends = torch.backends
    return (
        (backends.cudnn.enabled, backends.mkldnn.enabled, backends.cudnn.deterministic, backends.cudnn.allow_tf32),
        (backends.cuda.flash_sdp_enabled(), backends.cuda.matmul.allow_tf32, torch.get_deterministic_debug_mode()),
    )


def random_states(device):
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])]


@pytest.mark.parametrize(("dtype", "fault"), [(torch.float32, 1), (torch.float64, 0)])
def test_a_call_repeats_its_report_and_changes_nothing(dtype, fault, device):
    module, x = Stateful().to(device, dtype), torch.randn(16, 8).to(device, dtype)
    y = copy.deepcopy(module)(x.clone()).detach()
    y[3:] += fault
    watched = [x, y, *module.state_dict().values()]
    before = [tensor.clone() for tensor in watched] + random_states(device)
    settings, numpy_state = switches(), np.random.get_state()[1].copy()
    for function in (module, lambda x: module(x)):
        first, second = (kp.verify(function, x, actual=y) for _ in range(2))
        assert (first, first.passed) == (second, not fault)
    assert all(map(torch.equal, before, watched + random_states(device)))
    assert (module.last, switches()) == (None, settings)
    assert np.array_equal(np.random.get_state()[1], numpy_state)


def test_precision_switches_still_follow_their_parent_after_a_verdict():
    x, backends = torch.randn(8), torch.backends
    before = backends.mkldnn.conv.fp32_precision
    with backends.flags(fp32_precision="tf32"):
        kp.assert_correct(lambda x: x.cumsum(0), x, actual=x.cumsum(0))
        assert backends.mkldnn.conv.fp32_precision == "tf32"
    assert backends.mkldnn.conv.fp32_precision == before


def test_the_callers_dispatch_mode_takes_no_part_in_the_reference():
    class Faulty(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            return result * 1.01 if op is torch.ops.aten.tan.default else result

    x = torch.rand(8)
    with Faulty():
        assert kp.verify(torch.tan, x, actual=x.tan()).verdict == "wrong"


def test_integers_are_exact_beyond_float64_and_under_any_default_dtype():
    keys = torch.arange(8) + 2**60
    torch.set_default_dtype(torch.bfloat16)
    try:
        verdicts = [kp.verify(lambda keys: keys + 3, keys, actual=keys + step).verdict for step in (3, 4)]
    finally:
        torch.set_default_dtype(torch.float32)
    assert verdicts == ["pass", "wrong"]


def test_a_function_is_judged_here_whichever_client_is_used():
    x = torch.randn(4, 10)
    with running_server() as server:
        target = server.target
    with kp.Client(target) as client:  # The node has stopped, so any call to it would fail.
        assert client.assert_correct(F.normalize, x, actual=F.normalize(x))
        with pytest.raises(AssertionError, match="WRONG: normalize"):
            client.assert_correct(F.normalize, x, actual=x + 1)


def test_a_timeout_ends_a_verdict():
    with kp.Client("local", timeout=1e-9) as client, pytest.raises(kp.DeadlineExceeded):
        client.verify(F.normalize, torch.ones(2, 2), actual=torch.ones(2, 2))


def test_inputs_may_be_arrays_numbers_and_containers():
    def function(pair, power, flag):
        return {"sum": pair[0] + pair[1] ** power, "mask": pair[0] > 0 if flag else None}

    a, b = np.random.default_rng(0).random((2, 50), np.float32) - 0.5
    kp.assert_correct(function, [a, b], 2, True, actual={"sum": a + b**2, "mask": a > 0})


def test_the_function_is_traced_in_the_callers_modes():
    module, x = nn.Sequential(nn.Linear(32, 32), nn.GELU()), torch.randn(8, 32)
    with torch.inference_mode():
        kp.assert_correct(module, x, actual=module(x))
    with torch.autocast("cpu"):
        kp.assert_correct(module, x, actual=module(x))
    kp.assert_correct(torch.compile(module), x, actual=module(x))


def test_out_dtype_says_what_is_due():
    x = torch.randn(4, 100)
    assert kp.verify(F.normalize, x, actual=F.normalize(x).half()).verdict == "imprecise"
    kp.assert_correct(F.normalize, x, actual=F.normalize(x).half(), out_dtype="float16")


def test_shapes_are_checked_and_an_empty_output_is_noted():
    x = torch.randn(4, 10)
    assert kp.verify(F.normalize, x, actual=F.normalize(x).T).findings[0].kind == "shape"
    assert kp.verify(F.normalize, x[:0], actual=torch.ones(0, 10)).findings[0].kind == "weak_inputs"


def branch(x):
    return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (nn.Dropout(), r"the step \w+ draws random numbers.*eval\(\)"),
        (lambda x: x + torch.randn_like(x), r"the step randn_like \(test_calling.py, line \d+\) draws random"),
        (branch, r"cannot be traced at .*test_calling.py, line \d+.*torch.where"),
        (lambda x: torch.tensor(np.sin(x.numpy())), r"cannot be traced at .*test_calling.py, line \d+"),
        (lambda x: x @ x, r"cannot be traced at mm \(test_calling.py"),
        (lambda x: None, "returns no tensor"),
        (torch.fft.fft, "view_as_real"),
    ],
)
def test_a_function_that_cannot_be_judged_is_refused(function, words):
    with pytest.raises(kp.InvalidArgument, match=words):
        kp.verify(function, torch.randn(2, 3), actual=torch.ones(2, 3))


def test_an_output_that_overwrote_its_input_is_refused_unless_it_is_a_view():
    x = torch.randn(4, 10)
    kp.assert_correct(lambda x: x.T[1:], x, actual=x.T[1:])
    with pytest.raises(kp.InvalidArgument, match="shares memory"):
        kp.verify(F.relu, x, actual=x.abs_())


def test_without_pytorch_a_function_is_refused():
    code = "import sys, kernelproof as kp; sys.modules['torch'] = None; kp.verify(abs, 1.0, actual=1.0)"
    assert "pip install torch" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_an_index_out_of_range_is_refused_and_leaves_the_device_usable(device):
    x, indices = torch.randn(4, 3, device=device), torch.tensor([1, 4], device=device)
    for function in (lambda x, i: x[i], lambda x, i: F.embedding(i, x), lambda x, i: x.index_select(0, i)):
        with pytest.raises(kp.InvalidArgument, match="index 4 is out of range"):
            kp.verify(function, x, indices, actual=x[:2].clone())
    kp.assert_correct(lambda x, i: x[i - 2], x, indices, actual=x[indices - 2])


def test_a_dict_of_outputs_is_matched_by_key():
    def function(x):
        return {"u": x.exp(), "v": x.sin()}

    x = torch.randn(8, 8)
    assert kp.verify(function, x, actual={"v": x.sin(), "u": x.exp()})
    assert not kp.verify(function, x, actual={"v": x.exp(), "u": x.sin()})
    with pytest.raises(kp.InvalidArgument, match=r"^actual: expected the function's keys"):
        kp.verify(function, x, actual={"u": x.exp(), "w": x.sin()})
