"""Verdicts on quantised Matmuls and Convs."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from benchmarks.scorecard import quantized as scorecard
from tests.support.servers import shared_server

LINEAR, Q = kp.Matmul(transpose_w=True), kp.Quantized
E4M3, E5M2, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16


def integers(*shape, dtype="int8", low=-128, high=128, seed=0):
    return kp.Fill("integers", shape, dtype, seed=seed, low=low, high=high).array()


def outcome(report):
    return report.verdict, *(finding.kind for finding in report.findings if finding.severity != "note")


def test_a_slice_of_the_scorecard():
    outcomes = [each for seed in range(100, 105) for each in scorecard.score(seed, ["written", "kernelproof"])]
    faults = [each for each in outcomes if each.planted]
    assert all((each.verdict == "pass") == (each.planted is None) for each in outcomes)
    assert sum(each.named for each in faults) >= 0.9 * len(faults) > 30


@pytest.mark.gpu
@pytest.mark.torch
def test_pytorch_s_kernels_raise_no_false_alarm():
    outcomes = [each for seed in range(90) for each in scorecard.score(seed, ["cuda"], with_faults=False)]
    assert len(outcomes) > 5
    assert not [each for each in outcomes if each.false_alarm or not each.accepted]


def test_an_int32_sum_is_exact_beyond_float32():
    x, w = integers(4, 4096, low=100), integers(5, 4096, low=100, seed=1)
    bias = integers(5, dtype="int32")
    y = x.astype(np.int32) @ w.T.astype(np.int32) + bias
    assert kp.verify(LINEAR, x, w, bias, actual=y).stats.resolution == 0
    assert np.array_equal(kp.run(LINEAR, x, w, bias), y)
    y[2, 3] += 1
    assert kp.verify(LINEAR, x, w, bias, actual=y).stats.mismatches == 1


def test_an_int32_sum_wraps():
    x = np.full(40_000, 255, np.uint8)
    y = x.astype(np.int32) @ x.astype(np.int32)
    assert kp.run(kp.Matmul(), x, x) == y < 0
    assert kp.verify(kp.Matmul(), x, x, actual=y)


def test_pairs_that_saturate_in_int16():
    report = kp.verify(kp.Matmul(), np.uint8([[255, 255]]), np.int8([[127], [127]]), actual=np.int32([[32767]]))
    assert outcome(report) == ("wrong", "quantization")
    assert "int16" in report.findings[0].message


@pytest.mark.parametrize(
    ("store", "expected"),
    [
        (lambda y: np.rint(y).clip(-128, 127), ("pass",)),
        (lambda y: np.trunc(y).clip(-128, 127), ("imprecise", "truncation")),
        (lambda y: np.floor(y).clip(-128, 127), ("wrong", "quantization")),
        (lambda y: np.rint(y).clip(-127, 127), ("wrong", "quantization")),
        (lambda y: np.rint(y).astype(np.int32), ("wrong", "quantization")),
    ],
)
def test_an_int8_output_rounds_and_saturates(store, expected):
    x, w = integers(40, 64), integers(30, 64, seed=1)
    y = store(x.astype(float) @ w.T.astype(float) * 0.0021).astype(np.int8)
    assert outcome(kp.verify(LINEAR, Q(x, 0.0021), w, actual=y, out_dtype="int8")) == expected


@pytest.mark.parametrize(("dtype", "largest"), [(E4M3, 448), (E5M2, 57344)])
def test_a_float8_output_may_saturate_or_overflow(dtype, largest):
    x, w = np.float32([[-3], [-0.5], [0.25], [3]]) * largest, np.float32([[1]])
    for y in (x.clip(-largest, largest).astype(dtype), x.astype(dtype)):
        kp.assert_correct(LINEAR, x, w, actual=y, out_dtype=dtype)
    for row, value in ((0, largest), (1, np.nan), (3, largest * 0.85)):
        y = x.clip(-largest, largest)
        y[row] = value
        assert not kp.verify(LINEAR, x, w, actual=y.astype(dtype), out_dtype=dtype)


def test_equal_weights_may_all_round_one_way():
    x = kp.Fill("uniform", (8, 4096), "bfloat16", seed=1).array()
    w = np.where(np.arange(4096) % 4, -1, 3).astype(np.int8) * np.ones((6, 1), np.int8)
    scale = kp.Fill("uniform", (6, 1), seed=2).array()
    y = x.astype(float) @ (w * scale).astype(BFLOAT16).astype(float).T
    kp.assert_correct(LINEAR, x, Q(w, scale), actual=y.astype(BFLOAT16))


def test_weights_may_be_subnormal_in_float16():
    x, w = kp.Fill("normal", (8, 256), "float16", seed=1, std=100).array(), integers(6, 256)
    y = x.astype(float) @ (w * 1.3e-8).astype(np.float16).astype(float).T
    kp.assert_correct(LINEAR, x, Q(w, 1.3e-8), actual=y.astype(np.float16))


def test_operands_that_are_both_rounded_to_16_bits_are_imprecise():
    x, w = integers(24, 256), integers(16, 256, seed=1)
    y = (x * 0.013).astype(BFLOAT16).astype(float) @ (w * 0.007).astype(BFLOAT16).astype(float).T
    report = kp.verify(LINEAR, Q(x, 0.013), Q(w, 0.007), actual=y.astype(BFLOAT16), out_dtype="bfloat16")
    assert outcome(report) == ("imprecise", "narrow_output")


@pytest.mark.parametrize("name", ["normal_4096", "uniform_4096", pytest.param("normal_32768", marks=pytest.mark.slow)])
def test_cublas_s_float8_outputs_from_an_h200(name):
    outputs, (kind, k) = np.load(Path(__file__).with_name("data") / "h200_float8.npz"), name.split("_")
    x, w = (kp.Fill(kind, (16, int(k)), E4M3, seed=seed) for seed in (1, 2))
    kp.assert_correct(LINEAR, x, w, actual=outputs[f"{name}_default"])
    fast = outputs[f"{name}_fast"]
    assert outcome(kp.verify(LINEAR, x, w, actual=fast)) == ("imprecise", "fp8_accumulate")
    kp.assert_correct(LINEAR, x, w, actual=fast, allow="fp8_accumulate")
    fast[3, 4] *= 1.5
    assert kp.verify(LINEAR, x, w, actual=fast, allow="fp8_accumulate").verdict == "wrong"


def test_float8_tensor_cores_lose_small_terms_beside_a_large_one():
    x = np.full((1, 128), 2.0**-6, E4M3)
    x[0, 0] = 256
    assert kp.verify(LINEAR, x, np.ones((1, 128), E4M3), actual=np.float32([[256]]))
    assert not kp.verify(LINEAR, x, np.ones((1, 128), E4M3), actual=np.float32([[254]]))


def test_equal_scales_are_weak_inputs():
    x, w = integers(4, 8), Q(integers(3, 8, seed=1), np.ones((3, 1)))
    [note] = kp.verify(LINEAR, x, w, actual=kp.run(LINEAR, x, w)).findings
    assert note.message.startswith("All entries of w_scale are equal")


def test_a_node_gives_the_same_report():
    x, w = Q(integers(5, 3, 9, dtype="uint8", low=0), 0.5, 7), Q(integers(4, 3, 2, seed=1), np.float16([[[1]]] * 4))
    y = kp.run(kp.Conv(padding=1), Q(x.data, x.scale), w)
    with kp.Client(shared_server().target) as client:
        remote = client.verify(kp.Conv(padding=1), x, w, actual=y)
    assert remote.findings == kp.verify(kp.Conv(padding=1), x, w, actual=y).findings
    assert remote.findings[0].message == "The output matches x_zero_point left out."


@pytest.mark.parametrize(("x", "w"), [((0, 4), (3, 4)), ((2, 0), (3, 0)), ((4,), (4,))])
@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_empty_and_scalar_results(x, w, dtype):
    x, w = (Q(integers(*shape, dtype=dtype, low=1, high=4), 0.5, block=(2,)) for shape in (x, w))
    y = kp.run(LINEAR, x, w)
    assert kp.verify(LINEAR, x, w, actual=y)
    assert kp.verify(LINEAR, x, w, actual=y + 1).verdict == ("wrong" if y.size else "pass")


def test_a_lone_weight_that_was_rounded_to_16_bits_is_no_narrow_output():
    x, w = np.eye(8, dtype="float16"), Q(integers(16, 8), np.float32(0.0123))
    rounded = (w.data * w.scale).astype("float16")
    assert kp.verify(LINEAR, x, w, actual=x.astype("float32") @ rounded.T, out_dtype="float32")
