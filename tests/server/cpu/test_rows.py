"""The CPU kernels of Reduce, Softmax and the norms, on rows that take several pieces."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.cpu.pieces import PIECE

CPU = kp.Client("local", device="cpu")
LONG = kp.Fill("normal", (PIECE + 5,), "float32", seed=0, mean=1)


@pytest.mark.parametrize("op", [kp.Softmax(log=True), kp.LayerNorm(), kp.Reduce("mean"), kp.Reduce("min")], ids=str)
def test_a_long_row(op):
    report = CPU.check(op, LONG)
    assert report, str(report)


@pytest.mark.parametrize("winner", [9.0, np.nan])
def test_argmax_takes_the_first_of_equals_across_pieces(winner):
    x = np.zeros(3 * PIECE, np.float32)
    x[[PIECE + 7, PIECE + 8, 2 * PIECE]] = winner
    assert CPU.run(kp.Reduce("argmax"), x) == PIECE + 7
