"""Sums of more terms than a library gives to one accumulator: their bound, their causes, and what a failure takes."""

import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from benchmarks.scorecard import arithmetic
from kernelproof._call import Call
from kernelproof._criteria import Criteria
from kernelproof_server.engine import Engine

CPU = kp.Client("local", device="cpu")
MEAN = kp.Pool("avg", None)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def verify(request):
    return lambda *args, **options: kp.verify(*args, reference=request.param, **options)


def uniform(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32).astype(dtype)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def kinds(report):
    return [finding.kind for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("shape", "dtype", "factor"),
    [
        ((1, 1, 6000, 6000), np.float32, 0),
        ((1, 1, 2049, 2049), np.float32, 1.1),
        ((1, 1, 2049, 2049), np.float32, 0.9),
        ((2, 1, 5_000_000), bfloat16, 0.97),
        ((1, 2, 170, 170, 170), np.float16, 1.01),
    ],
)
def test_a_long_average_that_is_off_is_wrong(verify, shape, dtype, factor):
    x = uniform(*shape, dtype=dtype)
    mean = x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True)
    assert verify(MEAN, x, actual=mean.astype(dtype))
    assert verify(MEAN, x, actual=(mean * factor).astype(dtype)).verdict == "wrong"


@pytest.mark.parametrize(
    ("shape", "share", "data", "layout"),
    [
        ((3, 64, 56, 56), 256, uniform, "channels_first"),
        ((3, 64, 56, 56), 256, normal, "channels_first"),
        ((2, 256, 112, 112), 16, uniform, "channels_first"),
        ((3, 56, 56, 64), 128, uniform, "channels_last"),
    ],
)
def test_the_dropped_end_of_a_long_conv_is_named(verify, shape, share, data, layout):
    x, w, op = data(*shape), data(*shape, seed=1), kp.Conv(layout=layout)
    assert verify(op, x, w, actual=CPU.run(op, x, w))
    short = w.copy()
    short.reshape(len(w), -1)[:, -(w[0].size // share) :] = 0
    report = verify(op, x, w, actual=CPU.run(op, x, short))
    assert (report.verdict, kinds(report)[0]) == ("wrong", "dropped_terms")


@pytest.mark.parametrize(("count", "lanes", "value"), [(1 << 25, 1, None), (1 << 20, 1, 0.1), (1 << 23, 8, 0.1)])
def test_few_accumulators_are_imprecise_where_they_drift(verify, count, lanes, value):
    x = uniform(1, 1, count) / 10 + 0.9 if value is None else np.full((1, 1, count), value, np.float32)
    y = arithmetic.in_lanes(x, np.float32, lanes)[..., None] / np.float32(count)
    report = verify(MEAN, x, actual=y)
    assert (report.verdict, kinds(report)) == ("imprecise", ["long_sum"])
    assert verify(MEAN, x, actual=y, allow="long_sum")
    assert verify(MEAN, x, actual=y * np.float32(0.8), allow="long_sum").verdict == "wrong"


def test_a_long_sum_in_16_bits_is_named():
    x = uniform(1, 3, 600, 600, dtype=np.float16)
    y = (arithmetic.one_by_one(x.reshape(1, 3, 1, 1, -1), np.float16) / np.float32(360_000)).astype(np.float16)
    assert kinds(kp.verify(MEAN, x, actual=y)) == ["half_accumulate"]


def test_interleaved_accumulators_may_grow_and_cancel():
    x = (1 + normal(1, 2, 1 << 18) / 10) * np.float32([1, -1] * (1 << 17))
    assert kp.verify(kp.Pool("sum", None), x, actual=arithmetic.in_lanes(x, np.float32, 2)[..., None])


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_a_conv_that_is_summed_in_parts_agrees_with_the_kernel(layout):
    x, w = normal(2, 4400, 9, 8), normal(6, 2200, 3, 3, seed=1)
    x, w = (np.moveaxis(tensor, 1, -1) if layout == "channels_last" else tensor for tensor in (x, w))
    op = kp.Conv(stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2, layout=layout)
    report = CPU.check(op, x, w)
    assert report
    assert report.stats.relative_l2 < 1e-6


@pytest.mark.parametrize("epilogue", [None, "relu(y)"])
def test_sums_may_overflow_only_where_their_terms_can(epilogue):
    op, x, w = kp.Conv(epilogue=epilogue), normal(2, 16, 30, 30) * np.float32(3e37), normal(8, 16, 3, 3, seed=1)
    x[1] *= 1e-3
    y = CPU.run(op, x, w)
    assert np.mean(~np.isfinite(y[0])) > 0.1
    assert kp.verify(op, x, w, actual=y)
    y[1, 3, 4, 5] = np.inf
    assert kp.verify(op, x, w, actual=y).stats.mismatches == 1


COSTLY = {
    "empty": lambda: (kp.TopK(0), [np.zeros((1 << 29, 0), np.float32)], (np.zeros((1 << 29, 0), np.float32), None)),
    "doubled": lambda: (MEAN, [uniform(1, 3, 1080, 1920, dtype=np.float16)], np.ones((1, 3, 1, 1), np.float16)),
    "ones": lambda: (MEAN, [np.ones((1, 1, 5600, 5600), np.float16)], np.full((1, 1, 1, 1), 50, np.float16)),
    "max": lambda: (kp.Pool("max", None), [np.ones((1, 1, 6870, 6870), np.int8)], np.zeros((1, 1, 1, 1), np.int8)),
    "taps": lambda: (kp.Conv(), [normal(1, 1, 1 << 21, dtype=np.float16)] * 2, np.ones((1, 1, 1), np.float16)),
    "row": lambda: (kp.TopK(5), [normal(30_000_000)], (np.zeros(5, np.float32), np.zeros(5, np.int64))),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_verdict_on_a_long_row_holds_little_of_it(name):
    op, inputs, actual = COSTLY[name]()
    tracemalloc.start()
    try:
        report = kp.verify(op, *inputs, actual=actual)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.verdict == ("pass" if name == "empty" else "wrong")
    assert peak < 128 << 20


def test_one_long_window_reaches_many_checkpoints():
    reached, x = [], np.ones((1, 1, 1 << 23), np.float32)
    Engine("cpu").verify(Call(MEAN, (x,)), (x[..., :1].copy(),), Criteria(), lambda: reached.append(1))
    assert len(reached) >= 32


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [300_000, 900_001])
def test_a_topk_of_most_of_a_long_row_is_a_stable_sort(k, largest):
    x = np.round(normal(2, 900_001), 1) + normal(2, 900_001, seed=1) * (uniform(2, 900_001) < 0.5)
    _, indices = CPU.run(kp.TopK(k, largest=largest), x)
    np.testing.assert_array_equal(indices, np.argsort(-x if largest else x, kind="stable")[:, :k])


def test_a_pass_on_a_sum_that_cancels_says_how_little_it_could_see():
    signs = np.repeat(np.float32([1, -1]), 1 << 19)
    x = (1 + np.random.default_rng(0).standard_normal(1 << 20, np.float32) / 10) * signs
    report = kp.verify(kp.Pool("avg", None), x.reshape(1, 1, 1024, 1024), actual=np.zeros((1, 1, 1, 1), np.float32))
    assert report.stats.resolution >= 1
    assert [finding.kind for finding in report.findings] == ["weak_bound"]
