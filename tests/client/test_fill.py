import hashlib

import numpy as np
import pytest
from scipy import stats

import kernelproof as kp


@pytest.mark.parametrize(
    ("kind", "options", "digest"),
    [
        ("uniform", {}, "2e29265129be9cb7"),
        ("normal", {}, "dbf08e1c88078716"),
        ("integers", {"high": 1000}, "c2391fd4cdabe77e"),
    ],
)
def test_the_bits_never_change(kind, options, digest):
    """Stored problems name their data by seed, so these digests are part of the format."""
    array = kp.Fill(kind, 70_000, "float64", seed=7, **options).array()
    assert hashlib.sha256(array.tobytes()).hexdigest()[:16] == digest


def test_the_stream_is_splitmix64():
    published_for_state_zero = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    expected = [(bits >> 11) / 2**53 for bits in published_for_state_zero]
    assert kp.Fill("uniform", 2, "float64", seed=0).array().tolist() == expected


def test_normal_data_is_normal():
    data = kp.Fill("normal", 20_000, "float64", seed=1, mean=3, std=2).array()
    assert stats.kstest(data, stats.norm(3, 2).cdf).pvalue > 0.01


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_uniform_data_stays_below_high_after_rounding(dtype):
    data = kp.Fill("uniform", 50_000, dtype, seed=2, low=-5, high=5).array().astype(float)
    assert data.min() == -5
    assert 4.9 < data.max() < 5


def test_integers_sequences_and_constants():
    assert set(kp.Fill("integers", 500, "int8", seed=3, low=-5, high=5).array().tolist()) == set(range(-5, 5))
    assert kp.Fill("sequence", (2, 2), "int64", start=2**53, step=1).array().ravel().tolist() == [
        2**53 + i for i in range(4)
    ]
    assert np.isnan(kp.Fill("constant", (), "bfloat16", value=np.nan).array())


def test_the_engine_makes_the_same_data_in_pieces():
    fill = kp.Fill("normal", 2**21 + 5, "float16", seed=4)
    assert np.array_equal(kp.Client("local", device="cpu").elementwise("a", fill), fill.array())


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("normal", 3), {}, "Fill seed"),
        (("gaussian", 3), {"seed": 1}, "Fill kind"),
        (("normal", (3, -1)), {"seed": 1}, "Fill shape"),
        (("normal", 3), {"seed": 1, "low": 0}, "Fill low: a normal Fill takes only mean and std"),
        (("uniform", 3), {"seed": 1, "low": 2}, "Fill high"),
        (("uniform", 3, "int32"), {"seed": 1}, "Fill dtype"),
        (("sequence", 300, "uint8"), {}, "0 to 299 do not fit in uint8"),
        (("constant", 3), {}, "Fill value"),
    ],
)
def test_bad_fills_are_explained(arguments, options, message):
    with pytest.raises(kp.InvalidArgument, match=message):
        kp.Fill(*arguments, **options)
