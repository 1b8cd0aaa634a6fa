"""The GPU references of ConvTranspose and the gradients. With both references, any element that differs raises."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.gpu_reference import reference
from tests.support.reference import random_gradients, reference_output


def assert_both_agree(to_gpu, op, *inputs, dtype=np.float32):
    inputs = [each.astype(dtype) if each.dtype.kind == "f" else each for each in inputs]
    actual, placed = to_gpu(reference_output(op, *inputs).astype(dtype)), [to_gpu(each) for each in inputs]
    assert kp.verify(op, *placed, actual=actual, reference="both")
    report = kp.verify(op, *placed, actual=actual, reference="gpu")
    assert (report.verdict, report.reference) == ("pass", "gpu"), str(report)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 30))])
def test_every_gradient_in_several_parts(to_gpu, seed, monkeypatch):
    monkeypatch.setattr(reference, "PART", 1 << 22 if seed % 3 == 2 else 100)
    for op, inputs in random_gradients(seed, ("channels_first", "channels_last")[seed // 2 % 2 == 0]):
        assert_both_agree(to_gpu, op, *inputs)


@pytest.mark.slow
def test_wide_tiles_and_long_sums_in_slices(to_gpu):
    rng, conv = np.random.default_rng(0), kp.Conv(2, 1, groups=2)
    dy, x, w = (rng.standard_normal(shape) for shape in ((3, 50, 400), (3, 52, 800), (50, 26, 3)))
    for wrt in ("x", "w", "bias"):
        assert_both_agree(to_gpu, kp.Grad(conv, wrt), dy[:1] if wrt == "x" else dy, x[:1] if wrt == "x" else x, w)


def test_an_average_in_16_bits_whose_terms_may_be_rounded(to_gpu):
    dy = np.random.default_rng(0).standard_normal((2, 3, 20))
    assert_both_agree(to_gpu, kp.Grad(kp.Pool("avg", 11, 1, 5)), dy, dy, dtype=np.float16)


def test_special_values(to_gpu):
    x, dy = np.array([[[np.nan, 9, np.nan, -np.inf, -np.inf, -np.inf, 0, -3]]]), np.array([[[1, 2, np.inf, 4]]])
    for kind in ("max", "absmax"):
        assert_both_agree(to_gpu, kp.Grad(kp.Pool(kind, 3, 2, 1)), dy, x)
    assert_both_agree(to_gpu, kp.ConvTranspose(2), np.ones((1, 1, 3)), np.array([[[np.inf, 2, 3]]]))


def test_an_index_outside_its_window_is_refused(to_gpu):
    op, dy = kp.Grad(kp.Pool("max", 2, return_indices=True)), np.float32([[[2, 4]]])
    dx = to_gpu(np.float32([[[0, 2, 0, 0]]]))
    with pytest.raises(kp.InvalidArgument, match="indices"):
        kp.verify(op, to_gpu(dy), dx, to_gpu(np.array([[[1, 1]]])), actual=dx, reference="gpu")
