"""Faults from public bug reports, each with the first finding that leads to it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

import kernelproof as kp
from kernelproof import Elementwise, run

CONV, SWIGLU = kp.Conv(padding=1), Elementwise("silu(a) * b")
TANH_GELU = "0.5 * a * (1 + tanh(0.7978845608 * (a + 0.044715 * a * a * a)))"
FAULTS = []


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def operands(dtype=np.float32):
    return normal(2, 16, 10, 10, dtype=dtype), normal(16, 16, 3, 3, dtype=dtype)


def fault(kind, words):
    def add(make):
        FAULTS.append(pytest.param(kind, words, make, id=make.__name__))

    return add


def on_output(kind, words, name, change, dtype=np.float32):
    def make():
        return CONV, operands(dtype), change(run(CONV, *operands(dtype)))

    FAULTS.append(pytest.param(kind, words, make, id=name))


def wide_angles():
    return np.random.default_rng(0).permutation(np.geomspace(1, 1e7, 4000)).astype(np.float32)


@fault("input_range", "|a| is above about 1e+05")
def range_reduction_runs_out():
    a = wide_angles()
    turns = np.rint(a / (2 * np.pi))
    return Elementwise("sin"), [a], np.sin(np.where(a < 1e5, a, a - turns * np.float32(2 * np.pi)))


@fault("input_range", "largest errors lie where |a| is above")
def range_reduction_drifts():
    a = wide_angles().astype(np.float64)
    return Elementwise("sin"), [wide_angles()], np.sin(a * (1 - 1e-8)).astype(np.float32)


@fault("fast_math", "|a| is below about 0.1")
def tanh_cancels():
    a = 3 * normal(4000)
    return Elementwise("tanh"), [a], 1 - 2 / (np.exp(2 * a) + 1)


@fault("input_range", "a is 0 and b is 0")
def zero_to_the_zero():
    a, b = np.abs(normal(2000)), np.abs(normal(2000, seed=1))
    a[::97] = b[::194] = 0
    return Elementwise("a ** b"), [a, b], np.where(a == 0, 0, a**b)


@fault("input_range", "a is 0")
def zero_to_a_small_power():
    a, b = np.abs(normal(2000)) + 0.1, np.full(2000, 0.01, np.float32)
    a[::97] = 0
    return Elementwise("a ** b"), [a, b], np.maximum(a, np.float32(1e-38)) ** b


@fault("input_range", "window's right result is negative")
def max_starts_at_zero():
    x, op = np.abs(normal(1, 4, 16, 16)), kp.Pool("max", 2)
    x[0, 2, 4:6, 4:6] *= -1
    return op, [x], np.maximum(run(op, x), 0)


@fault("input_range", "clamped at 8")
def sigmoid_from_a_table():
    a = 6 * normal(4000, dtype=np.float16)
    return Elementwise("sigmoid"), [a], run(Elementwise("sigmoid"), np.clip(a, -8, 8))


@fault("nan", "a is infinite")
def log1p_of_infinity():
    a = np.float32([0, 1, 2, 3, np.inf])
    return Elementwise("log1p"), [a], np.where(a < 4, np.log1p(a), np.nan)


on_output(
    "layout", "blocks of 8", "nChw8c", lambda y: y.reshape(2, 2, 8, 10, 10).transpose(0, 1, 3, 4, 2).reshape(y.shape)
)
on_output("layout", "pair", "pairs swapped", lambda y: y.reshape(-1, 2)[:, ::-1].reshape(y.shape), np.float16)
on_output("layout", "bytes swapped", "bytes swapped", lambda y: y.byteswap())
on_output("layout", "bits of float16", "other bits", lambda y: y.astype(np.float16).view(bfloat16), bfloat16)
on_output("other_function", "relu(y)", "ReLU left on", lambda y: np.maximum(y, 0))
on_output("accumulator", "never reset", "accumulator never reset", lambda y: y.cumsum(1))
on_output("accumulator", "off by 7.5", "dirty output", lambda y: y + 7.5)


@fault("layout", "a read as the bits of float16")
def bfloat16_read_as_float16():
    a = normal(3000, dtype=bfloat16)
    return Elementwise("silu"), [a], run(Elementwise("silu"), a.view(np.float16)).astype(bfloat16)


@fault("layout", "a and b read as if contiguous")
def halves_read_as_dense():
    both = normal(32, 128)
    halves = both[:, :64], both[:, 64:]
    return SWIGLU, halves, run(SWIGLU, *(as_strided(half, half.shape, (256, 4)) for half in halves))


@fault("layout", "b read from the start of the storage")
def offset_ignored():
    a, b = normal(2992), normal(3000)
    return SWIGLU, [a, b[8:]], run(SWIGLU, a, b[:-8])


@fault("layout", "a read as if contiguous")
def a_torch_view_read_as_dense():
    whole = pytest.importorskip("torch").from_numpy(normal(3000)).clone()
    return Elementwise("silu"), [whole[::2]], run(Elementwise("silu"), whole[:1500])


@fault("layout", "a read as if its memory were channels_last")
def residual_in_the_other_layout():
    residual = normal(2, 16, 10, 10, seed=1)
    misread = residual.reshape(2, 10, 10, 16).transpose(0, 3, 1, 2)
    return kp.Conv(padding=1, epilogue="y + a"), [*operands(), None, residual], run(CONV, *operands()) + misread


@fault("other_function", "partial sums: on the running sum after each 32")
def relu_on_the_running_sum():
    x, w, y = normal(1, 96, 8, 8), normal(8, 96, 3, 3), 0
    for first in range(0, 96, 32):
        y = np.maximum(y + run(kp.Conv(), x[:, first : first + 32], w[:, first : first + 32]), 0)
    return kp.Conv(epilogue="relu(y)"), [x, w], y


@fault("other_function", "the epilogue, then the bias")
def bias_after_relu():
    y, bias = np.maximum(run(CONV, *operands()), 0), normal(16)
    return kp.Conv(padding=1, epilogue="relu(y)"), [*operands(), bias], y + bias[:, None, None]


@fault("padding", "clamped")
def window_start_clamped():
    return kp.Pool("max", 2, stride=1, padding=1, dilation=2), [np.float32([[[1, 5, 2]]])], np.float32([[[1, 2, 5]]])


@fault("padding", "first row skipped")
def first_row_skipped():
    x, w = operands()
    return CONV, [x, w], run(CONV, x * (np.arange(10) > 0)[:, None], w)


@fault("padding", "last column skipped")
def last_column_skipped():
    x, w = operands()
    return CONV, [x, w], run(CONV, x * (np.arange(10) < 9), w)


@fault("parameter", "dilation=1")
def dilation_ignored_in_same_padding():
    return kp.Conv(padding="same", dilation=2), operands(), run(CONV, *operands())


@fault("padding", "past the row's end")
def topk_padded_with_zeros():
    return kp.TopK(2), [np.int32([-3, -1, -2])], (np.int32([0, 0]), np.array([3, 4]))


@fault("selection", "compared in bfloat16")
def topk_keys_in_bfloat16():
    return kp.TopK(2), [np.float32([256, 257, 1])], (np.float32([256, 257]), np.array([0, 1]))


@fault("other_function", "max(a, 2.0 * a)")
def leaky_relu_as_a_max():
    return Elementwise("leaky_relu(a, 2)"), [np.float32([-1, 3])], np.float32([-1, 6])


@fault("other_function", "gelu_tanh(a + b)")
def tanh_gelu_after_a_bias():
    inputs = normal(64, 768, dtype=bfloat16), normal(768, dtype=bfloat16)
    return Elementwise("gelu(a + b)"), inputs, run(Elementwise("gelu_tanh(a + b)"), *inputs)


@pytest.mark.parametrize(("kind", "words", "make"), FAULTS)
def test_the_first_finding_leads_to_the_fault(kind, words, make):
    op, inputs, actual = make()
    report = kp.verify(op, *inputs, actual=actual)
    assert not report
    assert report.findings[0].kind == kind
    assert words in report.findings[0].message
    assert not {"isolated", "unwritten"} & {finding.kind for finding in report.findings}


@pytest.mark.parametrize("allow", [(), "fast_math"])
@pytest.mark.parametrize(
    ("kind", "due", "computed", "dtype"),
    [
        ("other_function", TANH_GELU, "gelu", bfloat16),
        ("parameter", TANH_GELU, TANH_GELU.replace("0.7978845608", "0.798"), np.float32),
        ("parameter", "gelu_tanh", TANH_GELU.replace("0.7978845608", "0.798"), np.float32),
    ],
    ids=["erf for tanh", "a short constant", "a short constant inside a function"],
)
def test_a_slight_mistake_is_no_fast_approximation(kind, due, computed, dtype, allow):
    a = (2 * normal(20_000)).astype(dtype)
    report = kp.verify(Elementwise(due), a, actual=run(Elementwise(computed), a), allow=allow)
    assert (report.verdict, report.findings[0].kind) == ("wrong", kind)


@pytest.mark.parametrize("function", ["relu", "exp", "silu", "sin"])
def test_noise_is_given_no_range_of_inputs(function):
    op, a = Elementwise(function), 3 * normal(4000)
    y, noise = run(op, a), normal(4000, seed=1)
    for noisy in (y + 1e-5 * noise, y * (1 + 1e-3 * noise), y + noise * (np.abs(noise) > 3)):
        assert {finding.kind for finding in kp.verify(op, a, actual=noisy).findings} <= {
            "region",
            "isolated",
            "would_pass",
        }


def test_an_unbatched_image_is_told_what_to_do():
    x, w = operands()
    with pytest.raises(kp.InvalidArgument, match=r"^x: .*x\[None\]"):
        run(CONV, x[0], w)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("device", "reference"),
    [("cpu", "cpu"), *(pytest.param("cuda", reference, marks=pytest.mark.gpu) for reference in ("cpu", "gpu"))],
)
def test_ignored_strides_are_named_for_pytorchs_views(device, reference):
    import torch

    both = torch.randn(32, 128, device=device, dtype=torch.bfloat16)
    a, b = both.chunk(2, dim=1)
    seen = [half.as_strided(half.shape, (64, 1)) for half in (a, b)]
    assert kp.verify(SWIGLU, a, b, actual=torch.nn.functional.silu(a) * b, reference=reference)
    report = kp.verify(SWIGLU, a, b, actual=torch.nn.functional.silu(seen[0]) * seen[1], reference=reference)
    assert "a and b read as if contiguous" in report.findings[0].message
