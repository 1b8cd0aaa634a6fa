"""What an accelerator's maker can state about it: saturation, stochastic rounding, and an accuracy in ulps."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from tests.support.servers import shared_server

ADD, TIMES, CONV = kp.Elementwise("a + b"), kp.Elementwise("a * b"), kp.Conv(padding=1)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def stochastic(values):
    noise = np.random.default_rng(1).integers(0, 1 << 16, values.shape, np.uint32)
    return ((values.view(np.uint32) + noise) >> 16).astype(np.uint16).view(bfloat16)


def moved(values, ulps):
    """Moves each value away from zero by that many representable values."""
    bits = values.view(f"i{values.itemsize}")
    return (bits + np.asarray(ulps, bits.dtype)).view(values.dtype)


def kinds(report):
    return [finding.kind for finding in report.findings]


def saturating_product():
    a, b = (normal(3000, dtype=np.float16, seed=seed) * 200 for seed in (0, 1))
    return a, b, np.clip(a.astype(np.float32) * b, -65504, 65504).astype(np.float16)


def test_saturation_is_named_and_can_be_allowed():
    a, b, y = saturating_product()
    report = kp.verify(TIMES, a, b, actual=y)
    assert (report.verdict, kinds(report)) == ("imprecise", ["saturation"])
    assert kp.verify(TIMES, a, b, actual=y, allow="saturation")


@pytest.mark.parametrize("place", [np.argmax, np.argmin], ids=["with the other sign", "where a small value is due"])
def test_saturation_excuses_no_other_use_of_the_largest_value(place):
    a, b, y = saturating_product()
    at = place(np.abs(y))
    y[at] = -np.copysign(65504, y[at])
    assert kp.verify(TIMES, a, b, actual=y, allow="saturation").verdict == "wrong"


@pytest.mark.parametrize(("op", "shapes"), [(ADD, [(3000,), (3000,)]), (CONV, [(2, 16, 10, 10), (16, 16, 3, 3)])])
def test_stochastic_rounding_is_named_and_can_be_allowed(op, shapes):
    inputs = [normal(*shape, dtype=bfloat16, seed=seed) for seed, shape in enumerate(shapes)]
    y = stochastic(kp.run(op, *inputs, out_dtype="float32"))
    report = kp.verify(op, *inputs, actual=y)
    assert (report.verdict, kinds(report)) == ("imprecise", ["stochastic_rounding"])
    assert kp.verify(op, *inputs, actual=y, allow="stochastic_rounding")
    at = np.argmax(np.abs(y))
    y.flat[at] = moved(y.flat[at : at + 1], 3)[0]
    assert kp.verify(op, *inputs, actual=y, allow="stochastic_rounding").verdict == "wrong"


def test_rounding_away_from_zero_is_not_called_stochastic():
    a, b = normal(3000, dtype=bfloat16), normal(3000, dtype=bfloat16, seed=1)
    exact = kp.run(TIMES, a, b, out_dtype="float32")
    away = ((exact.view(np.uint32) + 0xFFFF) >> 16).astype(np.uint16).view(bfloat16)
    report = kp.verify(TIMES, a, b, actual=away)
    assert not report
    assert "stochastic_rounding" not in kinds(report)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_ulps_admits_that_many_and_no_more(dtype):
    a = (1.25 + np.random.default_rng(0).random(500) / 2).astype(dtype)
    steps = np.resize([4, -4], 500)
    report = kp.verify(kp.Elementwise("neg"), a, actual=moved(-a, steps), ulps=4)
    assert (report.verdict, report.ulps) == ("pass", 4)
    steps[7] = 5
    assert kp.verify(kp.Elementwise("neg"), a, actual=moved(-a, steps), ulps=4).stats.mismatches == 1


def test_ulps_are_those_of_the_reference_across_a_power_of_two():
    a, op = np.float16([1]), kp.Elementwise("abs")
    assert kp.verify(op, a, actual=moved(a, -4), ulps=2)
    assert not kp.verify(op, a, actual=moved(a, -5), ulps=2)


def test_ulps_admits_no_overflow():
    assert not kp.verify(kp.Elementwise("abs"), np.float16([65504]), actual=np.float16([np.inf]), ulps=8)


def test_ulps_keeps_the_derived_bound_where_a_sum_cancels():
    x, w = normal(2, 64, 8, 8), normal(8, 64, 3, 3)
    report = kp.verify(CONV, x, w, actual=kp.run(CONV, x, w), ulps=1)
    assert report
    assert report.stats.max_ulp_error > 10


def test_ulps_does_not_go_with_a_tolerance():
    with pytest.raises(kp.InvalidArgument, match="ulps"):
        kp.verify(ADD, normal(3), normal(3), actual=normal(3), ulps=2, rtol=1e-3)


def test_a_sweep_takes_ulps():
    def kernel(op, a):
        y = kp.run(op, a)
        return np.where(np.isfinite(y) & (np.abs(y) < 1e30), moved(y, 2), y)

    options = {"cases": 20, "dtypes": ["float32"]}
    assert kp.sweep(kernel, kp.Elementwise("neg"), ulps=2, **options)
    assert "ulps=1" in kp.sweep(kernel, kp.Elementwise("neg"), ulps=1, **options).failures[0].snippet


def test_they_travel_over_grpc():
    a, b, y = saturating_product()
    y[np.abs(y) < 100] = moved(y[np.abs(y) < 100], 2)
    with kp.Client(shared_server().target) as node:
        assert not node.verify(TIMES, a, b, actual=y, allow="saturation")
        assert node.verify(TIMES, a, b, actual=y, allow="saturation", ulps=3)


def test_ulps_widens_a_sampled_bound():
    op, x = kp.Softmax(), normal(64, 200, dtype=np.float16)
    low = moved(kp.run(op, x), -3)
    assert not kp.verify(op, x, actual=low)
    assert kp.verify(op, x, actual=low, ulps=4)
