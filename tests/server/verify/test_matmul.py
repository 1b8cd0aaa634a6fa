"""Matmul's reference, its mistakes and its refusals."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from kernelproof._call import Call
from kernelproof._criteria import Criteria
from kernelproof_server.engine import Engine
from kernelproof_server.ops.matmul import reference

CPU = kp.Client("local", device="cpu")
PLAIN = kp.Matmul()


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def transposed(matrices):
    return matrices.swapaxes(-1, -2)


def first_finding(x, w, bias=None, *, actual):
    report = kp.verify(PLAIN, x, w, bias, actual=actual)
    return report.verdict, report.findings[0].kind, report.findings[0].message


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(), (3,)], "x: expected a shape with at least one axis"),
        ([(2, 3), (4, 5)], r"w: expected 3 in its second to last axis, to match x \(2, 3\), got shape \(4, 5\)$"),
        ([(2, 3), (5, 3)], "is transpose_w=True meant"),
        ([(2, 2, 3), (4, 3, 5)], "w: expected batch axes that broadcast"),
        ([(2, 3), (3, 5), (2,)], "bias: expected a shape that broadcasts"),
        ([(2, 3), (3, 5), (4, 2, 5)], "bias: expected a shape that broadcasts"),
        ([(2, 3), (3, 5), None, (5,)], "this Matmul has no epilogue"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, message):
    with pytest.raises(kp.InvalidArgument, match=message):
        PLAIN.output_shape(*shapes)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((70, 33), (33, 50)),
        ((3, 1, 9, 33), (4, 33, 20)),
        ((5, 30, 33), (33, 7)),
        ((33,), (6, 33, 40)),
        ((90, 33), (33,)),
    ],
)
def test_many_tiles_and_parts_check_every_element(x, w, monkeypatch):
    for name, value in {"_PART_CELLS": 64, "_FEWEST_TERMS": 4, "_WORTH_A_TILE": 1, "tile_size": lambda *_: 50}.items():
        monkeypatch.setattr(reference, name, value)
    x, w = normal(*x), normal(*w, seed=1)
    y = x @ w
    bias = normal(*y.shape[-1:], seed=2)
    report = kp.verify(PLAIN, x, w, bias, actual=y + bias)
    assert (report.verdict, report.stats.count) == ("pass", y.size)
    assert kp.verify(PLAIN, x, w, bias, actual=y + bias + np.float32(0.01)).stats.mismatches == y.size


def test_views_that_repeat_a_matrix_or_a_row_are_read_as_they_stand():
    x, w = np.broadcast_to(normal(1, 1, 8), (3, 5, 8)), np.broadcast_to(normal(8, 1, seed=1), (3, 8, 4))
    assert kp.verify(PLAIN, x, w, np.broadcast_to(np.float32(2), (5, 4)), actual=x @ w + 2)
    assert CPU.check(PLAIN, x, w)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (1, 40, 1), (40, 40, 1), (1, 40, 40), (40, 1, 40), (40, 40, 40)])
@pytest.mark.parametrize("infinite", ["x", "w"])
def test_zero_times_infinity_is_nan_whichever_routine_blas_takes(m, k, n, infinite):
    x, w = np.zeros((m, k), np.float32), np.zeros((k, n), np.float32)
    (x if infinite == "x" else w)[...] = np.inf
    assert kp.verify(PLAIN, x, w, actual=np.full((m, n), np.nan, np.float32))
    assert kp.verify(PLAIN, x, w, actual=np.zeros((m, n), np.float32)).stats.mismatches == m * n


X, W, BIAS = normal(3, 40, 72), normal(3, 72, 56, seed=1), normal(56, seed=2)
MISTAKES = {
    "w transposed": ("layout", X @ transposed(W.reshape(3, 56, 72)) + BIAS),
    "x transposed": ("layout", transposed(X.reshape(3, 72, 40)) @ W + BIAS),
    "both x and w": ("layout", transposed(X.reshape(3, 72, 40)) @ transposed(W.reshape(3, 56, 72)) + BIAS),
    "stored transposed": ("layout", transposed(X @ W + BIAS).reshape(3, 40, 56)),
    "batch stride of 0 in w": ("layout", X @ W[0] + BIAS),
    "the last 8 terms of 72": ("dropped_terms", X[..., :64] @ W[:, :64] + BIAS),
    "the last 8 of 40 along row": ("unwritten", np.pad((X @ W + BIAS)[:, :32], [(0, 0), (0, 8), (0, 0)])),
    "0 * C": ("nan", np.where(normal(3, 40, 56) > 2, np.nan, X @ W + BIAS)),
    "along the wrong axis": ("bias", X @ W + BIAS[:40, None]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    verdict, kind, message = first_finding(X, W, BIAS, actual=MISTAKES[words][1])
    assert (verdict, kind) == ("wrong", MISTAKES[words][0])
    assert words in message


def test_a_transposed_view_that_is_taken_for_contiguous_is_named():
    stored = normal(56, 72, seed=1)
    assert "strides ignored" in first_finding(X, stored.T, actual=X @ stored.reshape(72, 56))[2]


def test_tf32_names_tritons_switch_and_passes_once_declared():
    x, w = ((each.view(np.uint32) & 0xFFFFE000).view(np.float32) for each in (X, W))
    verdict, kind, message = first_finding(X, W, actual=x @ w)
    assert (verdict, kind) == ("imprecise", "tf32")
    assert "input_precision='ieee'" in message
    assert "cudnn" not in message
    assert kp.verify(kp.Matmul(precision="tf32"), X, W, actual=x @ w)


def test_split_k_in_16_bits_names_pytorchs_switch():
    x, w = normal(24, 2048, dtype=bfloat16), normal(2048, 24, dtype=bfloat16, seed=1)
    parts = [CPU.run(PLAIN, x[:, first : first + 512], w[first : first + 512]) for first in range(0, 2048, 512)]
    verdict, kind, message = first_finding(x, w, actual=sum(parts[1:], parts[0]))
    assert (verdict, kind) == ("imprecise", "half_accumulate")
    assert "allow_bf16_reduced_precision_reduction" in message


def test_a_long_sum_reaches_many_checkpoints():
    reached, x = [], np.ones(1 << 23, np.float32)
    assert Engine("cpu").verify(Call(PLAIN, (x, x)), (np.array(x.size, "f"),), Criteria(), lambda: reached.append(1))
    assert len(reached) >= 16
