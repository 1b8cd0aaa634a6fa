"""The ways in which GPU libraries were seen to add up long products, replayed one step at a time."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp

OP = kp.Conv(layout="channels_last")


def judge(x, w, bias=None, *, actual, **options):
    """Judges x @ w.T as a pointwise Conv."""
    report = kp.verify(OP, x[None], w[:, None], bias, actual=actual[None], **options)
    return report.verdict, {finding.kind for finding in report.findings if finding.severity != "note"}


def operands(rows, count, dtype, draw="random"):
    return getattr(np.random.default_rng(0), draw)((2, rows, count)).astype(dtype)


def cut_to_tf32(values):
    return (values.view(np.uint32) & 0xFFFFE000).view(np.float32)


def on_tensor_cores(x, w, block):
    terms, total = x.astype(float)[:, None] * w.astype(float), np.zeros((len(x), len(w)))
    for first in range(0, terms.shape[-1], block):
        ulp = np.spacing(np.maximum(total, 1).astype(np.float32)).astype(float)
        quarters = np.trunc(terms[..., first : first + block] * (4 / ulp[..., None])).sum(axis=-1)
        total = np.trunc(total / ulp + quarters / 4) * ulp
    return total


@pytest.mark.parametrize(("dtype", "kinds"), [(np.float16, {"long_sum"}), (np.float32, {"long_sum", "tf32"})])
def test_one_accumulator_on_tensor_cores_is_imprecise(dtype, kinds):
    x, w = operands(2, 600_000, dtype) / dtype(2)
    y = on_tensor_cores(x, w, 16) if dtype == np.float16 else on_tensor_cores(cut_to_tf32(x), cut_to_tf32(w), 8)
    assert judge(x, w, actual=y.astype(dtype)) == ("imprecise", kinds)
    assert judge(x, w, actual=y.astype(dtype), allow=list(kinds))[0] == "pass"
    assert judge(x, w, actual=(0.99 * y).astype(dtype))[0] == "wrong"


@pytest.mark.parametrize(("rows", "count", "length"), [(12, 32_768, 1368), (4, 200_003, 1536)])
def test_any_number_of_splits_that_are_added_to_the_output_is_imprecise(rows, count, length):
    x, w = operands(rows, count, bfloat16)
    bias = np.arange(rows).astype(bfloat16)
    y = bias
    for first in range(0, count, length):
        part = x[:, first : first + length].astype(float) @ w[:, first : first + length].astype(float).T
        y = (y.astype(float) + part).astype(bfloat16)
    assert judge(x, w, bias, actual=y) == ("imprecise", {"half_accumulate"})
    assert judge(x, w, bias, actual=y, allow="half_accumulate")[0] == "pass"
    noise = 1 + 0.03 * np.random.default_rng(1).standard_normal(y.shape)
    assert judge(x, w, bias, actual=(x.astype(float) @ w.astype(float).T * noise).astype(bfloat16))[0] == "wrong"


def test_the_drift_of_equal_sums_is_not_taken_for_tf32_however_their_biases_differ():
    x, w = np.full((1, 22_760), 0.1, np.float32), np.full((48, 22_760), -1.3, np.float32)
    total = np.cumsum(x[0] * w[0])[-1]
    bias = total * np.random.default_rng(0).standard_normal(48, np.float32)
    assert judge(x, w, bias, actual=(total + bias)[None])[0] == "pass"


def test_tf32_on_equal_terms_is_not_taken_for_a_factor():
    x, w = np.full((2, 8, 12_208), 0.1, np.float32)
    y = on_tensor_cores(cut_to_tf32(x[:1]), cut_to_tf32(w[:1]), 8).astype(np.float32)
    assert judge(x, w, actual=np.tile(y, (8, 8))) == ("imprecise", {"tf32"})
