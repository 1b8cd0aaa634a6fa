"""Honest kernels pass, cheaper arithmetic is imprecise, and a bound that tells nothing is inconclusive."""

import copy
import itertools
import math

import pytest

import kernelproof as kp

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.torch


def kinds(report):
    return [finding.kind for finding in report.findings]


def in_float32(function, *inputs):
    """A kernel that computes in float32 and rounds once."""
    outputs = copy.deepcopy(function).float()(*(x.float() for x in inputs))
    return torch.utils._pytree.tree_map(lambda y: y.to(inputs[0].dtype) if y.is_floating_point() else y, outputs)


MODULES = {
    "conv, norm and pool": (
        lambda: nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2)),
        (2, 4, 9, 9),
    ),
    "transposed conv": (lambda: nn.Sequential(nn.ConvTranspose1d(4, 8, 3, 2), nn.GroupNorm(2, 8)), (2, 4, 20)),
    "dropout in eval mode": (lambda: nn.Sequential(nn.Linear(40, 30), nn.Dropout(), nn.Softmax(1)).eval(), (8, 40)),
    "upsampling": (lambda: nn.Sequential(nn.Upsample(scale_factor=1.7), nn.ReLU(inplace=True)), (1, 2, 10, 10)),
    "lstm": (lambda: nn.LSTM(8, 8), (2, 3, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), (2, 6, 16)),
}


@pytest.mark.parametrize(("name", "dtype"), list(zip(MODULES, itertools.cycle([torch.bfloat16, torch.float32]))))
def test_a_module_passes_and_its_zeros_do_not(name, dtype, device):
    make, shape = MODULES[name]
    module, x = make().to(device, dtype), torch.randn(shape).to(device, dtype)
    with torch.backends.cudnn.flags(enabled=False):
        y = in_float32(module, x)
    kp.assert_correct(module, x, actual=y)
    if name not in ("lstm", "transformer"):  # Their many steps take long to search.
        assert kp.verify(module, x, actual=torch.utils._pytree.tree_map(torch.zeros_like, y)).verdict == "wrong"


def test_gradients_are_outputs_like_any_other(device):
    def gradients(q, k, v, dy):
        q, k, v = (one.detach().requires_grad_() for one in (q, k, v))
        return torch.autograd.grad(F.scaled_dot_product_attention(q, k, v, is_causal=True), (q, k, v), dy)

    inputs = (torch.randn(4, 1, 2, 32, 16) + 2).to(device, torch.bfloat16).unbind()
    dq, dk, dv = gradients(*inputs)
    kp.assert_correct(gradients, *inputs, actual=(dq, dk, dv))
    kp.assert_correct(gradients, *inputs, actual=(None, dk, None))
    report = kp.verify(gradients, *inputs, actual=(dq, dk, dv * 2))
    assert (report.findings[0].details["output"], kinds(report)[0]) == (2, "scale")
    assert "output 2 of 3" in report.problem
    assert "returns 3 tensors, but the kernel gave 2" in str(kp.verify(gradients, *inputs, actual=(dq, dk)))


def test_steps_in_place_and_lengths_that_depend_on_the_data():
    def function(x):
        x[::2].mul_(3)
        return x[x > 0] / x.max().item()

    x = torch.randn(10, 10)
    kp.assert_correct(function, x, actual=function(x.clone()))


def test_float64_is_held_to_float64():
    x = torch.randn(8, 100, dtype=torch.float64)
    assert kp.assert_correct(F.normalize, x, actual=F.normalize(x)).stats.resolution < 1e-13
    report = kp.verify(F.normalize, x, actual=F.normalize(x.float()).double())
    assert (report.verdict, kinds(report)) == ("imprecise", ["narrow_output"])


def test_special_values_must_be_met():
    def function(x):
        return x.softmax(-1).log() * 2

    x = torch.randn(8, 50)
    x[0, 0], x[1, :5] = math.nan, -math.inf
    kp.assert_correct(function, x, actual=function(x))
    assert "nan" in kinds(kp.verify(function, x, actual=function(x).nan_to_num(0, math.inf, -math.inf)))


def test_near_ties_are_counted_and_other_indices_must_be_exact():
    def best(x, w):
        return (x @ w).argmax(-1)

    x, w = torch.randn(500, 32).bfloat16(), torch.randn(32, 40).bfloat16()
    for indices in (best(x, w), best(x.float(), w.float()).int()):
        assert 0 < kp.assert_correct(best, x, w, actual=indices).findings[0].details["count"] < 150
    assert kp.verify(best, x, w, actual=best(x, w).roll(1)).verdict == "wrong"


def test_a_branch_that_few_runs_take_is_found():
    def function(x, w, bias):
        return torch.where(x @ w + bias > 0, 1.0, -1.0)

    inputs = [torch.randn(shape).bfloat16() for shape in ((1000, 16), (16, 300), (300,))]
    kp.assert_correct(function, *inputs, actual=function(*inputs))


def test_errors_that_each_fit_their_bound_fail_together():
    def function(x):
        return x * x.sigmoid()

    x = torch.randn(100, 100).bfloat16()
    report = kp.verify(
        function, x, actual=(function(x.float()) * (1 + 0.012 * torch.randn(100, 100).sign())).bfloat16()
    )
    assert report.verdict == "wrong"
    assert "rms" in kinds(report)


def test_a_bound_that_zeros_would_pass_is_inconclusive():
    def function(x):
        return (x + 1000) - 1000

    x = torch.rand(100).bfloat16()
    for actual in (x.clone(), torch.zeros_like(x)):
        report = kp.verify(function, x, actual=actual)
        assert (report.verdict, bool(report)) == ("inconclusive", False)
    assert "Try inputs" in str(report)
    assert "inconclusive" in report.to_html()


def test_an_answer_that_is_zero_passes_with_a_note():
    def function(x):
        return (x - x.mean(-1, keepdim=True)).mean(-1)

    x = torch.randn(4, 100)
    with pytest.warns(UserWarning, match="all but zero"):
        assert kinds(kp.assert_correct(function, x, actual=function(x))) == ["weak_inputs"]


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


def one_pass_norm(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * ((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()


def tf32(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


def running_sum(x):
    return torch.stack(list(itertools.accumulate(x)))


CHEAPER = {
    "narrow_steps": (norm, one_pass_norm, torch.bfloat16, 1),
    "cancellation": (norm, one_pass_norm, torch.float32, 300),
    "narrow_output": (norm, lambda x: norm(x.half().float()), torch.float32, 0),
    "tf32": (lambda x: (x @ x.T).sin(), lambda x: (tf32(x) @ tf32(x).T).sin(), torch.float32, 0),
    "half_accumulate": (lambda x: x.cumsum(0), running_sum, torch.float16, 0),
}


@pytest.mark.parametrize("kind", CHEAPER)
def test_cheaper_arithmetic_is_imprecise_and_hides_no_fault_once_allowed(kind):
    function, kernel, dtype, offset = CHEAPER[kind]
    x = (torch.randn(64, 128) + offset).to(dtype)
    y = kernel(x)
    report = kp.verify(function, x, actual=y)
    assert (report.verdict, kinds(report)) == ("imprecise", [kind])
    kp.assert_correct(function, x, actual=y, allow=kind)
    y[5] *= 1.25
    assert kp.verify(function, x, actual=y, allow=kind).verdict == "wrong"


def test_a_cast_of_the_inputs_is_found_within_a_long_sums_bound():
    def function(x, w):
        return (x @ w).sqrt()

    x, w = torch.rand(8, 4096), torch.rand(4096, 8)
    report = kp.verify(function, x, w, actual=function(x.half().float(), w.half().float()))
    assert (report.verdict, report.stats.mismatches) == ("imprecise", 0)


def test_a_tolerance_replaces_the_sampled_bound():
    x = torch.randn(8, 100)
    kp.assert_correct(norm, x, actual=norm(x) * 1.001, rtol=0.01, atol=1e-6)
    assert kp.verify(norm, x, actual=norm(x), rtol=0).verdict == "wrong"


def test_a_value_equals_a_constant_that_rounds_to_it():
    x = torch.randn(64).clamp(max=0.1)
    assert kp.verify(lambda x: x == 0.1, x, actual=x == 0.1)
    assert kp.verify(lambda x: x == 0.1, x, actual=x.double() == 0.1).verdict == "wrong"


def test_arithmetic_on_whole_numbers_is_exact():
    def quantise(x):
        return ((x / 0.05).round() + 100).clamp(0, 255).to(torch.uint8)

    x = torch.randn(1000)
    assert not kp.assert_correct(quantise, x, actual=quantise(x)).findings


@pytest.mark.parametrize(
    ("module", "problem"),
    [
        (nn.Conv2d(4, 4, 3, padding=1, groups=2), "Conv(padding=1, groups=2)"),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), "Pool('max'"),
        (nn.AvgPool2d(3, padding=1, count_include_pad=False), "Pool('avg'"),
    ],
)
def test_a_single_named_op_gets_that_ops_verdict(module, problem):
    x = torch.randn(2, 4, 9, 9)
    assert kp.assert_correct(module, x, actual=module(x)).problem.startswith(problem)


def test_a_single_product_gets_matmuls_verdict():
    x, w = torch.randn(5, 40), torch.randn(40, 6)
    assert kp.assert_correct(torch.matmul, x, w, actual=x @ w).problem.startswith("Matmul()")
