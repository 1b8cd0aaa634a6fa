import dataclasses

import numpy as np
import pytest

from kernelproof import Fill, Pool
from kernelproof._dtypes import FLOATS, INTEGERS
from kernelproof_server.cuda import find_gpus, pool
from tests.support.kernels import HOPPER, check_kernels, compile_all, plans, signature
from tests.support.selection import assert_same_bits, random_data, special_data

LAYOUTS = ("channels_first", "channels_last")
# The kernel that is chosen in both layouts, the op, the channels-first shape and the dtype.
CASES = [
    ("sliding", Pool("max", 3, 2, 1), (2, 16, 21, 32), "float16"),
    ("sliding", Pool("max", 3, 2, ceil_mode=True, return_indices=True), (2, 6, 14, 24), "bfloat16"),
    ("sliding", Pool("min", 3, 2, return_indices=True), (1, 12, 9, 16), "int8"),
    ("sliding", Pool("absmax", 2), (3, 5, 7, 9), "float64"),
    ("sliding", Pool("avg", 3, 1, 1, count_include_pad=False), (2, 8, 35, 35), "float16"),
    ("sliding", Pool("avg", 3, 2, [(2, 0), (0, 1)], ceil_mode=True), (2, 4, 12, 20), "float32"),
    ("sliding", Pool("sum", 3, 1, 2), (1, 3, 5, 8), "bfloat16"),
    ("sliding", Pool("max", 3, 2, 1, return_indices=True), (2, 4, 7, 6, 8), "float32"),
    ("sliding", Pool("avg", 2, ceil_mode=True), (2, 2, 5, 5, 6), "float16"),
    ("sliding", Pool("avg", 3, 2, 1), (3, 4, 100), "float32"),
    ("sliding", Pool("max", 3, 1, 1, return_indices=True), (3, 2, 50), "int64"),
    ("sliding", Pool("max", (5, 4), (1, 3), (3, 5), (2, 3), return_indices=True), (2, 26, 81, 80), "float16"),
    ("sliding", Pool("avg", (7, 6), (2, 1), 4, (1, 2), count_include_pad=False), (2, 12, 67, 68), "float32"),
    ("sliding", Pool("avg", (20, 18), (3, 2), 6), (3, 28, 62, 60), "float16"),
    ("sliding", Pool("avg", (1, 40), (1, 40)), (4, 48, 70, 160), "float16"),
    ("large", Pool("avg", (20, 18), (3, 2), 6, count_include_pad=False), (2, 6, 62, 60), "float16"),
    ("large", Pool("max", 33, 30, 9, ceil_mode=True, return_indices=True), (2, 16, 70, 95), "bfloat16"),
    ("large", Pool("min", (4, 3, 7), 2, (3, 1, 5), (2, 3, 1), return_indices=True), (2, 8, 9, 11, 13), "uint8"),
    ("large", Pool("absmax", 700, 333), (3, 3, 2500), "float64"),
    ("large", Pool("sum", (2, 400), (1, 300), (0, 250)), (1, 2, 3, 700), "float32"),
    ("global", Pool("avg", None), (5, 40, 7, 7), "float16"),
    ("global", Pool("max", None, return_indices=True), (2, 3, 1, 1), "float32"),
    ("global", Pool("absmax", (3, 11, 13), return_indices=True), (2, 6, 3, 11, 13), "bfloat16"),
    ("global", Pool("min", None), (3, 32, 1000), "uint8"),
    ("global", Pool("sum", None), (1, 3, 301, 303), "float32"),
    ("global", Pool("max", None, return_indices=True), (2, 2, 70_001), "float64"),
    ("plain", Pool("avg", (2, 3, 4), (3, 1, 2), "same", (2, 1, 3)), (2, 3, 6, 5, 13), "float32"),
    ("plain", Pool("max", 4, 3, 6, 2, return_indices=True), (2, 3, 11), "int32"),
    ("plain", Pool("sum", (2, 20), (1, 300), (0, 250), (1, 20)), (1, 2, 3, 700), "float64"),
]


def in_layout(layout, op, x):
    return dataclasses.replace(op, layout=layout), x if layout == "channels_first" else np.moveaxis(x, 1, -1)


def first_best_cells(kind, windows):
    """The position of the winner along the last axis: the first NaN, or else the first extreme."""
    numbers = windows if windows.dtype in INTEGERS else windows.astype(np.float64)
    return np.argmin(numbers, -1) if kind == "min" else np.argmax(abs(numbers) if kind == "absmax" else numbers, -1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_cases_reach_every_kernel(layout):
    calls = [signature(*in_layout(layout, op, np.empty(shape, dtype))) for _, op, shape, dtype in CASES]
    chosen = [next(iter(plans(call, HOPPER))) for call in calls]
    assert chosen == [case[0] for case in CASES]
    assert set(chosen) == set(pool.KERNELS)


@pytest.mark.nvrtc
def test_every_kernel_compiles():
    ops = [Pool("avg", 3), Pool("max", 3, return_indices=True), Pool("absmax", 3, layout="channels_last")]
    ops = [dataclasses.replace(op, stride=2) for op in ops]
    problems = [(op, Fill("constant", (2, 3, 3, 3), "float16", value=0)) for op in ops]
    problems.append((Pool("min", 2), Fill("constant", (2, 3, 16), "int8", value=0)))
    problems.append((Pool("max", 64, return_indices=True), Fill("constant", (2, 3, 200), "float32", value=0)))
    assert compile_all(problems) == set(pool.KERNELS)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kernel", "op", "shape", "dtype"), CASES, ids=[f"{i}-{c[0]}" for i, c in enumerate(CASES)])
def test_awkward_shapes(kernel, op, shape, dtype, layout):
    check_kernels(*in_layout(layout, op, random_data(shape, dtype)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(kind, dtype.name) for kind in ("max", "min", "absmax") for dtype in FLOATS + INTEGERS * (kind != "absmax")],
)
@pytest.mark.parametrize(("side", "kernel"), [(2, "sliding"), (8, "large")])
def test_the_first_best_cell_wins_and_keeps_its_bits(kind, dtype, side, kernel):
    x = special_data((40, 8, side, side), dtype)
    windows = x.reshape(40, 8, 1, 1, -1)
    indices = first_best_cells(kind, windows)
    values = np.take_along_axis(windows, indices[..., None], -1)[..., 0]
    expected = (abs(values) if kind == "absmax" else values, indices)
    layout = LAYOUTS[x.itemsize % 8 == 2]
    op, laid = in_layout(layout, Pool(kind, side, return_indices=True), x)
    results = check_kernels(op, laid)
    assert set(results) == {"global", kernel, "plain"}
    assert_same_bits(results, *(in_layout(layout, op, output)[1] for output in expected))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["max", "min", "absmax", "avg"])
@pytest.mark.parametrize("side", [2, 8])
def test_edge_values(kind, layout, side):
    check_kernels(*in_layout(layout, Pool(kind, side), special_data((50, 4, side, side), "float32")))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kind", "worst"), [("max", np.float16("-inf")), ("min", np.uint8(255))])
@pytest.mark.parametrize("padding", [2, 8])
def test_padding_never_wins_a_tie(kind, worst, layout, padding):
    op, x = in_layout(layout, Pool(kind, padding + 1, 1, padding, return_indices=True), np.full((1, 2, 5, 8), worst))
    firsts = np.add.outer(8 * np.arange(-padding, 5).clip(0), np.arange(-padding, 8).clip(0))
    indices = in_layout(layout, op, np.broadcast_to(firsts, (1, 2, *firsts.shape)))[1]
    assert_same_bits(check_kernels(op, x), np.full(indices.shape, worst), indices)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_ties_between_the_pieces_of_a_large_image(layout):
    x = np.zeros((1, 2, 100_000), np.float32)
    x[0, 0, 70_001:] = 1
    op, laid = in_layout(layout, Pool("max", None, return_indices=True), x)
    assert all(indices.ravel().tolist() == [70_001, 0] for _, indices in check_kernels(op, laid).values())


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(("dtype", "out_dtype"), [("float16", "float64"), ("float32", "bfloat16")])
def test_out_dtype(kind, dtype, out_dtype):
    check_kernels(Pool(kind, 3, 2, layout="channels_last"), random_data((9, 3, 3, 8), dtype), out_dtype=out_dtype)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("window", [None, 2])
def test_more_than_two_to_the_31_elements(window):
    x = np.zeros((2049, 1, 1024, 1024), np.int8)
    x[-1, 0, -1, -1] = 5
    gpu, call = find_gpus()[0][0], signature(Pool("max", window), x)
    for name in plans(call, gpu.target):
        (values,) = gpu.run(call, [x], kernel=name).outputs
        assert (np.count_nonzero(values), values.flat[-1]) == (1, 5), name
