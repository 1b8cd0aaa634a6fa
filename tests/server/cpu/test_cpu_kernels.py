"""The CPU kernels must pass Verify on any data, and wherever their pieces are cut."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._expression import ARITY
from kernelproof_server.cpu.pieces import PIECE, pieces

NAN, INF = np.nan, np.inf
SPECIALS = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    2,
    3,
    -3,
    1e-40,
    1e-20,
    20.5,
    -20.5,
    88.5,
    -104,
    6e4,
    3e38,
    -3e38,
    INF,
    -INF,
    NAN,
]
CLIENT = kp.Client("local", device="cpu")


def normal(*shape, dtype="float32", mean=0):
    return kp.Fill("normal", shape, dtype, seed=len(shape) + shape[0], mean=mean)


def assert_passes(op, *inputs):
    report = CLIENT.check(op, *inputs)
    assert report, str(report)


@pytest.mark.parametrize("shape", [(), (7,), (3, 0, 2), (2, 3, 5), (4, 1, 11)])
@pytest.mark.parametrize("most", [0, 1, 4, 16, 1000])
def test_pieces_cover_a_shape_once(shape, most):
    visits = np.zeros(shape, int)
    for piece in pieces(shape, most):
        assert visits[piece].size <= max(most, 1)
        visits[piece] += 1
    assert (visits == 1).all()


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("function", ARITY)
def test_every_function_on_special_values(function, dtype):
    values = np.array(SPECIALS).astype(dtype)
    inputs = [values.reshape(-1, *[1] * axis) for axis in range(ARITY[function])]
    assert_passes(kp.Elementwise(function), *inputs)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (kp.Conv(padding=1, groups=2), [normal(2, 260, 17, 19), normal(6, 130, 3, 3), normal(6)]),
        (kp.Conv(padding=700, layout="NWC"), [normal(1, 900, 2, mean=3), normal(3, 1100, 2, mean=3)]),
        (kp.Conv(stride=2**31 - 1, padding=2**31 - 1), [normal(1, 1, 2, 2), normal(1, 1, 2, 2)]),
        (kp.Conv(padding=2), [normal(1, 2, 0), normal(3, 2, 2), normal(3)]),
        (kp.Conv(), [normal(1, 0, 4), normal(3, 0, 2), normal(3)]),
        (kp.Conv(epilogue="gelu(y) + a"), [normal(2, 3, 9, dtype="bfloat16")] * 2 + [None, normal(2, 1)]),
        (kp.Pool("avg", None), [normal(1, 2, PIECE + 5, mean=1)]),
        (kp.Pool("absmax", None, return_indices=True), [normal(1, 2, PIECE + 5)]),
        (kp.Pool("avg", 3, 2, 2, 2, ceil_mode=True, layout="NHWC"), [normal(2, 200, 190, 3, dtype="float16")]),
        (kp.TopK(9, axis=0, largest=False), [normal(PIECE + 5, 2, dtype="float64")]),
    ],
)
def test_problems_of_several_pieces(op, inputs):
    assert_passes(op, *inputs)


def test_ties_go_to_the_lowest_index_and_nan_ranks_highest():
    x = np.float32([[[0, -0.0, NAN, -NAN, 5, 5]]])
    assert CLIENT.topk(x, 6)[1].ravel().tolist() == [2, 3, 4, 5, 0, 1]
    assert CLIENT.topk(x, 5, largest=False)[1].ravel().tolist() == [0, 1, 4, 5, 2]
    for kind in ("max", "min", "absmax"):
        assert CLIENT.pool(x, kind, 3, stride=2, padding=1, return_indices=True)[1].ravel().tolist() == [0, 2, 3]
    flat = np.full((1, 1, 2 * PIECE), np.iinfo(np.int64).min)
    assert CLIENT.topk(flat, 2)[1].ravel().tolist() == [0, 1]
    assert CLIENT.pool(flat, "max", 2 * PIECE, padding=1, return_indices=True)[1].item() == 0
