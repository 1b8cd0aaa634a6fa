"""What a second scan and a replay rest on."""

import numpy as np
import pytest

import kernelproof as kp
from benchmarks.scorecard import arithmetic
from kernelproof_server.families import kept_sums
from kernelproof_server.numerics.tf32 import tf32_products
from kernelproof_server.ops.conv.reference import ConvReference


def test_kept_sums_spare_the_second_reference_and_change_no_report(monkeypatch):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((6, 8, 82, 82)).astype(np.float16), rng.standard_normal((16, 8, 3, 3)).astype(np.float16)
    y = arithmetic.truncate(kp.Client("local", device="cpu").run(kp.Conv(), x, w, out_dtype="float32"), x.dtype)
    computed, sums = [], ConvReference.sums
    monkeypatch.setattr(ConvReference, "sums", lambda self, box: computed.append(y[box].size) or sums(self, box))

    kept = kp.verify(kp.Conv(), x, w, actual=y, allow=["truncation"])
    assert kept.passed
    assert sum(computed) == y.size

    monkeypatch.setattr(kept_sums, "_MOST_BYTES", 0)
    afresh = kp.verify(kp.Conv(), x, w, actual=y, allow=["truncation"])
    assert sum(computed) == 3 * y.size
    assert (kept.findings, kept.stats, kept.worst) == (afresh.findings, afresh.stats, afresh.worst)


@pytest.mark.parametrize(
    ("way", "rounding"),
    [("rounded", np.rint), ("cut", np.trunc), ("rounded, ties away", lambda v: np.trunc(v + np.copysign(0.5, v)))],
)
def test_tf32_operands(way, rounding):
    ties = 1 + np.arange(1, 16, 2) * 2.0**-11
    x = np.concatenate([np.random.default_rng(0).standard_normal(500).astype(np.float32), ties, -ties, [np.inf, 0]])
    full_nan = np.uint32([0x7FFFFFFF]).view(np.float32).astype(np.float64)
    x = np.append(x, full_nan)
    ((_, products),) = tf32_products(x, np.full_like(x, 3), [way])
    np.testing.assert_array_equal(products, 3 * arithmetic.keep_bits(x, 11, rounding))
