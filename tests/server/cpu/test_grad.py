"""The CPU's gradients and ConvTranspose must pass Verify wherever their pieces are cut."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.cpu.pieces import PIECE

NAN, INF = np.nan, np.inf
CLIENT = kp.Client("local", device="cpu")


def normal(*shapes):
    return [kp.Fill("normal", shape, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("wrt", ["x", "w", "bias"])
@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        (kp.Conv(2, 1, groups=2), (2, 60, 9, 7), (6, 30, 3, 3)),
        (kp.Conv(layout="NWC"), (2, 3, 2), (1030, 2, 2)),
        (kp.Conv(padding=300, layout="NWC"), (1, 900, 2), (3, 300, 2)),
        (kp.Conv(groups=260), (2, 260, 600), (520, 1, 1)),
        (kp.Conv(stride=2**31 - 1, padding=2**31 - 1), (1, 1, 2, 2), (1, 1, 2, 2)),
        (kp.Conv(padding=2), (1, 2, 0), (3, 2, 2)),
        (kp.Conv(), (1, 2, 4), (0, 2, 2)),
        (kp.ConvTranspose(1, 0, 3, 2, output_padding=2), (2, 4, 5), (4, 3, 2)),
    ],
    ids=str,
)
def test_gradients_of_several_pieces(op, x, w, wrt):
    report = CLIENT.check(kp.Grad(op, wrt), *normal(op.output_shape(x, w), x, w))
    assert report, str(report)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (kp.ConvTranspose(2, 1, groups=2, layout="NHWC"), [(2, 5, 4, 6), (6, 3, 3, 40), (80,)]),
        (kp.ConvTranspose(epilogue="gelu(y) + a"), [(1, 0, 4), (0, 3, 2), (3,), (5,)]),
        (kp.Grad(kp.Pool("avg", None)), [(1, 2, 1), (1, 2, PIECE + 5)]),
        (kp.Grad(kp.Pool("absmax", None)), [(1, 2, 1), (1, 2, PIECE + 5)]),
        (kp.Grad(kp.Pool("min", 3, 1, 1, layout="NHWC")), [(2, 100, 90, 3)] * 2),
    ],
    ids=str,
)
def test_other_problems_of_several_pieces(op, shapes):
    report = CLIENT.check(op, *normal(*shapes))
    assert report, str(report)


def test_an_infinite_weight_leaves_the_holes_of_a_stride_alone():
    x, w = np.float32([[[1, 2]]]), np.float32([[[INF, 3]]])
    assert CLIENT.run(kp.ConvTranspose(3), x, w).ravel().tolist() == [INF, 3, 0, INF, 6]


def test_a_gradient_goes_to_the_first_of_equals_or_to_the_last_nan():
    x, dy = np.float32([[[5, 5, 1, NAN, NAN, 9, -INF, -INF, -INF]]]), np.float32([[[INF, 2, 3]]])
    assert CLIENT.run(kp.Grad(kp.Pool("max", 3)), dy, x).ravel().tolist() == [INF, 0, 0, 0, 2, 0, 3, 0, 0]


def test_an_index_outside_the_plane_is_dropped():
    x, dy, indices = np.zeros((1, 2, 4), np.float32), np.ones((1, 2, 2), np.float32), np.int64([[[1, 4], [-1, 2]]])
    dx = CLIENT.run(kp.Grad(kp.Pool("max", 2, return_indices=True)), dy, x, indices)
    assert dx.ravel().tolist() == [0, 1, 0, 0, 0, 0, 1, 0]
