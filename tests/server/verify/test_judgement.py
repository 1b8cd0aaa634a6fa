"""Statistics, tolerances, dtypes and locations; and that any output at all ends in a report."""

import gc
import json
import warnings
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from ml_dtypes import bfloat16

import kernelproof as kp
from benchmarks.scorecard.arithmetic import keep_bits, winograd
from kernelproof._dtypes import TENSOR_DTYPES
from kernelproof._report import IMPRECISE_KINDS

NEG = kp.Elementwise("neg")
CPU = kp.Client("local", device="cpu")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def kinds(report):
    return [finding.kind for finding in report.findings if finding.severity != "note"]


def test_statistics_match_a_direct_computation_across_tiles():
    a = normal(3, 100_000)
    expected = np.exp(a.astype(np.float64))
    actual = (expected * (1 + 1e-6 * normal(3, 100_000, seed=1))).astype(np.float32)
    actual[2, 77] += 5
    report = kp.verify(kp.Elementwise("exp"), a, actual=actual)
    error = actual - expected
    ulps = error / np.ldexp(1.0, np.frexp(expected)[1] - 24)
    direct = {
        "count": a.size,
        "max_abs_error": np.abs(error).max(),
        "mean_abs_error": np.abs(error).mean(),
        "rms_error": np.sqrt(np.mean(error**2)),
        "max_rel_error": np.abs(error / expected).max(),
        "max_ulp_error": np.abs(ulps).max(),
        "mean_signed_ulp": ulps.mean(),
        "relative_l2": np.linalg.norm(error) / np.linalg.norm(expected),
    }
    assert {name: getattr(report.stats, name) for name in direct} == pytest.approx(direct, rel=1e-9)
    assert sum(report.stats.ulp_histogram.values()) == a.size
    assert report.stats.ulp_histogram["<=4"] == np.count_nonzero((np.abs(ulps) > 2) & (np.abs(ulps) <= 4))
    worst = report.worst[0]
    assert (worst.index, worst.actual, worst.expected) == ((2, 77), actual[2, 77], pytest.approx(expected[2, 77]))
    assert report.stats.max_bound_ratio == pytest.approx(error[2, 77] / worst.bound)


def test_special_values_are_counted_apart_from_the_figures():
    a = np.float32([np.nan, np.inf, 1, 2, 3, np.nan])
    stats = kp.verify(NEG, a, actual=np.float32([0, 0, np.nan, np.inf, -3.5, np.nan])).stats
    assert (stats.mismatches, stats.nan_mismatches, stats.inf_mismatches, stats.max_abs_error) == (5, 2, 2, 0.5)


def test_a_tolerance_replaces_the_bound_and_the_one_left_out_is_zero():
    a, actual = np.float32([100, 0.001]), np.float32([-100.5, -0.002])
    tolerances = [{"rtol": 0.01}, {"atol": 0.01}, {"rtol": 0.01, "atol": 0.01}, {"atol": 0.5}]
    assert [kp.verify(NEG, a, actual=actual, **options).passed for options in tolerances] == [False, False, True, True]
    assert not kp.verify(NEG, a, actual=np.float32([-100, np.nan]), atol=1e30)
    assert not kp.verify(kp.Elementwise("exp"), a[1:], actual=np.exp(a[1:]), rtol=0)


def test_an_output_is_judged_in_its_own_dtype():
    a = normal(500, dtype=bfloat16)
    op, wide = kp.Elementwise("exp"), np.exp(a.astype(np.float32))
    cast_up = wide.astype(bfloat16).astype(np.float32)
    assert kp.verify(op, a, actual=wide)
    assert kp.verify(op, a, actual=cast_up)
    assert not kp.verify(op, a, actual=wide * np.float32(1.0005))
    assert kinds(kp.verify(op, a, actual=cast_up, out_dtype="float32")) == ["narrow_output"]


def test_either_output_may_be_left_out_and_the_other_is_still_judged():
    x = normal(2, 3, 40)
    for op in (kp.TopK(4), kp.Pool("max", 2, return_indices=True)):
        values, indices = CPU.run(op, x)
        for right in ((values, None), (None, indices), (values, indices.astype(np.uint8))):
            assert kp.verify(op, x, actual=right)
        for faulty in ((values + 1, None), (None, indices ^ 1), (values, indices.astype(np.float32))):
            assert kp.verify(op, x, actual=faulty).verdict == "wrong"


def test_a_wrong_shape_has_no_statistics_and_scalars_and_empties_work():
    assert kp.verify(NEG, normal(4), actual=normal(5)).stats is None
    assert kp.verify(NEG, np.float32(2), actual=np.float32(3)).worst[0].index == ()
    assert kp.verify(NEG, normal(0, 3), actual=normal(0, 3)).stats.count == 0


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (np.s_[:, 4:8], "group 1"),
        (np.s_[:, :, 1::2], "odd rows"),
        (np.s_[1, :, :, 3], "batch 1 and column 3"),
        (np.s_[1:], "offset 4,096, a power of two"),
    ],
)
def test_a_region_is_described_and_no_cause_is_invented(where, words):
    op, x, w = kp.Conv(padding=1, groups=4), normal(3, 8, 16, 16), normal(16, 2, 3, 3, seed=1)
    y = CPU.run(op, x, w)
    y[where] += 0.01 * normal(*y.shape, seed=2)[where]
    report = kp.verify(op, x, w, actual=y)
    assert kinds(report) == ["region"]
    assert words in report.findings[0].message
    mismatches = [share * y.size / 16 for share in report.error_map.axes[1].mismatch_share]
    assert sum(mismatches) == pytest.approx(report.stats.mismatches)


def test_cheaper_arithmetic_does_not_excuse_a_fault_beside_it():
    x, w = normal(2, 32, 12, 12), normal(16, 32, 3, 3, seed=1)
    y = CPU.run(kp.Conv(), *(keep_bits(tensor, 11, np.rint) for tensor in (x, w)))
    y[1, 2, 3, 4] += 1
    assert kinds(kp.verify(kp.Conv(), x, w, actual=y)) == ["isolated", "tf32"]
    assert kinds(kp.verify(kp.Conv(), x, w, actual=y, allow=IMPRECISE_KINDS)) == ["isolated"]


def test_a_pass_costs_no_diagnosis(monkeypatch):
    monkeypatch.setattr("kernelproof_server.verdict.explain", None)
    assert CPU.check(kp.Conv(), normal(2, 32, 12, 12), normal(16, 32, 3, 3))
    with pytest.raises(TypeError):
        kp.verify(NEG, normal(4), actual=normal(4))


@st.composite
def problems(draw):
    dtype = draw(st.sampled_from([np.float64, np.float32, np.float16, bfloat16]))
    values = st.sampled_from([0, -0.0, 1, -1, 0.3, 7.5, 1e-6, 6e4, np.inf, -np.inf, np.nan])

    def tensor(*shape):
        return draw(arrays.arrays(np.float64, shape, elements=values)).astype(dtype)

    op, shapes = draw(st.sampled_from([
        (kp.Conv(padding=1, groups=2), [(1, 4, 3, 4), (2, 2, 3, 3), (2,)]),
        (kp.Conv(stride=2, layout="NWC", precision="tf32", epilogue="gelu(y)"), [(2, 5, 70), (3, 2, 70)]),
        (kp.Conv(), [(1, 0, 3), (2, 0, 1)]),
        (kp.Pool("max", 2, padding=1, return_indices=True), [(1, 2, 3, 4)]),
        (kp.Pool("avg", 3, 2, 1, ceil_mode=True), [(2, 2, 6)]),
        (kp.Pool("absmax", None), [(1, 1, 2, 2, 2)]),
        (kp.Elementwise("tanh(a) / b"), [(3, 4), (4,)]),
        (kp.Elementwise("floor"), [()]),
        (kp.TopK(2, axis=0, sorted=False), [(4, 3)]),
        (kp.TopK(3), [(5,)]),
    ]))  # fmt: skip
    inputs = [tensor(*shape) for shape in shapes]
    right, shape = CPU.run(op, *inputs), op.output_shape(*shapes)
    outputs = []
    for output in right if isinstance(right, tuple) else (right,):
        with warnings.catch_warnings(action="ignore"):
            changed = np.where(draw(arrays.arrays(bool, shape)), tensor(*shape).astype(float), output.astype(float))
            outputs.append(changed.astype(draw(st.just(output.dtype) | st.sampled_from(TENSOR_DTYPES))))
    return op, inputs, draw(st.sampled_from([outputs] * 6 + [outputs[:1], outputs * 2, [outputs[0][..., None]]]))


@settings(max_examples=300)
@given(problems(), st.sampled_from([{}, {}, {"allow": IMPRECISE_KINDS}, {"rtol": 1e-3}]))
def test_any_output_ends_in_a_report_with_no_warning(problem, options):
    op, inputs, outputs = problem
    with warnings.catch_warnings(action="error"):
        report = kp.verify(op, *inputs, actual=tuple(outputs), **options)
    assert json.loads(report.to_json())["verdict"] == report.verdict
    assert report.passed == (not kinds(report))
    assert not (report.passed and report.stats.mismatches)


def test_allowing_every_kind_excuses_no_unwritten_tail_on_tiny_data():
    a = normal(33) * np.float32(1e-8)
    actual = np.append(-a[:32], np.float32(0))
    assert kinds(kp.verify(NEG, a, actual=actual, allow=IMPRECISE_KINDS))[0] == "unwritten"


@pytest.mark.parametrize("tile", [2, 4])
def test_winograd_is_a_transform_but_a_faint_bad_column_beside_it_is_not(tile):
    x, w = normal(2, 8, 14, 14) * (normal(2, 8, 14, 14, seed=2) > 2.3), normal(4, 8, 3, 3, seed=1)
    y = winograd(x, w, tile, np.float32)
    assert kinds(kp.verify(kp.Conv(), x, w, actual=y)) == ["transform"]
    assert kp.verify(kp.Conv(), x, w, actual=y, allow="transform")
    y[..., -1] += 0.002
    assert kp.verify(kp.Conv(), x, w, actual=y, allow="transform").verdict == "wrong"


def test_a_wrong_constant_is_named_even_if_it_leaves_only_zeros():
    a = normal(1000)
    assert kinds(kp.verify(kp.Elementwise("clip(a, -1, 1)"), a, actual=np.clip(a, 0, 1)))[0] == "parameter"


def test_an_overflow_is_traced_to_a_functions_argument():
    a, b = normal(1000), 30 * np.abs(normal(1000, seed=1))
    with np.errstate(all="ignore"):
        naive = np.exp(a * b) / (1 + np.exp(a * b))
    finding = kp.verify(kp.Elementwise("sigmoid(a * b)"), a, b, actual=naive).findings[0]
    assert (finding.kind, finding.details["input"]) == ("overflow", "a * b")
    assert 88 < finding.details["starts_at"][0] < 110


@pytest.mark.parametrize("op", [kp.Conv(), kp.Pool("avg", 3), kp.Elementwise("gelu")])
def test_a_failing_verdict_lets_go_of_its_tensors_without_the_cycle_collector(op):
    inputs = [normal(2, 8, 12, 12, dtype=np.float16), normal(4, 8, 3, 3, dtype=np.float16)][: 1 + (op == kp.Conv())]
    actual = CPU.run(op, *inputs)
    actual += normal(*actual.shape, dtype=np.float16, seed=3) / 64
    held = [weakref.ref(tensor) for tensor in (*inputs, actual)]
    gc.disable()
    try:
        assert not kp.verify(op, *inputs, actual=actual)
        del inputs, actual
        assert [reference() for reference in held] == [None] * len(held)
    finally:
        gc.enable()
