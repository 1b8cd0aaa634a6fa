import numpy as np
import pytest

from kernelproof import Fill, TopK
from kernelproof._dtypes import FLOATS, INTEGERS
from kernelproof_server.cuda import find_gpus, topk
from tests.support.kernels import HOPPER, check_kernels, compile_all, plans, signature
from tests.support.selection import assert_same_bits, random_data, special_data

DTYPES = [dtype.name for dtype in FLOATS + INTEGERS]
# The kernel that is chosen, the op, the shape and the dtype.
CASES = [
    ("columns", TopK(1, axis=1), (3, 21, 11_311), "float32"),
    ("columns", TopK(16, axis=0, largest=False), (16, 68_001), "bfloat16"),
    ("columns", TopK(5, axis=1), (1100, 37, 33), "int64"),
    ("registers", TopK(1), (1,), "float32"),
    ("registers", TopK(3), (9, 3), "int8"),
    ("registers", TopK(8), (11, 256), "float64"),
    ("registers", TopK(2, largest=False), (70, 31), "bfloat16"),
    ("registers", TopK(5, axis=0), (30, 45), "float32"),
    ("registers", TopK(2, axis=1), (2, 3, 3, 11), "int64"),
    ("threshold", TopK(2), (70, 61), "bfloat16"),
    ("threshold", TopK(8), (7, 257), "float32"),
    ("threshold", TopK(34, sorted=False), (21, 34), "int32"),
    ("threshold", TopK(33, largest=False), (5, 1001), "float16"),
    ("threshold", TopK(40, axis=-2), (2, 1104, 3), "uint8"),
    ("threshold", TopK(64), (2, 16_000), "bfloat16"),
    ("block", TopK(8), (7, 257), "int64"),
    ("block", TopK(300, sorted=False), (3, 301), "bfloat16"),
    ("block", TopK(1500), (2, 9001), "float64"),
    ("block", TopK(400, axis=-2), (2, 1100, 3), "uint8"),
    ("grouped", TopK(1), (70_000,), "float32"),
    ("grouped", TopK(50), (3, 66_667), "float16"),
    ("grouped", TopK(500, largest=False), (2, 70_001), "float32"),
    ("grouped", TopK(7, axis=0), (66_000, 2), "int32"),
    ("grouped", TopK(8200), (530_001,), "bfloat16"),
    ("plain", TopK(8193), (2, 8193), "float32"),
    ("plain", TopK(70_001), (2, 100_003), "float32"),
    ("plain", TopK(9000, axis=0), (12_345, 2), "float16"),
    ("plain", TopK(10_000, largest=False), (20_001,), "int64"),
]
PATTERNS = {
    "equal": lambda count: np.ones(count),
    "nearly equal": lambda count: 1 + np.random.default_rng(0).integers(0, 40, count) * 2.0**-23,
    "rising": lambda count: np.arange(count),
    "falling": lambda count: -np.arange(count),
    "rising in steps": lambda count: np.arange(count) // 700,
    "all NaN": lambda count: np.full(count, np.nan),
    "all -inf": lambda count: np.full(count, -np.inf),
}


def check_exactly(op, x):
    """Beyond what Verify asks: ties go to the lowest index, and the values keep their bits."""
    levels = np.unique(x if x.dtype in INTEGERS else x.astype(np.float64), return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-levels if op.largest else levels, op.axis, kind="stable").take(range(op.k), op.axis)
    assert_same_bits(check_kernels(op, x), np.take_along_axis(x, indices, op.axis), indices)


def test_the_cases_reach_every_kernel():
    chosen = [next(iter(plans(signature(op, np.empty(shape, dtype)), HOPPER))) for _, op, shape, dtype in CASES]
    assert chosen == [case[0] for case in CASES]
    assert set(chosen) == set(topk.KERNELS)


@pytest.mark.nvrtc
def test_every_kernel_compiles():
    problems = [
        (TopK(3, axis=0), Fill("constant", (9, 2**16), "bfloat16", value=0)),
        (TopK(2), Fill("constant", (9, 40), "int8", value=0)),
        (TopK(50, axis=0), Fill("constant", (2**16, 2), "float16", value=0)),
        (TopK(9000), Fill("constant", (2**33,), "float64", value=0)),
    ]
    assert compile_all(problems) == set(topk.KERNELS)


@pytest.mark.gpu
@pytest.mark.parametrize(("kernel", "op", "shape", "dtype"), CASES, ids=str)
def test_awkward_shapes(kernel, op, shape, dtype):
    check_exactly(op, random_data(shape, dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_edge_values(dtype):
    for largest in (True, False):
        check_exactly(TopK(16, largest=largest), special_data((5, 19), dtype))
        check_exactly(TopK(4, axis=0, largest=largest), special_data((5, 34_001), dtype))
        check_exactly(TopK(50, largest=largest), special_data((3, 2004), dtype))
        check_exactly(TopK(150, largest=largest), special_data((3, 201), dtype))
        check_exactly(TopK(20, largest=largest), special_data((2, 66_001), dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("pattern", PATTERNS)
def test_rows_that_defeat_a_threshold(pattern):
    for k, length in ((9, 250), (60, 4100), (37, 67_001), (30_000, 67_001)):
        check_exactly(TopK(k), PATTERNS[pattern](length).astype(np.float32))


@pytest.mark.gpu
def test_a_block_takes_several_rows():
    gpu = find_gpus()[0][0]
    x = random_data((70 * gpu.target.multiprocessors, 35), "float32")
    indices = np.argsort(-x, kind="stable")[:, :2]
    outputs = gpu.run(signature(TopK(2), x), [x], kernel="block").outputs
    assert_same_bits({"block": outputs}, np.take_along_axis(x, indices, 1), indices)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "out_dtype"), [("float16", "float32"), ("float64", "bfloat16")])
def test_out_dtype(dtype, out_dtype):
    check_kernels(TopK(9), random_data((2, 66_000), dtype), out_dtype=out_dtype)


@pytest.mark.gpu
@pytest.mark.slow
def test_a_row_longer_than_two_to_the_32():
    x = np.zeros(2**32 + 1001, np.int8)
    x[[2**32 + 1000, 2**31 + 1, 77]] = 9, 8, 7
    gpu, call = find_gpus()[0][0], signature(TopK(5), x)
    results = {name: gpu.run(call, [x], kernel=name).outputs for name in ("grouped", "block", "plain")}
    assert_same_bits(results, np.int8([9, 8, 7, 0, 0]), np.int64([2**32 + 1000, 2**31 + 1, 77, 0, 1]))
