"""The sampled family on NumPy arrays, with a softmax as the op."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof._criteria import Criteria
from kernelproof._signature import signature_of
from kernelproof._tensors import spec_of
from kernelproof_server.compare.findings import wrong
from kernelproof_server.explain.sampled.rules import Constant, SampledRules, Variant
from kernelproof_server.numerics.noise import Noise, Roundings
from kernelproof_server.ops.rows.formula import RowFormula
from kernelproof_server.ops.rows.rows import Rows
from kernelproof_server.verdict import Judge


def softmax(noise, x, scale=1.0):
    x = noise.input(x) * scale
    powers = noise.function(np.exp, noise.add(x, -x.max(-1, keepdims=True)))
    return noise.result(powers / noise.sum(powers, -1))


def formula_of(function, x):
    def compute(noise, box):
        return Rows.of(function(noise, x[box])).reader(-1)

    return RowFormula(compute, x.shape, x.dtype, outer_axes=(0,))


class SoftmaxRules(SampledRules):
    def formula(self, function=softmax, **changes):
        return formula_of(partial(function, **changes), self.input(0))

    def variants(self):
        yield Variant(wrong("other_function", "It is the input."), self.formula(lambda noise, x: noise.input(x)))
        yield Constant(1.0, lambda scale: Variant(wrong("parameter", "", value=scale), self.formula(scale=scale)))


def judge(x, actual, allow=()):
    signature = signature_of(kp.Elementwise("a"), [spec_of(x)])
    return Judge(SoftmaxRules(signature, [x]), Criteria(allow)).judge([actual])


def kernel(x, inner=np.float32, scale=1):
    shifted = (x.astype(np.float32) * scale - x.astype(np.float32).max(-1, keepdims=True) * scale).astype(inner)
    powers = np.exp(shifted)
    return (powers / powers.astype(np.float32).sum(-1, keepdims=True).astype(inner)).astype(x.dtype)


def data(dtype, rows=40):
    return (3 * np.random.default_rng(0).standard_normal((rows, 500))).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_kernel_that_rounds_once_passes(dtype):
    assert judge(data(dtype), kernel(data(dtype))).verdict == "pass"


def test_special_values_must_be_met():
    x = data(np.float32)
    x[0, 0], x[1, :9] = np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        y = kernel(x)
    assert judge(x, y).verdict == "pass"
    assert judge(x, np.nan_to_num(y)).findings[0].kind == "nan"


def test_a_constant_is_fitted_on_one_box_of_a_large_output():
    x = data(np.float32, rows=300)
    cause = judge(x, kernel(x, scale=0.75)).findings[0]
    assert (cause.kind, cause.details["value"]) == ("parameter", 0.75)


def test_narrow_steps_are_imprecise_and_hide_no_fault_once_allowed():
    x = data(np.float16)
    y = kernel(x, np.float16)
    assert [(one.kind, one.severity) for one in judge(x, y).findings] == [("narrow_steps", "imprecise")]
    assert judge(x, y, "narrow_steps").verdict == "pass"
    y[7] *= 1.05
    assert judge(x, y, "narrow_steps").verdict == "wrong"


def test_equal_terms_drift_as_in_one_accumulator_and_varied_ones_do_not():
    def sigma(terms):
        noise = Noise(Roundings(), 1.0, np.random.default_rng(0))
        return np.std([noise.sum(terms, 0)[0] / terms.sum() for _ in range(32)])

    equal = np.full(1 << 15, np.float32(0.1), float)
    drift = abs(np.add.accumulate(equal.astype(np.float32))[-1] / equal.sum() - 1)
    assert drift < 3 * sigma(equal)
    assert sigma(np.random.default_rng(1).random(1 << 15)) < drift / 10


def test_a_box_of_a_formula_is_that_part_of_the_whole():
    x = data(np.float32, rows=600)
    formula = formula_of(softmax, x)
    box = formula.near((599, 3))
    assert box[0].start > 0
    assert np.array_equal(formula.within(box).exact(Roundings()), formula.exact(Roundings())[box])
