"""What the bound accepts and what it does not, at the edges of each rule."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import kernelproof as kp
from benchmarks.scorecard import arithmetic
from kernelproof._dtypes import round_to
from kernelproof._expression import ARITY
from kernelproof_server.families import map as elementwise
from kernelproof_server.numerics.formats import format_of

FLOATS = [np.dtype(dtype) for dtype in (np.float64, np.float32, np.float16, bfloat16)]
CPU = kp.Client("local", device="cpu")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def nudged(values, offset=0):
    """One value moved by one ulp."""
    values = values.copy()
    values.reshape(-1).view(f"u{values.itemsize}")[offset] += 1
    return values


def kinds(report):
    return [finding.kind for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_formats_round_as_the_real_types_do(dtype):
    rng = np.random.default_rng(0)
    values = np.append(np.ldexp(rng.standard_normal(5000), rng.integers(-150, 130, 5000)), [np.inf, np.nan, 65520])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(format_of(dtype).round(values), round_to(values, dtype).astype(np.float64))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("expression", ["neg(a)", "a + a", "max(a, 0.5)", "floor(a) + 8"])
def test_exact_functions_get_no_slack(dtype, expression):
    a = normal(100, dtype=dtype)
    right = CPU.run(kp.Elementwise(expression), a)
    assert kp.verify(kp.Elementwise(expression), a, actual=right)
    assert not kp.verify(kp.Elementwise(expression), a, actual=nudged(right, 7))


@pytest.mark.parametrize(("due", "given"), [(2048, 2047), (2047, 2048)])
def test_a_power_of_two_lends_no_spacing_to_its_neighbour(due, given):
    assert not kp.verify(kp.Elementwise("abs"), np.float16([due]), actual=np.float16([given]))


def test_integer_valued_sums_must_be_exact():
    x, w = np.rint(3 * normal(2, 64, 9, 9)), np.rint(3 * normal(8, 64, 3, 3, seed=1))
    right = CPU.run(kp.Conv(), x, w)
    assert kp.verify(kp.Conv(), x, w, actual=right)
    assert kinds(kp.verify(kp.Conv(), x, w, actual=nudged(right, 5))) == ["isolated"]


def test_int64_is_compared_beyond_the_precision_of_float64():
    x = np.array([2**62, 2**62 + 1, 5])
    assert kp.verify(kp.TopK(1), x, actual=(x[[1]], np.array([1])))
    assert not kp.verify(kp.TopK(1), x, actual=(x[[0]], None))
    report = kp.verify(kp.Pool("max", 3), x[None, None], actual=x[None, None, [0]])
    assert (report.worst[0].actual, report.worst[0].expected, report.stats.max_abs_error) == (2**62, 2**62 + 1, 1)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_fused_and_unfused_steps_both_pass(dtype):
    a, b, c = (normal(3000, dtype=dtype, seed=seed) for seed in range(3))
    assert kp.verify(kp.Elementwise("a * b + c"), a, b, c, actual=a * b + c)
    assert kp.verify(kp.Elementwise("floor(a * b * 64)"), a, b, actual=np.floor(a * b * dtype.type(64)))
    assert kp.verify(kp.Elementwise("a * 0.1"), a, actual=a * dtype.type(0.1))
    for expression in ("a * b + c", "floor(a * b * 64) + 0 * c", "a * 0.1 + 0 * b * c"):
        assert CPU.check(kp.Elementwise(expression), a, b, c)


def test_an_intermediate_may_overflow_in_its_storage_type():
    a, b = np.float16([300]), np.float16([0.001])
    for result in (np.inf, 90):
        assert kp.verify(kp.Elementwise("a * a * b"), a, b, actual=np.float16([result + 0.0625]))
    assert not kp.verify(kp.Elementwise("a * a * b"), a, b, actual=np.float16([89]))


def test_terms_may_overflow_on_the_way_but_not_without_cause():
    x, w = np.float32([[[3e38, 3e38, -3e38]]]), np.ones((1, 1, 3), np.float32)
    verdicts = [bool(kp.verify(kp.Conv(), x, w, actual=np.float32([[[y]]]))) for y in (3e38, np.inf, -np.inf, np.nan)]
    assert verdicts == [True, True, False, False]
    assert kinds(kp.verify(kp.Conv(), x / 4, w, actual=np.float32([[[np.inf]]])))[0] == "overflow"


def test_an_infinite_weight_over_padding_may_be_skipped():
    x, w = np.float32([[[1]]]), np.float32([[[np.inf, 2, 3]]])
    verdicts = [bool(kp.verify(kp.Conv(padding=1), x, w, actual=np.float32([[[y]]]))) for y in (np.nan, 2, 5)]
    assert verdicts == [True, True, False]


def test_float32_subnormals_may_be_flushed_at_any_step():
    tiny, large = np.float32([[[1e-40]]]), np.float32([[[1e30]]])
    for y in (tiny * large, 0 * tiny):
        assert kp.verify(kp.Conv(), tiny, large, actual=y)
        assert kp.verify(kp.Elementwise("a * b"), tiny, large, actual=y)
    assert not kp.verify(kp.Conv(), tiny, large, actual=3 * tiny * large)


def test_the_epilogue_carries_the_bound_of_the_sum():
    x, w, a = normal(2, 32, 8, 8), normal(8, 32, 3, 3, seed=1), normal(2, 8, 6, 6, seed=2)
    op, y = kp.Conv(epilogue="relu(y + a)"), CPU.run(kp.Conv(), x, w)
    assert kp.verify(op, x, w, None, a, actual=np.maximum(y + a, 0))
    assert kp.verify(op, x, w, None, -y, actual=np.zeros_like(y))  # nothing is left but the sum's own error
    report = kp.verify(op, x, w, None, a, actual=np.maximum(y, 0) + a)
    assert report.findings[0].details["expression"] == "relu(y) + a"
    assert not kp.verify(op, x, w, None, a, actual=np.maximum(y + a, np.float32(1e-6)))


@pytest.fixture(scope="module")
def long_sums():
    """18,432 one-signed terms a sum: the bound is wider than a term."""
    x, w = uniform(1, 18432, 16), uniform(4, 18432, 1, seed=1)
    return x, w, np.einsum("cp,kc->kpc", x[0].astype(float), w[..., 0].astype(float))[None]


def test_long_sums_pass_one_by_one_and_on_tensor_cores(long_sums):
    x, w, terms = long_sums
    for total in (arithmetic.one_by_one(terms, np.float32), arithmetic.tensor_cores(terms, 8)):
        assert kp.verify(kp.Conv(), x, w, actual=total)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("dropped_terms", lambda terms: terms[..., :-1].sum(axis=-1)),
        ("scale", lambda terms: terms.sum(axis=-1) * 1.0003),
        ("narrow_output", lambda terms: terms.sum(axis=-1).astype(np.float16)),
    ],
)
def test_faults_that_the_bound_of_a_long_sum_hides_are_caught(long_sums, kind, fault):
    x, w, terms = long_sums
    report = kp.verify(kp.Conv(), x, w, actual=fault(terms).astype(np.float32))
    assert (kinds(report), report.stats.mismatches) == ([kind], 0)


def test_tf32_is_caught_in_a_long_sum_and_accepted_where_declared():
    x, w = normal(1, 18432, 16), normal(4, 18432, 1, seed=1)
    cheap = CPU.run(kp.Conv(), *(arithmetic.keep_bits(tensor, 11, np.rint) for tensor in (x, w)))
    assert kinds(kp.verify(kp.Conv(), x, w, actual=cheap)) == ["tf32"]
    assert kp.verify(kp.Conv(precision="tf32"), x, w, actual=cheap)
    assert kinds(kp.verify(kp.Conv(precision="tf32"), x, w, actual=cheap * np.float32(1.001))) == ["scale"]


def test_one_percent_in_a_million_cell_average_is_caught():
    x = uniform(1, 1, 1 << 20)
    sloppy = x.cumsum(axis=-1)[..., -1:] / np.float32(x.size)
    assert kp.verify(kp.Pool("avg", None), x, actual=sloppy)
    for factor in (1.01, 0.99):
        assert kinds(kp.verify(kp.Pool("avg", None), x, actual=sloppy * np.float32(factor))) == ["scale"]


def test_truncation_is_caught_where_two_roundings_would_hide_it():
    x, w, bias = (uniform(*shape).astype(bfloat16) for shape in ((2, 8, 40), (8, 8, 3), (8,)))
    cut = arithmetic.truncate(CPU.run(kp.Conv(), x, w, bias, out_dtype="float32"), x.dtype)
    assert kinds(kp.verify(kp.Conv(), x, w, bias, actual=cut)) == ["truncation"]


def expressions(depth):
    if not depth:
        return st.sampled_from(["a", "a", "0.3", "2"])
    return st.sampled_from(sorted(ARITY)).flatmap(
        lambda name: st.tuples(*[expressions(depth - 1)] * ARITY[name]).map(lambda parts: f"{name}({', '.join(parts)})")
    )


@settings(max_examples=150)
@given(expressions(3).filter(re.compile(r"\ba\b").search), st.sampled_from(FLOATS))
def test_any_expression_computed_in_its_compute_type_passes(expression, dtype):
    specials = [0, 1, -1, np.inf, -np.inf, np.nan, 1e-40, 88.9, -100, 6e4]
    a = np.concatenate([normal(100), 30 * normal(50), specials]).astype(dtype)
    assert CPU.check(kp.Elementwise(expression), a)


@pytest.mark.parametrize("expression", ["gelu(a)", "silu(b) * a", "exp(b) - tanh(a) * b + exp(b)", "a + b"])
def test_tables_for_16_bit_inputs_give_the_same_report(expression, monkeypatch):
    op = kp.Elementwise(expression)
    inputs = [normal(40, 50, dtype=np.float16), normal(50, dtype=np.float16, seed=1)][: 1 + ("b" in expression)]
    actual = nudged(nudged(nudged(CPU.run(op, *inputs))))
    direct = kp.verify(op, *inputs, actual=actual)
    monkeypatch.setattr(elementwise, "_WORTH_A_TABLE", 0)
    tabulated = kp.verify(op, *inputs, actual=actual)
    assert (tabulated.stats, tabulated.worst) == (direct.stats, direct.worst)


def test_a_step_may_run_in_the_type_of_its_own_operands():
    a, b = normal(500), normal(500, dtype=np.float64, seed=1)
    assert kp.verify(kp.Elementwise("exp(a) * b"), a, b, actual=np.exp(a) * b)
    assert not kp.verify(kp.Elementwise("a * exp(b)"), a, b, actual=a * np.exp(b.astype(np.float32)).astype(float))


def test_small_powers_may_be_taken_in_steps():
    a = normal(500, dtype=bfloat16)
    assert kp.verify(kp.Elementwise("a ** 3"), a, actual=a * a * a)
    assert kp.verify(kp.Elementwise("a ** -2"), a, actual=np.reciprocal(a * a))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("expression", ["rsqrt(a)", "1 / sqrt(a)"])
def test_a_root_keeps_its_sign_on_the_way_to_a_pole(expression, dtype):
    op = kp.Elementwise(expression)
    for a, right in ((-0.0, -np.inf), (2.0**-130, 2.0**65 if dtype != np.float16 else np.inf)):
        results = (right, -right, np.nan, 1.0)
        passes = [kp.verify(op, np.array([a], dtype), actual=np.array([y], dtype)).passed for y in results]
        assert passes == [True, False, False, False]


@pytest.mark.parametrize("seed", range(8))
def test_a_sum_may_start_at_a_bias_that_swallows_its_terms(seed):
    x, w, bias = uniform(1, 576, 64, seed=seed), uniform(4, 576, 1, seed=seed + 8), 1e8 * normal(4, seed=seed)
    y = np.broadcast_to(bias[:, None], (1, 4, 64))
    for channel in range(576):
        y = y + w[:, channel] * x[:, None, channel]
    assert kp.verify(kp.Conv(), x, w, bias, actual=y)


def test_tanh_may_lose_digits_near_the_subnormals_as_in_onnx_runtime():
    a = np.float32([1.1754944e-38, 1e-37])
    assert kp.verify(kp.Elementwise("tanh"), a, actual=np.float32([1.1754983e-38, 1.0000011e-37]))
    assert not kp.verify(kp.Elementwise("tanh"), a, actual=a * np.float32(1.01))
