"""Tiles, chosen elements and whole outputs must all agree, in bounded memory."""

import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelproof as kp
from kernelproof_server.arrays import tiling
from kernelproof_server.cancellation import cancelled_by
from kernelproof_server.ops.conv import products
from kernelproof_server.ops.conv import reference as conv
from kernelproof_server.ops.topk import reference as topk
from tests.support.reference import expectation_of, random_conv, random_pool, reference_output


@given(st.lists(st.integers(0, 7), min_size=1, max_size=4).map(tuple), st.integers(1, 60))
def test_split_covers_each_element_once_within_the_limit(shape, limit):
    covered = np.zeros(shape, int)
    for box in tiling.split(shape, limit):
        covered[box] += 1
        assert 0 < covered[box].size <= limit
    assert (covered == 1).all()


@pytest.mark.parametrize("seed", range(30))
def test_chosen_elements_agree_with_tiles(seed):
    pool, x = random_pool(seed, ["max", "min", "absmax", "avg", "sum"][seed % 5])
    for op, inputs in (random_conv(seed), (pool, [x]), (pool, [np.flip(x, -1)])):
        whole = reference_output(op, *inputs)
        everything = np.unravel_index(np.arange(whole.size), whole.shape)
        np.testing.assert_allclose(expectation_of(op, *inputs).interval(everything).value, whole.ravel(), 1e-12, 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_conv_is_the_same_in_tiny_tiles_with_unshared_filters(seed, monkeypatch):
    op, inputs = random_conv(seed)
    whole = reference_output(op, *inputs)
    monkeypatch.setattr(products, "WINDOW_CELLS", 20)
    monkeypatch.setattr(conv, "_SLAB_CELLS", 40)
    monkeypatch.setattr(conv, "_FILTER_CELLS", 0)
    np.testing.assert_allclose(reference_output(op, *inputs), whole, 1e-12, 1e-12)


@pytest.mark.parametrize("largest", [True, False])
def test_long_rows_are_shortlisted_in_pieces(largest, monkeypatch):
    monkeypatch.setattr(topk, "_PIECE", 16)
    x = np.random.default_rng(0).standard_normal((3, 1000)).astype(np.float16)
    expected = np.sort(x)[:, ::-1] if largest else np.sort(x)
    np.testing.assert_array_equal(reference_output(kp.TopK(5, largest=largest), x), expected[:, :5])


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize("planted", [np.s_[:0], np.s_[-3:], np.s_[7::100], np.s_[:6], np.s_[2:]])
def test_a_shortlist_by_lanes_keeps_the_best_values_wherever_they_lie(largest, dtype, planted):
    x = np.random.default_rng(0).integers(-2000, 2000, (4, 2503)).astype(dtype)  # 100 lanes of 25, and 3 left over
    x[0, planted] += 5000
    x[1, planted] -= 5000
    x[2, planted] = 2000 if largest else -2000
    holed = x.copy()
    holed[3, planted] = 0 if dtype == "int32" else np.nan
    for data in (x, holed):
        expected = np.sort(data.astype(np.float64))[:, :: -1 if largest else 1][:, :4]
        np.testing.assert_array_equal(reference_output(kp.TopK(4, largest=largest), data), expected)


def test_vast_windows_and_gaps_are_never_materialised():
    x = np.arange(9.0).reshape(1, 1, 3, 3)
    np.testing.assert_array_equal(reference_output(kp.Pool("sum", 2**31 - 1, 2**30, 2**30), x), [[[[36]]]])
    assert not kp.verify(kp.Pool("avg", 2**31 - 1, 2**30, 2**30), x, actual=np.ones((1, 1, 1, 1)))
    gaps = kp.Conv(dilation=2**30, padding=2**30)
    np.testing.assert_array_equal(reference_output(gaps, x, np.full((1, 1, 3, 3), 2.0)), 2 * x)


def test_no_float64_copy_of_a_whole_tensor_is_made(monkeypatch):
    monkeypatch.setattr(tiling, "MAX_WORKERS", 1)
    x = np.ones(1 << 24, np.float16)
    kp.verify(kp.Elementwise("neg"), x[:1], actual=-x[:1])
    actual = np.full_like(x, -1)
    tracemalloc.start()
    try:
        assert kp.verify(kp.Elementwise("neg"), x, actual=actual)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * x.size / 2


def test_a_checkpoint_that_raises_stops_the_work():
    done, cancelled = [], threading.Event()

    def checkpoint():
        if cancelled.is_set():
            raise TimeoutError

    with pytest.raises(TimeoutError), cancelled_by(checkpoint):
        tiling.in_parallel(lambda item: (done.append(item), cancelled.set()), range(1000))
    assert len(done) <= tiling.MAX_WORKERS
