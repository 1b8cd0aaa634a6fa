"""Verdicts on expressions: regrouped chains, narrow steps, poles, ties, integer inputs and the resolution."""

import json
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

import kernelproof as kp
from benchmarks.scorecard.plain import evaluate
from benchmarks.scorecard.regrouped import REGROUPED
from kernelproof._dtypes import FLOATS, PROMOTED
from tests.support.expressions import SIZES, kinds, normal, notes, ties_away, with_zero_region

CPU = kp.Client("local", device="cpu")
HALVES = [np.float16, bfloat16]
TANH_GELU = "0.5 * a * (1 + tanh(0.7978845608028654 * (a + 0.044715 * a * a * a)))"


def in_steps(expression, *inputs):
    """PyTorch rounds the result of every step to the inputs' type."""
    from benchmarks.scorecard.pytorch import TORCH_FUNCTIONS, to_torch
    from kernelproof._tensors import as_array

    tensors = [to_torch(tensor, tensor.dtype, "cpu") for tensor in inputs]
    return as_array("output", evaluate(expression, tensors, TORCH_FUNCTIONS))


def inputs_for(expression, dtype, size=20_000):
    count = max("abcde".index(word) for word in "abcde" if word in expression.replace("abs", "")) + 1
    return [normal(size, dtype=dtype, seed=seed) for seed in range(count)]


@pytest.mark.torch
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("expression", REGROUPED)
def test_a_regrouped_chain_passes_and_its_faults_do_not(expression, dtype):
    op, inputs = kp.Elementwise(expression), inputs_for(expression, dtype)
    for form in (expression, *REGROUPED[expression]):
        actual = in_steps(form, *inputs)
        assert kp.verify(op, *inputs, actual=actual), form
    ulp = float(np.spacing(dtype.type(1))) * (2 if dtype == np.float64 else 1)  # the reference rounds too
    assert kp.verify(op, *inputs, actual=(actual.astype(float) * (1 + 5 * ulp)).astype(dtype)).verdict == "wrong"
    actual[np.argmax(np.abs(actual))] *= dtype.type(1 + 16 * ulp)
    assert kp.verify(op, *inputs, actual=actual).verdict == "wrong"


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_batch_norm_and_lerp_pass(dtype):
    import torch

    torch.manual_seed(0)
    x, y = (3 + torch.randn(2, 8, 32, 50)).to(getattr(torch, dtype))
    mean, variance, weight, bias = (torch.rand(4, 32) * 4).to(x.dtype)
    op, columns = kp.Elementwise("(a-b)/sqrt(c+1e-5)*d+e"), [part[:, None] for part in (mean, variance, weight, bias)]
    assert kp.verify(op, x, *columns, actual=torch.nn.functional.batch_norm(x, mean, variance, weight, bias))
    assert not kp.verify(
        op, x, *columns, actual=torch.nn.functional.batch_norm(x, mean, variance, weight, bias, eps=0.1)
    )
    for share in (0.1, 0.5, 0.9):
        assert kp.verify(kp.Elementwise(f"a+{share}*(b-a)"), x - 3, y, actual=torch.lerp(x - 3, y, share))


def test_a_chain_on_small_integers_is_not_taken_for_truncation():
    expression = "c * a * (a * b) * ((d + b) * (d / b))"
    for seed in range(0, 40, 4):
        inputs = [np.rint(3 * normal(2000, seed=seed + slot)).astype(np.float16) for slot in range(4)]
        with np.errstate(all="ignore"):
            assert kp.verify(kp.Elementwise(expression), *inputs, actual=evaluate(expression, inputs)), seed


def test_an_expanded_square_is_not_equivalent():
    a, b = 100 + normal(2000), 100 + normal(2000, seed=1)
    for expression in ("square(a - b)", "(a - b) * (a - b)"):
        assert not kp.verify(kp.Elementwise(expression), a, b, actual=a * a - 2 * a * b + b * b)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_gate_is_not_spread_so_erf_does_not_pass_for_tanh(dtype):
    a = normal(20_000, dtype=dtype)
    assert not kp.verify(kp.Elementwise(TANH_GELU), a, actual=CPU.run(kp.Elementwise("gelu"), a))


@pytest.mark.jax
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu", "gelu_tanh", "softplus", "mish", "hardswish"])
def test_jax_takes_narrow_steps(name, dtype):
    from benchmarks.scorecard.jax_functions import JAX_FUNCTIONS

    op, a = kp.Elementwise(name), 2 * normal(20_000, dtype=dtype)
    actual = np.array(JAX_FUNCTIONS[name](a))
    report = kp.verify(op, a, actual=actual)
    assert (report.verdict, kinds(report)) == ("imprecise", ["narrow_steps"])
    assert kp.verify(op, a, actual=actual, allow="narrow_steps")
    scaled = (actual.astype(float) * (1 + 2 * float(np.spacing(dtype(1))))).astype(dtype)
    actual[np.argmax(a)] *= dtype(1.04)
    for faulty in (scaled, actual):
        for allow in ((), "narrow_steps"):
            assert kp.verify(op, a, actual=faulty, allow=allow).verdict == "wrong"


@pytest.mark.jax
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["asin", "acos", "asinh", "acosh", "atanh", "exp2", "log2", "hardsigmoid"])
def test_the_other_functions_of_jax_take_narrow_steps_too(name, dtype):
    from benchmarks.scorecard.jax_functions import JAX_FUNCTIONS

    op, a = kp.Elementwise(name), normal(5000, dtype=dtype)
    actual = np.array(JAX_FUNCTIONS[name](a))
    assert kinds(kp.verify(op, a, actual=actual)) == ["narrow_steps"]
    assert kp.verify(op, a, actual=actual, allow="narrow_steps")
    assert kp.verify(op, a, actual=actual * dtype(1.03), allow="narrow_steps").verdict == "wrong"


@pytest.mark.torch
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("silu", "a * sigmoid(a)"),
        ("gelu_tanh", TANH_GELU),
        ("gelu", "a * 0.5 * (1 + erf(a / 2 ** 0.5))"),
        ("hardswish", "a * clip(a + 3, 0, 6) / 6"),
    ],
)
def test_written_out_functions_take_narrow_steps_in_an_epilogue_too(name, steps, dtype):
    x, w = normal(2, 4, 40, 40, dtype=dtype), normal(8, 4, 1, 1, dtype=dtype, seed=1) / dtype(2)
    y = CPU.run(kp.Conv(), x, w)
    for op, inputs in ((kp.Elementwise(name), [y]), (kp.Conv(epilogue=f"{name}(y)"), [x, w])):
        assert kinds(kp.verify(op, *inputs, actual=in_steps(steps, y))) == ["narrow_steps"]
        assert kp.verify(op, *inputs, actual=in_steps(steps, y), allow="narrow_steps")


def test_a_float32_constant_in_float64_is_a_narrow_step():
    op, a = kp.Elementwise("gelu"), normal(2000, dtype=float)
    actual = 0.5 * a * (1 + special.erf(a * float(np.float32(0.5**0.5))))
    assert kinds(kp.verify(op, a, actual=actual)) == ["narrow_steps"]
    assert kp.verify(op, a, actual=actual, allow="narrow_steps")
    noisy = CPU.run(op, a) * (1 + 1e-9 * normal(2000, dtype=float, seed=1))
    assert kp.verify(op, a, actual=noisy, allow="narrow_steps").verdict == "wrong"


@pytest.mark.torch
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("allow", [(), "narrow_steps"])
def test_mistakes_and_noise_are_no_narrow_steps(dtype, allow):
    op, a = kp.Elementwise("gelu"), 2 * normal(20_000, dtype=dtype)
    assert kinds(kp.verify(op, a, actual=in_steps("gelu_tanh", a), allow=allow))[0] == "other_function"
    assert kp.verify(op, a, actual=in_steps(TANH_GELU, a), allow=allow).verdict == "wrong"
    noise = 1 + float(np.spacing(dtype(1))) * normal(20_000, seed=1) / 2
    report = kp.verify(op, a, actual=(CPU.run(op, a, out_dtype="float32") * noise).astype(dtype), allow=allow)
    assert report.verdict == "wrong"
    assert "narrow_steps" not in kinds(report)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "steps"),
    [("softplus", "log1p(exp(a))"), ("silu", "a / (1 + exp(-a))"), ("sigmoid", "1 / (1 + exp(-a))")],
)
def test_an_overflow_on_the_way_is_no_narrow_step(name, steps):
    a = 5 * normal(5000, dtype=np.float16)
    for allow in ((), "narrow_steps"):
        report = kp.verify(kp.Elementwise(name), a, actual=in_steps(steps, a), allow=allow)
        assert (report.verdict, kinds(report)[0]) == ("wrong", "overflow")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "epilogue",
    [
        *("y * rsqrt(y * y + 1e-12)", "y / sqrt(square(y) + 1e-12)", "y / (abs(y) + 1e-12)", "1 / y", "2 / y + 1"),
        *("y ** -1", "y ** -2", "rsqrt(y)", "log(abs(y))", "floor(y)"),
    ],
)
def test_a_zero_region_hides_nothing_behind_a_pole(epilogue, dtype):
    op, (x, w) = kp.Conv(epilogue=epilogue), with_zero_region(dtype)
    actual = CPU.run(op, x, w)
    assert kp.verify(op, x, w, actual=actual)
    for value in (12345, -1):
        actual[0, 1, 2, 2] = value
        assert kp.verify(op, x, w, actual=actual).verdict == "wrong"


@pytest.mark.parametrize("size", SIZES)
def test_a_pole_excludes_small_values_and_its_elements_are_counted(size):
    op, (a, b, c) = kp.Elementwise("1 / (a + b + c)"), (1 + np.abs(normal(size, seed=seed)) for seed in range(3))
    clear = kp.verify(op, a, b, c, actual=1 / (a + b + c))
    assert notes(clear) == {}
    a[:3], b[:3], c[:3] = 1, 2, -3
    actual = CPU.run(op, a, b, c)
    actual[:2] = 1e9, -1e9
    report = kp.verify(op, a, b, c, actual=actual)
    assert (report.verdict, notes(report)) == ("pass", {"weak_bound": {"count": 3}})
    assert report.stats.resolution == pytest.approx(clear.stats.resolution, rel=0.05)
    for value in (12345, np.nan):
        actual[0] = value
        assert kp.verify(op, a, b, c, actual=actual).verdict == "wrong"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", [kp.Elementwise("a"), kp.Elementwise("relu"), kp.Pool("max", 1)], ids=str)
def test_a_cast_sends_ties_to_even(op, dtype, size):
    x = (1 + np.arange(size, dtype=np.float32) % 256 / 256 * np.float32(np.spacing(dtype(1))) * 64).reshape(1, 1, -1)
    assert kp.verify(op, x, actual=x.astype(dtype), out_dtype=dtype)
    report = kp.verify(op, x, actual=ties_away(x, dtype), out_dtype=dtype)
    assert (report.verdict, report.findings[0].details) == ("wrong", {"rounding": "away from zero"})


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", [np.float32, *HALVES])
def test_a_sum_of_two_sends_ties_to_even(dtype, size):
    a, b = normal(size, dtype=dtype), normal(size, dtype=dtype, seed=1)
    assert kp.verify(kp.Elementwise("a + b"), a, b, actual=a + b)
    assert kinds(kp.verify(kp.Elementwise("a + b"), a, b, actual=ties_away(a.astype(float) + b, dtype)))[0] == "ties"


def test_float64_may_reach_16_bits_through_float32():
    a = np.array([1 + 2.0**-11 + 2.0**-40])
    for result, passes in ((1, True), (1 + 2.0**-10, True), (1 + 2.0**-9, False)):
        assert kp.verify(kp.Elementwise("a"), a, actual=np.float16([result]), out_dtype="float16").passed == passes


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("integer", ["bool", "uint8", "int16", "int32", "int64"])
def test_integers_are_promoted_as_in_pytorch(dtype, integer):
    import torch

    torch.manual_seed(0)
    a = torch.randn(50, 40).to(getattr(torch, dtype))
    b = (torch.randint(-5000, 5000, (40,)) * (torch.rand(40) < 0.7)).to(getattr(torch, integer))
    c = torch.randn(40)
    for expression, inputs in (
        ("a * b", (a, b)),
        ("a + b", (b, a[0, 0])),
        ("a * b + c", (a, b, c)),
        ("a * b", (b, 0.3)),
    ):
        op, actual = kp.Elementwise(expression), evaluate(expression, inputs)
        assert kp.verify(op, *inputs, actual=actual)
        assert kp.verify(op, *inputs, actual=actual * 1.1).verdict == "wrong"
        assert CPU.run(op, *inputs).dtype.name == str(actual.dtype).removeprefix("torch.")


@pytest.mark.parametrize("integer", PROMOTED, ids=str)
def test_the_cpu_kernels_take_integers_beside_a_float(integer):
    x, w = with_zero_region(np.float16)
    mask = (np.arange(10) % 3).astype(integer)
    assert CPU.check(kp.Conv(epilogue="relu(y) * a"), x, w, None, mask)
    assert CPU.check(kp.Elementwise("silu(a) * b"), x[..., :10], mask)
    with pytest.raises(kp.InvalidArgument, match=r"a: expected a dtype among float64.*integer arithmetic"):
        CPU.run(kp.Elementwise("a + b"), mask, mask)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("expression", ["abs(a)", "a * a", "tanh(a)"])
def test_a_common_factor_is_seen_from_the_resolution_up(expression, dtype, size):
    op, a = kp.Elementwise(expression), normal(size, dtype=dtype)
    report = CPU.check(op, a)
    resolution, ulp = report.stats.resolution, float(np.spacing(dtype.type(1)))
    assert ulp / 4 < resolution < 12 * ulp
    assert not kp.verify(op, a, actual=(CPU.run(op, a, out_dtype="float64") * (1 + 4 * resolution)).astype(dtype))
    assert f"resolution is {resolution:.2g}" in str(report)
    assert f"resolution is {resolution:.2g}" in report.to_html()
    assert json.loads(report.to_json())["stats"]["resolution"] == resolution


def test_the_resolution_of_selections_zeros_and_tolerances():
    x = normal(2, 3, 100)
    assert CPU.check(kp.TopK(3), x).stats.resolution == CPU.check(kp.Pool("max", 2), x).stats.resolution == 0
    assert 2.0**-12 < CPU.check(kp.Pool("max", 2), x, out_dtype="float16").stats.resolution < 2.0**-11
    assert CPU.check(kp.Elementwise("relu"), -np.abs(x)).stats.resolution == math.inf
    assert CPU.check(kp.Pool("avg", 2), x, rtol=0.01).stats.resolution == pytest.approx(0.01)
