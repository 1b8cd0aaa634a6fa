"""Each quick way to a tile must give what its elements' own terms give, special values and odd strides included."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.arrays import halves, threads, tiling
from kernelproof_server.numerics.sums import sums_of
from kernelproof_server.ops.conv import products
from kernelproof_server.ops.conv import reference as conv
from tests.support.reference import expectation_of, random_pool

HALVES = [np.float16, ml_dtypes.bfloat16]
EVERY_BIT_PATTERN = np.arange(1 << 16, dtype=np.uint16)
SPECIALS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 2.0**-24, -(2.0**-24)]


def with_specials(values, dtype, seed):
    values, rng = values.astype(dtype), np.random.default_rng(seed)
    values.flat[rng.integers(values.size, size=4)] = rng.choice(SPECIALS, 4)
    return values


def tiles_and_terms(judged):
    for box in judged.boxes():
        index = tuple(axis.ravel() for axis in np.mgrid[box])
        yield box, judged.reference.terms(index)


def assert_tiles_have_the_sums_of_their_terms(judged):
    with np.errstate(all="ignore"):
        for box, terms in tiles_and_terms(judged):
            tile, direct = judged.reference.sums(box), sums_of(terms)
            assert tile.total.shape == tile.norm.shape == tiling.extent(box)
            np.testing.assert_allclose(tile.total.ravel(), direct.total, 1e-12, 1e-12)
            finite = np.isfinite(direct.total)
            np.testing.assert_allclose(tile.norm.ravel()[finite], direct.norm[finite], 1e-5, 1e-30)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_value_is_widened_exactly(dtype, monkeypatch):
    monkeypatch.setattr(halves, "many_cores", lambda: False)
    every = EVERY_BIT_PATTERN.view(dtype)
    with np.errstate(invalid="ignore"):
        finite = every[np.isfinite(every)]
        for values in (
            every,
            finite,
            finite[::-2],
            np.append(finite, dtype(-np.inf)),
            np.append(finite, dtype(np.inf)),
        ):
            assert halves.computable(values).tobytes() == values.astype(np.float32).tobytes()


@pytest.mark.torch
def test_float16_subnormals_survive_a_thread_that_flushes_float32_ones(monkeypatch):
    import torch

    monkeypatch.setattr(halves, "many_cores", lambda: False)
    values = EVERY_BIT_PATTERN[:0x7C00].view(np.float16)
    expected = values.astype(np.float64)
    torch.set_flush_denormal(True)
    try:
        widened = tiling.widen(values)
    finally:
        torch.set_flush_denormal(False)
    np.testing.assert_array_equal(widened, expected)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", HALVES)
def test_keys_are_in_the_order_of_their_values_with_nan_winning(dtype, largest):
    every = EVERY_BIT_PATTERN.view(dtype)
    keys = halves.ordered(every, largest)
    assert halves.from_ordered(keys, every.dtype, largest).tobytes() == every.tobytes()
    with np.errstate(invalid="ignore"):
        by_key = every[np.argsort(keys)].astype(np.float64)
    rising = by_key if largest else -by_key[::-1]
    np.testing.assert_array_equal(rising, np.sort(rising))


@pytest.mark.parametrize("seed", range(60))
def test_pool_tiles(seed):
    kind, dtype = ["max", "min", "absmax", "avg", "sum"][seed % 5], [*HALVES, np.float32, np.float64][seed % 4]
    op, x = random_pool(seed, kind, layout="channels_first")
    x = with_specials(np.repeat(x, 6, axis=1), dtype, seed)[..., ::-1]
    last = kp.Pool(**vars(op) | {"layout": "channels_last"})
    whole = kp.Pool(kind, None)
    for judged in (expectation_of(op, x), expectation_of(last, np.moveaxis(x, 1, -1)), expectation_of(whole, x)):
        if kind in ("avg", "sum"):
            assert_tiles_have_the_sums_of_their_terms(judged)
            continue
        with np.errstate(invalid="ignore"):
            for box, terms in tiles_and_terms(judged):
                np.testing.assert_array_equal(judged.interval(box).value.ravel(), judged.reference.select(terms))


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("seed", range(12))
def test_conv_tiles(seed, layout, tiny, monkeypatch):
    if tiny:
        monkeypatch.setattr(products, "WINDOW_CELLS", 300)
        monkeypatch.setattr(conv, "tile_size", lambda *_: 200)
        monkeypatch.setattr(conv, "_FILTER_CELLS", 1000)
    groups, depth, per_group = [(1, 40, 5), (3, 33, 2), (17, 1, 1), (2, 2, 3)][seed % 4]
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    dtype = [*HALVES, np.float32, np.float64, np.float16][seed % 5]
    x = with_specials(rng.standard_normal((2, groups * depth, *[7, 4, 5][:rank])), dtype, seed)[..., ::-1]
    w = rng.standard_normal((groups * per_group, depth, *[3, 2, 2][:rank])).astype(dtype)
    if layout == "channels_last":
        x, w = np.moveaxis(x, 1, -1), np.moveaxis(w, 1, -1)
    op = kp.Conv([2, 1, 1][:rank], 1, [1 + seed // 6, 1, 1][:rank], groups, layout)
    assert_tiles_have_the_sums_of_their_terms(expectation_of(op, x, w))


@pytest.mark.parametrize(("in_x", "in_w"), [(1e35, 1), (1, 1e35), (1e19, 1e19)])
@pytest.mark.parametrize("groups", [1, 16])
def test_one_huge_value_leaves_the_other_norms_whole(in_x, in_w, groups):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 16, 9), np.float32), rng.standard_normal((16, 16 // groups, 3), np.float32)
    x[0, 0, 0], w[0, 0, 0] = in_x, in_w
    assert_tiles_have_the_sums_of_their_terms(expectation_of(kp.Conv(groups=groups), x, w))
    assert_tiles_have_the_sums_of_their_terms(expectation_of(kp.Pool("sum", 2), x))


def test_the_conv_cases_reach_every_way_to_multiply():
    def way(groups, depth, per_group):
        x, w = np.ones((1, groups * depth, 7)), np.ones((groups * per_group, depth, 3))
        return products.product_for(expectation_of(kp.Conv(groups=groups), x, w).reference.geometry).multiply

    assert len({way(1, 40, 5), way(17, 1, 1), way(2, 2, 3)}) == 3


def test_an_error_in_a_helper_is_raised_only_after_every_thread_has_left():
    caller, all_in, finished = threading.current_thread(), threading.Barrier(3, timeout=30), []

    def task(number):
        all_in.wait()
        if threading.current_thread() is caller:
            return
        if tickets.pop():
            raise KeyError(number)
        time.sleep(0.05)
        finished.append(number)

    tickets = [False, True]
    with pytest.raises(KeyError):
        threads.share_out(task, 3, workers=3)
    assert finished


def test_calls_that_nest_and_outnumber_the_threads_all_end():
    def squares(count):
        return tiling.in_parallel(lambda number: number * number, range(count))

    with ThreadPoolExecutor(80) as callers:
        found = list(callers.map(lambda _: tiling.in_parallel(squares, range(9)), range(80)))
    assert found == [[[number * number for number in range(count)] for count in range(9)]] * 80


@pytest.mark.torch
def test_helpers_do_not_go_on_flushing_subnormals_after_their_caller_has_stopped(monkeypatch):
    import torch

    monkeypatch.setattr(threads, "_shared", threads._Shared())
    torch.set_flush_denormal(True)
    try:
        _meet_a_helper()
    finally:
        torch.set_flush_denormal(False)
    both, modes = threading.Barrier(2, timeout=30), []
    threads.share_out(lambda _: (both.wait(), modes.append(halves.keeps_subnormals())), 2, workers=2)
    assert modes == [True, True]


def _meet_a_helper():
    both = threading.Barrier(2, timeout=30)
    threads.share_out(lambda _: both.wait(), 2, workers=2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_helpers_of_its_own():
    _meet_a_helper()
    child = multiprocessing.get_context("fork").Process(target=_meet_a_helper)
    child.start()
    child.join(60)
    assert child.exitcode == 0
