"""The float32 first pass, and the parallel parts of a scan, must give what the plain float64 ones do."""

import dataclasses
import math
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dtypes import round_to
from kernelproof_server.arrays import picking, tiling
from kernelproof_server.compare import error_map, first_pass, plan, ratio_codes, scan
from kernelproof_server.families import selection
from kernelproof_server.families import sum as sums
from kernelproof_server.numerics.arithmetic import Arithmetic
from kernelproof_server.numerics.formats import FLOAT32, format_of
from tests.support.reference import expectation_of, reference_output

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32]
PROBLEMS = {
    "conv": (kp.Conv(padding=1), [(2, 5, 20, 20), (6, 5, 3, 3)]),
    "bias": (kp.Conv(layout="channels_last", precision="ieee"), [(2, 20, 20, 9), (6, 2, 2, 9), (6,)]),
    "epilogue": (kp.Conv(epilogue="relu(y)"), [(2, 5, 400), (6, 5, 3)]),
    "avg": (kp.Pool("avg", 3, 1, 1, count_include_pad=False), [(2, 3, 30, 30)]),
    "sum": (kp.Pool("sum", 2), [(2, 3, 60, 60)]),
    "max": (kp.Pool("max", 3, 2, 1), [(2, 3, 60, 60)]),
    "add": (kp.Elementwise("a + b"), [(50, 100), (100,)]),
    "relu": (kp.Elementwise("relu"), [(5000,)]),
    "mul": (kp.Elementwise("a * b"), [(5000,), (5000,)]),
    "gated": (kp.Elementwise("silu(a) * b"), [(5000,), (5000,)]),
    "saturating": (kp.Elementwise("tanh(a * 8)"), [(5000,)]),
}


def problem(name, dtype, scale=1.0):
    op, shapes = PROBLEMS[name]
    rng = np.random.default_rng(len(name))
    inputs = [(rng.standard_normal(shape) * (1 if slot else scale)).astype(dtype) for slot, shape in enumerate(shapes)]
    own = format_of(np.dtype(dtype))
    judged = expectation_of(op, *inputs).under(Arithmetic(FLOAT32, own, own))
    with np.errstate(all="ignore"):
        return judged, round_to(reference_output(op, *inputs), np.dtype(dtype))


def spoiled(actual, fault):
    actual, rng = actual.copy(), np.random.default_rng(1)
    some = rng.random(actual.shape) < 0.3
    if fault == "ulps":
        bits = actual.view(f"i{actual.itemsize}")
        bits += (rng.integers(-2, 3, actual.shape) * some * (actual != 0)).astype(bits.dtype)
    elif fault == "lost":
        actual[some] = rng.choice([np.nan, np.inf, -np.inf], np.count_nonzero(some))
    elif fault == "zeros":
        actual[some] = -0.0
    elif fault == "noise":
        actual[some] = rng.standard_normal(np.count_nonzero(some))
    elif fault == "garbage":
        actual[...] = np.frombuffer(rng.bytes(actual.nbytes), actual.dtype).reshape(actual.shape)
    return actual


def assert_same_scan(judged, actual, monkeypatch):
    """Gives whether the first pass took every tile."""
    taken = []

    def spy(*arguments):
        taken.append(first_pass.first_pass(*arguments))
        return taken[-1]

    with np.errstate(all="ignore"):
        monkeypatch.setattr(scan, "first_pass", lambda *_: None)
        plain = scan.Scanner(judged, actual).run()
        monkeypatch.setattr(scan, "first_pass", spy)
        monkeypatch.setattr(first_pass, "SMALLEST_TILE", 1)
        quick = scan.Scanner(judged, actual).run()
    np.testing.assert_array_equal(quick.codes > ratio_codes.AT_BOUND, plain.codes > ratio_codes.AT_BOUND)
    assert np.mean(np.abs(quick.codes.astype(int) - plain.codes) > 1) < 1e-3
    ours, theirs = dataclasses.asdict(quick.stats), dataclasses.asdict(plain.stats)
    assert ours.pop("ulp_histogram") == theirs.pop("ulp_histogram")
    assert ours.pop("max_bound_ratio") == pytest.approx(theirs.pop("max_bound_ratio"), rel=1e-6)
    assert ours.pop("resolution") == pytest.approx(theirs.pop("resolution"), rel=1e-4)
    assert ours == pytest.approx(theirs, rel=1e-11, abs=0)
    flags = ("all_zero", "no_finite_value", "signed_zeros", "unlimited")
    assert [getattr(quick, name) for name in flags] == [getattr(plain, name) for name in flags]
    with np.errstate(all="ignore"):
        ratios = [[np.abs(e.actual - e.expected) / np.float64(e.bound) for e in one.worst] for one in (quick, plain)]
    np.testing.assert_allclose(*np.fmin(ratios, np.inf), rtol=1e-6)
    return all(taken)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", PROBLEMS)
def test_ordinary_outputs_right_or_wrong(name, dtype, monkeypatch):
    judged, actual = problem(name, dtype)
    assert assert_same_scan(judged, actual, monkeypatch)
    assert assert_same_scan(judged, spoiled(actual, "lost"), monkeypatch)
    for fault in ("ulps", "zeros", "noise"):
        assert assert_same_scan(judged, spoiled(actual, fault), monkeypatch)
    assert_same_scan(judged, spoiled(actual, "garbage"), monkeypatch)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float16, 1e-6), (np.float16, 3e4), *((np.float32, scale) for scale in (0, 1e-41, 1e-33, 1e-20, 1e25, 1e38))],
)
@pytest.mark.parametrize("name", ["bias", "avg", "max", "mul", "gated"])
def test_the_ends_of_the_range(name, dtype, scale, monkeypatch):
    with np.errstate(over="ignore"):
        judged, actual = problem(name, dtype, scale)
    for fault in ("none", "ulps", "zeros", "noise", "lost"):
        assert_same_scan(judged, spoiled(actual, fault), monkeypatch)


def test_an_error_that_float32_would_round_to_a_tie_is_still_a_mismatch(monkeypatch):
    half = format_of(np.dtype(np.float16))
    expected = np.full(64, 1 + 2.0**-11)
    expected[5] -= 2.0**-40
    judged = selection.KnownValues((64,), Arithmetic(FLOAT32, half, half), expected)
    actual = np.ones(64, np.float16)
    actual[5] += 2.0**-10
    assert assert_same_scan(judged, actual, monkeypatch)
    assert scan.Scanner(judged, actual).run().stats.mismatches == 1


@pytest.mark.parametrize("name", ["bias", "avg"])
def test_a_tile_that_the_first_pass_refuses_is_compared_in_parts(name, monkeypatch):
    judged, actual = problem(name, np.float32)
    actual = spoiled(actual, "ulps")
    whole = scan.Scanner(judged, actual).run()
    assert isinstance(judged, sums.SumExpectation)
    monkeypatch.setattr(scan, "TILE", 100)
    parts = scan.Scanner(judged, actual).run()
    np.testing.assert_array_equal(parts.codes, whole.codes)
    assert parts.worst == whole.worst


@pytest.mark.parametrize("size", [5, 3000, 96 * 95 + 1, 50_001])
@pytest.mark.parametrize("distinct", [1, 3, 10**9])
def test_the_largest_few_are_found_among_ties_and_in_one_block(size, distinct):
    scattered = np.random.default_rng(0).integers(distinct, size=size).astype(float)
    for values in (scattered, np.sort(scattered)):
        assert values[picking.largest(values, 1)] == values.max()
        found = picking.largest(values, 8)
        assert len(set(found.tolist())) == min(size, 8)
        np.testing.assert_array_equal(np.sort(values[found]), np.sort(values)[-8:])


@pytest.mark.parametrize("cores", [2, 16, 64])
@pytest.mark.parametrize("name", ["conv", "avg", "max", "gated"])
def test_the_threads_of_a_large_scan_fit_its_memory(name, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr("kernelproof_server.cores._cpu_limit", lambda: None)
    op, shapes = PROBLEMS[name]
    shapes = [
        (shape[0] * 6000, *shape[1:]) if name == "gated" or not slot else shape for slot, shape in enumerate(shapes)
    ]
    half = format_of(np.dtype(np.float16))
    inputs = [np.broadcast_to(np.float16(0.3), shape) for shape in shapes]
    judged = expectation_of(op, *inputs).under(Arithmetic(FLOAT32, half, half))
    boxes, workers, _ = plan.plan_scan(judged, 0)
    actual = np.broadcast_to(np.float16(0.1), judged.shape)
    with np.errstate(all="ignore"):
        judged.prepare()
    tracemalloc.start()
    try:
        with np.errstate(all="ignore"):
            assert first_pass.first_pass(judged.tile(boxes[0]), actual[boxes[0]], half)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert min(workers, cores, tiling.MAX_WORKERS) * peak < (256 << 20) + judged.input_bytes


def test_the_worst_elements_do_not_depend_on_the_order_of_the_tiles(monkeypatch):
    judged, actual = problem("add", np.float16)  # full of ties
    found = []
    for step in (1, -1):
        monkeypatch.setattr(type(judged), "boxes", lambda self, _, step=step: tiling.split(self.shape, 300)[::step])
        found.append(scan.Scanner(judged, actual).run().worst)
    assert found[0] == found[1]


@pytest.mark.parametrize("shape", [(70_000,), (3, 30_000), (700, 130), (1, 70, 3, 400), (5, 300, 2, 30)])
@pytest.mark.parametrize("part", [700, 40_000, 10**6])
def test_the_error_map_is_that_of_a_direct_count(shape, part, monkeypatch):
    monkeypatch.setattr(error_map, "_part_size", lambda _: part)
    given = np.random.default_rng(0).integers(0, ratio_codes.AT_BOUND + 3000, shape, np.uint16)
    names = "abcd"[: len(shape)]
    drawn, ratios = error_map.error_map(given, names, True), ratio_codes.decode_ratios(given)
    bins = np.meshgrid(*(np.arange(size) * min(size, error_map.BINS) // size for size in shape), indexing="ij")
    for axis, where in zip(drawn.axes, bins, strict=True):
        _, _, shares, peaks = dataclasses.astuple(axis)
        sizes, worst = np.bincount(where.ravel()), np.zeros(len(peaks))
        np.maximum.at(worst, where.ravel(), ratios.ravel())
        assert peaks == tuple(worst)
        assert shares == tuple(np.bincount(where.ravel(), given.ravel() > ratio_codes.AT_BOUND) / sizes)
    _, rows, columns, cells = dataclasses.astuple(drawn)
    grid = np.zeros(np.shape(cells))
    np.maximum.at(grid, (bins[names.index(rows)] if rows else 0, bins[names.index(columns)]), ratios)
    np.testing.assert_array_equal(cells, grid)
    assert math.prod(grid.shape) <= error_map.BINS**2
