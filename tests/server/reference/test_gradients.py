"""The references of ConvTranspose and the gradients: against PyTorch's autograd, and tiles against their terms."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.ops.grad import data, pool, weights
from tests.ops.record import record_of
from tests.support.reference import expectation_of, random_gradients, reference_output

LAYOUTS = ("channels_first", "channels_last")


@pytest.mark.torch
@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 300))])
def test_they_agree_with_autograd_in_float64(seed):
    import torch

    for op, inputs in random_gradients(seed, LAYOUTS[seed % 2]):
        expected = record_of(type(op)).in_pytorch(op, *map(torch.from_numpy, inputs)).detach()
        np.testing.assert_allclose(reference_output(op, *inputs), expected, rtol=1e-12, atol=1e-12, err_msg=str(op))


@pytest.mark.parametrize("seed", range(4))
def test_small_tiles_in_small_parts_agree_with_the_terms(seed, monkeypatch):
    """The infinity must reach the same elements in both, and so decides whether padding is multiplied."""
    for module, limit in ((data, "_OPERAND_CELLS"), (data, "_COLUMN_CELLS"), (weights, "_PART_CELLS")):
        monkeypatch.setattr(module, limit, 200)
    monkeypatch.setattr(pool, "_GATHERED_CELLS", 20)
    monkeypatch.setattr(data, "_LONG_RUN", 2)
    for op, inputs in random_gradients(seed // 2 + seed % 2 * 6, LAYOUTS[seed % 2]):
        inputs = [each.copy() for each in inputs]
        for each in inputs[: 3 * (seed % 2)]:
            each.flat[-1] = np.inf if each.dtype.kind == "f" else each.flat[-1]
        expectation = expectation_of(op, *inputs)
        for module in (data, pool):
            monkeypatch.setattr(module, "tile_size", lambda size, *_, **__: size // 5 + 1)
        with np.errstate(all="ignore"):
            for box in expectation.boxes(16):
                index = tuple(axis.ravel() for axis in np.mgrid[box])
                for of_tile, of_terms in zip(expectation.sums(box), expectation.reference.sums_at(index), strict=True):
                    finite = np.isfinite(of_terms)
                    np.testing.assert_allclose(of_tile.ravel()[finite], of_terms[finite], 1e-5, 1e-9, err_msg=str(op))
                    assert not np.isfinite(of_tile.ravel()[~finite]).any()


def test_a_data_gradient_is_a_conv():
    dy, w = kp.Fill("normal", (2, 6, 5, 4), seed=0), kp.Fill("normal", (4, 3, 2, 3), seed=1)
    op = kp.ConvTranspose((1, 2), [(3, 0), 1], output_padding=(0, 1), dilation=(1, 2), groups=2, layout="NHWC")
    reference = expectation_of(op, dy, w).reference
    [box] = reference.boxes()
    np.testing.assert_allclose(reference.as_conv().sums(box).total, reference.sums(box).total, atol=1e-12)


def test_vast_strides_dilations_and_windows_cost_nothing():
    one = np.ones((1, 1, 2))
    far = kp.ConvTranspose(stride=10**9, dilation=10**9, padding=10**9 - 1)
    assert reference_output(far, one, one).tolist() == [[[0, 2, 0]]]
    wide = kp.Grad(kp.Pool("sum", 10**9, 1, [(10**9 - 2, 1)]))
    assert reference_output(wide, one, one).tolist() == [[[2, 2]]]
