"""Verdicts on ConvTranspose and the gradients: what they accept, what they refuse, and the mistakes that they name."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

import kernelproof as kp
from kernelproof._wire.requests import encode_run
from kernelproof_server.ops.conv.winograd.replay import _transforms
from tests.support.cli import kernelproof
from tests.support.reference import reference_output

NAN, INF = np.nan, np.inf


def row(*values, dtype=np.float32):
    return np.array([[values]], dtype)


def normal(*shape, dtype="float32", seed=0):
    return kp.Fill("normal", shape, dtype, seed=seed).array()


def first_finding(op, *inputs, actual):
    report = kp.verify(op, *inputs, actual=actual)
    return report.verdict, report.findings[0].kind


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: kp.Grad(kp.Matmul()), "PyTorch function"),
        (lambda: kp.Grad(kp.Pool("max", 2), "w"), "wrt"),
        (lambda: kp.Grad(kp.Conv(epilogue="relu(y)")), "epilogue"),
        (lambda: kp.Grad(kp.Conv).output_shape((1, 1, 1), (1, 1, 1), (1, 1, 1)), "only a sweep"),
        (lambda: kp.Grad(kp.Conv()).output_shape((1, 1, 4), (1, 1, 4), (1, 1, 2)), r"dy: .*\(1, 1, 3\)"),
        (lambda: kp.Grad(kp.Pool("max", 2, return_indices=True)).output_shape((1, 1, 2), (1, 1, 4)), "indices"),
        (lambda: kp.ConvTranspose(2, output_padding=2).output_shape((1, 1, 4), (1, 1, 2)), "output_padding"),
        (lambda: kp.ConvTranspose(padding=2).output_shape((1, 1, 2), (1, 1, 3)), "whole output"),
        (lambda: kp.ConvTranspose().output_shape((1, 3, 4), (5, 3, 2)), "starts with the input channels"),
    ],
)
def test_a_malformed_problem_is_refused(make, complaint):
    with pytest.raises(kp.InvalidArgument, match=complaint):
        make()


@pytest.mark.parametrize("taps", [1, 2, 5])
def test_same_padding_multiplies_the_size_by_the_stride(taps):
    assert kp.ConvTranspose(3, "same").output_shape((1, 1, 4), (1, 1, taps)) == (1, 1, 12)


def test_an_input_whose_values_do_not_matter_is_neither_read_nor_sent():
    op, dy, w = kp.Grad(kp.Conv(stride=1000)), row(1, 2, dtype=np.float16), row(3, dtype=np.float16)
    dx = np.zeros((1, 1, 2000), np.float16)
    dx[..., ::1000] = 3, 6
    for x in (dx, np.full(dx.shape, NAN), np.zeros(dx.shape, int), kp.Fill("constant", dx.shape, value=1)):
        assert kp.verify(op, dy, x, w, actual=dx)
        assert len(encode_run(kp.Client("local")._call(op, (dy, x, w), None)).first) < 200


def test_the_command_line_takes_a_shape_for_such_an_input_and_a_condition_on_the_forward_op(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("dy.npy", row(2, 4))
    np.save("dx.npy", row(1, 1, 2, 2))
    pool = "pool", "--grad", "x", "--kind", "avg"
    assert kernelproof("verify", *pool, "--window", "2", "dy.npy", "1x1x4", "--actual", "dx.npy").code == 0
    assert kernelproof("cases", *pool, "--cases", "1", "--where", "op.ceil_mode and dy[0] == 2").code == 0
    assert {"ceil_mode 1", "batch 2"} <= set((tmp_path / "cases/0001-grad/params.txt").read_text().splitlines())


def test_an_infinite_weight_makes_no_nan_in_a_strides_holes_but_may_beyond_the_ends():
    op, x, w = kp.ConvTranspose(2), row(1, 1), row(INF, 2, 3)
    assert kp.verify(op, x, w, actual=row(INF, 2, INF, 2, 3))
    assert kp.verify(op, x, w, actual=row(INF, 2, INF, 2, NAN))
    assert first_finding(op, x, w, actual=row(INF, NAN, INF, NAN, NAN)) == ("wrong", "nan")


@pytest.mark.parametrize(
    ("pool", "x", "dy", "dx"),
    [
        (kp.Pool("max", 3), [5, 5, 1], [INF], [INF, 0, 0]),
        (kp.Pool("max", 3), [NAN, 9, NAN], [2], [0, 0, 2]),
        (kp.Pool("max", 3, padding=1), [-INF, -INF], [2], [2, 0]),
        (kp.Pool("min", 2, 1), [3, 1, 1], [2, 4], [0, 6, 0]),
        (kp.Pool("absmax", 2), [1, -3, 0, 0], [2, 4], [0, -2, 0, 0]),
        (kp.Pool("avg", 2, ceil_mode=True), [0, 0, 0], [2, 4], [1, 1, 4]),
    ],
    ids=str,
)
def test_where_a_pools_gradient_goes(pool, x, dy, dx):
    np.testing.assert_equal(reference_output(kp.Grad(pool), row(*dy), row(*x)), row(*dx))
    assert kp.verify(kp.Grad(pool), row(*dy), row(*x), actual=row(*dx))


def test_indices_decide_among_ties_and_must_lie_in_their_windows():
    op, dy, x = kp.Grad(kp.Pool("max", 2, return_indices=True)), row(2, 4), row(1, 1, 1, 1)
    assert kp.verify(op, dy, x, row(1, 2, dtype=np.int32), actual=row(0, 2, 4, 0))
    assert not kp.verify(op, dy, x, row(1, 2, dtype=int), actual=row(2, 0, 4, 0))
    with pytest.raises(kp.InvalidArgument, match=r"indices: .* got 1 at \[0, 0, 1\]"):
        kp.verify(op, dy, x, row(1, 1, dtype=int), actual=row(0, 6, 0, 0))


@pytest.mark.parametrize("shares", [(0, 1), (1, 1), (0.5, 0.5)], ids=["last", "each", "shared"])
def test_another_rule_for_ties_is_named(shares):
    dy = normal(2, 3, 8)
    actual = (dy[..., None] * np.float32(shares)).reshape(2, 3, 16)
    report = kp.verify(kp.Grad(kp.Pool("max", 2)), dy, normal(2, 3, 8, seed=1).repeat(2, axis=-1), actual=actual)
    assert "selection" in [finding.kind for finding in report.findings], str(report)


def test_an_averages_terms_may_be_rounded_and_atomics_in_16_bits_are_imprecise():
    op, dy = kp.Grad(kp.Pool("avg", 25, 1)), normal(2, 3, 200, dtype="bfloat16")
    x = np.zeros((2, 3, 224), bfloat16)
    terms = np.stack([np.pad((dy / 25).astype(bfloat16), [(0, 0), (0, 0), (tap, 24 - tap)]) for tap in range(25)])
    assert kp.verify(op, dy, x, actual=terms.astype(np.float32).sum(axis=0).astype(bfloat16))
    by_atomics = np.random.default_rng(0).permuted(terms, axis=0).cumsum(axis=0, dtype=bfloat16)[-1]
    assert first_finding(op, dy, x, actual=by_atomics) == ("imprecise", "half_accumulate")
    assert kp.verify(op, dy, x, actual=by_atomics, allow="half_accumulate")
    by_atomics[1, 1, 100] += 0.25
    assert kp.verify(op, dy, x, actual=by_atomics, allow="half_accumulate").verdict == "wrong"


def test_a_weight_gradient_added_pairwise_in_16_bits_is_imprecise():
    dy, x = normal(1, 8, 512, dtype="bfloat16"), normal(1, 8, 512, dtype="bfloat16", seed=1)
    sums = (dy[0, :, None].astype(np.float32) * x).reshape(8, 8, 2, 256).sum(axis=2).astype(bfloat16)
    while sums.shape[-1] > 1:
        sums = np.add(*np.split(sums, 2, axis=-1))
    assert first_finding(kp.Grad(kp.Conv(), "w"), dy, x, sums, actual=sums) == ("imprecise", "half_accumulate")


def winograd_weight_gradient(dy, x, storage):
    """F(3, 4) on whole tiles, with the transformed operands kept in `storage`."""
    into, filters, out = (matrix.astype(np.float32) for matrix in _transforms(4))
    of_x, of_dy = (
        (matrix @ sliding_window_view(tensor, (side, side), (2, 3))[:, :, ::4, ::4] @ matrix.T).astype(storage)
        for matrix, tensor, side in ((into, x, 6), (out.T, dy, 4))
    )
    return filters.T @ np.einsum("nkyxij,ncyxij->kcij", of_dy, of_x, dtype=np.float32) @ filters


@pytest.mark.parametrize("storage", [np.float32, np.float16])
def test_a_winograd_weight_gradient_is_imprecise_and_hides_no_fault(storage):
    op, inputs = kp.Grad(kp.Conv(), "w"), (normal(2, 16, 8, 8), normal(2, 16, 10, 10, seed=1), normal(16, 16, 3, 3))
    dw = winograd_weight_gradient(*inputs[:2], storage)
    assert first_finding(op, *inputs, actual=dw) == ("imprecise", "transform")
    assert kp.verify(op, *inputs, actual=dw, allow="transform")
    noise = normal(*dw.shape, seed=2) / 20
    for faulty in (dw + noise, dw * 1.01, dw + 2 * (np.arange(dw.size) == 99).reshape(dw.shape)):
        assert kp.verify(op, *inputs, actual=faulty.astype(np.float32), allow="transform").verdict == "wrong"


@pytest.mark.parametrize("stride", [1, 2])
def test_a_data_gradient_by_fft_is_imprecise(stride):
    dy, w = normal(2, 1, 200) * (normal(2, 1, 200, seed=1) > 1), normal(1, 8, 5, seed=2)
    dy[..., 1::2] = 0
    dx = fft.irfft(fft.rfft(dy, 204) * fft.rfft(w, 204))
    assert first_finding(kp.Grad(kp.Conv(stride)), dy[..., ::stride], dx, w, actual=dx) == ("imprecise", "transform")


def test_a_shape_without_the_output_padding_is_explained():
    report = kp.verify(kp.ConvTranspose(2, output_padding=1), row(1, 1), row(1, 1), actual=row(1, 1, 1, 1))
    assert "output padding" in report.findings[0].message


@pytest.mark.torch
@pytest.mark.parametrize("seeds", [range(2, 6), pytest.param(range(1000, 1220), marks=pytest.mark.slow)], ids=str)
def test_the_scorecard(seeds):
    from benchmarks.scorecard.grad import score

    outcomes = [outcome for seed in seeds for outcome in score(seed, ["torch"])]
    faults = [outcome for outcome in outcomes if outcome.planted]
    assert not [outcome for outcome in outcomes if not outcome.planted and outcome.false_alarm]
    assert np.mean([outcome.verdict != "pass" for outcome in faults]) >= 0.99
    assert np.mean([outcome.named for outcome in faults]) >= 0.9
