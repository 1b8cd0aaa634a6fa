"""The kinds that are told by their noise: named on evidence only, and allowed no further than that noise."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from benchmarks.scorecard import arithmetic
from benchmarks.scorecard.cases import BFLOAT16, make_case
from benchmarks.scorecard.plain import Plain

CPU = kp.Client("local", device="cpu")
CONV = kp.Conv()
# From an H200: cuDNN 9.19's unfused Winograd, tanh.approx and __sinf.
H200 = dict(np.load(Path(__file__).parent / "data" / "h200.npz"))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def kinds(report):
    return [finding.kind for finding in report.findings if finding.severity != "note"]


def exact(op, *inputs):
    return CPU.run(op, *(tensor.astype(np.float64) for tensor in inputs))


def winograd(tile, dtype, channels=16):
    x, w = normal(2, channels, 18, 22).astype(dtype), normal(8, channels, 3, 3, seed=1).astype(dtype)
    return "transform", (x, w), arithmetic.winograd(x, w, tile, dtype).astype(dtype)


def fft_on_integers():
    x, w = np.rint(2 * normal(2, 16, 18, 22)), np.rint(2 * normal(8, 16, 3, 3, seed=1))
    return "transform", (x, w), arithmetic.fft(x, w)


def split_sums():
    x, w = normal(2, 64, 12, 12).astype(np.float16), normal(8, 64, 3, 3, seed=1).astype(np.float16)
    total = np.float16(0)
    for part in (slice(start, start + 16) for start in range(0, 64, 16)):
        total = (total + CPU.run(CONV, x[:, part], w[:, part], out_dtype="float32")).astype(np.float16)
    return "half_accumulate", (x, w), total


def sums_in_three_parts():
    x, w = normal(2, 24, 12, 12).astype(np.float16), normal(8, 24, 3, 3, seed=1).astype(np.float16)
    terms = np.einsum("nchwij,kcij->nkhwcij", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), w)
    return "half_accumulate", (x, w), arithmetic.in_blocks(terms.reshape(*terms.shape[:4], -1), np.float16, 72)


def bfloat16_parts():
    x, w = np.abs(normal(2, 64, 12, 12)), np.abs(normal(8, 64, 3, 3, seed=1))
    parts = (CPU.run(CONV, x[:, start : start + 16], w[:, start : start + 16]) for start in range(0, 64, 16))
    return "half_accumulate", (x, w), sum(part.astype(BFLOAT16).astype(np.float32) for part in parts)


def tf32_on_one_sign():
    x, w = np.abs(normal(2, 32, 12, 12)), np.abs(normal(8, 32, 3, 3, seed=1))
    return "tf32", (x, w), CPU.run(CONV, *(arithmetic.keep_bits(tensor, 11, np.rint) for tensor in (x, w)))


KERNELS = {
    "F(4,3)": lambda: winograd(4, np.float32),
    "F(4,3), one channel": lambda: winograd(4, np.float32, channels=1),
    "F(4,3) in float16": lambda: winograd(4, np.float16),
    "F(6,3) in float16": lambda: winograd(6, np.float16),
    "F(2,3) in float16": lambda: winograd(2, np.float16),
    "FFT": fft_on_integers,
    "cuDNN, 5x5": lambda: ("transform", (H200["x"], H200["w"]), H200["winograd_5x5"]),
    "split sums": split_sums,
    "16-bit sums in parts": sums_in_three_parts,
    "bfloat16 parts": bfloat16_parts,
    "TF32": tf32_on_one_sign,
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_is_named_and_allowed_but_a_fault_above_its_noise_is_not(kernel):
    kind, inputs, cheap = KERNELS[kernel]()
    op = CONV if cheap.shape[2] < inputs[0].shape[2] else kp.Conv(padding="same")
    report = kp.verify(op, *inputs, actual=cheap)
    assert (report.verdict, kinds(report)) == ("imprecise", [kind])
    assert kp.verify(op, *inputs, actual=cheap, allow=[kind])

    noise = np.abs(cheap - exact(op, *inputs)).max()
    for where, multiple in ((np.s_[..., -1], 5), (np.s_[:, 2], 5), (np.s_[1, 3, 4, 5], 10), (np.s_[...], 10)):
        faulty = cheap.copy()
        faulty[where] += multiple * noise
        assert kp.verify(op, *inputs, actual=faulty, allow=[kind]).verdict == "wrong", where


@pytest.mark.parametrize("taps", [5, 7])
@pytest.mark.parametrize("level", [2e-5, 3e-4, 1e-2])
def test_noise_of_a_transforms_size_is_no_transform(level, taps):
    x, w = normal(2, 8, 20, 20), normal(8, 8, taps, taps, seed=1)
    right = exact(CONV, x, w)
    for size in (right, right.std()):
        noisy = (right + level * size * normal(*right.shape, seed=2)).astype(np.float32)
        assert kinds(kp.verify(CONV, x, w, actual=noisy, allow=["transform"])) == ["region"]


@pytest.mark.parametrize("sides", [(19, 19), (7, 13), (17, 9)])
@pytest.mark.parametrize("level", [5e-5, 5e-4])
def test_sums_that_shrink_over_padding_give_noise_no_tiles(level, sides):
    op, x, w = kp.Conv(padding=1), np.abs(normal(2, 8, *sides)), np.abs(normal(12, 8, 3, 3, seed=1))
    right = exact(op, x, w)
    for size in (right, right.mean()):
        noisy = right + level * size * np.random.default_rng(2).laplace(size=right.shape)
        assert kinds(kp.verify(op, x, w, actual=noisy.astype(np.float32))) == ["region"]


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_excuses_no_lone_error_elsewhere_in_its_plane(seed):
    op, x, w = kp.Conv(padding=1), normal(2, 8, 16, 16, seed=seed), normal(6, 8, 3, 3, seed=seed + 4)
    x[0, 0, 2, 2] = 1e6
    y = CPU.run(op, x, w)
    y[0, 3, 13, 13] += 1
    assert kinds(kp.verify(op, x, w, actual=y, allow=["transform"])) == ["isolated"]


def test_faint_noise_on_a_few_exact_sums_is_no_transform():
    x, w = np.rint(2 * normal(2, 64, 16, 16)), np.rint(2 * normal(4, 64, 3, 3, seed=1))
    y = CPU.run(CONV, x, w)
    y += 1e-4 * normal(*y.shape, seed=2) * (normal(*y.shape, seed=3) > 1.5)
    assert kinds(kp.verify(CONV, x, w, actual=y)) in (["region"], ["isolated"])


def test_a_common_factor_is_not_the_noise_of_16_bit_sums():
    _, (x, w), y = split_sums()
    noise = np.abs(y - exact(CONV, x, w)).max()
    scaled = (y.astype(np.float64) * (1 + 4 * noise / np.abs(y).max())).astype(np.float16)
    assert kp.verify(CONV, x, w, actual=scaled, allow=["half_accumulate"]).verdict == "wrong"


@pytest.mark.parametrize("kernel", ["bfloat16 parts", "F(2,3) in float16"])
def test_a_kernel_that_a_replay_reproduces_is_held_to_it(kernel):
    kind, inputs, cheap = KERNELS[kernel]()
    noise = np.abs(cheap - exact(CONV, *inputs)).max()
    for offset in range(0, cheap.size, cheap.size // 5 + 1):
        faulty = cheap.copy()
        faulty.flat[offset] += 3.5 * noise
        report = kp.verify(CONV, *inputs, actual=faulty, allow=[kind])
        assert kinds(report) == ["isolated"]
        assert report.findings[0].details["indices"] == [list(np.unravel_index(offset, cheap.shape))]


@pytest.mark.parametrize(("inside", "border"), [(16, 1), (144, 16)])
def test_16_bit_sums_in_another_order_at_the_border_are_still_allowed(inside, border):
    x, w = np.maximum(normal(1, 32, 16, 16), 0).astype(np.float16), normal(16, 32, 3, 3, seed=1).astype(np.float16)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    rows = np.einsum("nchwij,kcij->nkhwijc", windows, w).reshape(1, 16, 14, 14, -1)
    y, other = (arithmetic.fused_blocks(rows, np.float16, size) for size in (inside, border))
    y[..., [0, -1]], y[..., [0, -1], :] = other[..., [0, -1]], other[..., [0, -1], :]
    assert kp.verify(CONV, x, w, actual=y, allow=["half_accumulate"])


def test_a_winograd_that_sums_its_leftover_edge_directly_is_allowed():
    x, w = normal(2, 64, 9, 9).astype(np.float16), normal(32, 64, 3, 3, seed=1).astype(np.float16)
    y = CPU.run(CONV, x, w)
    y[..., :4, :4] = arithmetic.winograd(x, w, 4, np.float16)[..., :4, :4]
    assert kp.verify(CONV, x, w, actual=y, allow=["transform"])


@pytest.mark.parametrize("seed", range(4))
def test_a_factor_on_one_filter_is_beyond_the_reach_of_a_16_bit_winograd(seed):
    x, w = (
        np.abs(normal(1, 1, 14, 14, seed=seed)).astype(np.float16),
        normal(4, 1, 3, 3, seed=seed + 4).astype(np.float16),
    )
    op, y = kp.Conv(epilogue="relu(y)"), np.maximum(arithmetic.winograd(x, w, 4, np.float16), 0).astype(np.float16)
    assert kp.verify(op, x, w, actual=y, allow=["transform"])
    for channel in np.flatnonzero(y.max(axis=(0, 2, 3)) > 0.5):
        faulty = y.copy()
        faulty[:, channel] *= 1.25
        assert kp.verify(op, x, w, actual=faulty, allow=["transform"]).verdict == "wrong"


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
@pytest.mark.parametrize("seed", range(3))
def test_a_large_tile_is_not_taken_for_a_smaller_one_in_a_small_plane(dtype, seed):
    x, w = normal(4, 32, 7, 7, seed=seed).astype(dtype), normal(32, 32, 3, 3, seed=seed + 3).astype(dtype)
    cheap = arithmetic.winograd(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), w, 6, dtype).astype(dtype)
    assert kp.verify(kp.Conv(padding=1), x, w, actual=cheap, allow=["transform"])


@pytest.mark.parametrize("tile", [4, 6])
@pytest.mark.parametrize("multiple", [2, 5])
@pytest.mark.parametrize("channels", [3, 16])
def test_noise_that_stands_out_beneath_a_ceiling_gets_no_cause(tile, multiple, channels):
    x, w = ((normal(*shape) + 3).astype(BFLOAT16) for shape in ((2, channels, 14, 14), (8, channels, 3, 3)))
    noisy = arithmetic.winograd(x, w, tile, BFLOAT16)
    noisy[:, 3] += multiple * np.abs(noisy - exact(CONV, x, w)).max() * normal(2, 12, 12, seed=2)
    report = kp.verify(CONV, x, w, actual=noisy.astype(BFLOAT16), allow=["transform"])
    assert set(kinds(report)) - {"transform"} == {"region"}


@pytest.mark.parametrize("epilogue", ["tanh(y)", "clip(y, -6, 6)"])
def test_saturated_results_do_not_hold_a_winograd_to_a_direct_sum_in_tf32(epilogue):
    op, x, w = kp.Conv(precision="tf32", epilogue=epilogue), normal(2, 32, 16, 16), normal(16, 32, 3, 3, seed=1)
    finish = np.tanh if "tanh" in epilogue else lambda y: np.clip(y, -6, 6)
    assert kp.verify(op, x, w, actual=finish(arithmetic.winograd(x, w, 2, np.float16)))  # as many bits as TF32


def test_cudnns_tile_is_recognised_in_a_single_plane():
    op, y = kp.Conv(padding="same"), H200["winograd_5x5"]
    for image, channel in np.ndindex(y.shape[:2]):
        x, w, plane = H200["x"][image, None], H200["w"][channel, None], y[image, channel, None, None]
        assert kinds(kp.verify(op, x, w, actual=plane)) == ["transform"]


def test_an_fft_is_named_when_a_relu_hides_half_of_its_errors():
    x, w = normal(2, 2, 20, 20) * (normal(2, 2, 20, 20, seed=2) > 2.8), normal(8, 2, 3, 3, seed=1)
    y = np.maximum(arithmetic.fft(x, w), 0)
    assert kinds(kp.verify(kp.Conv(epilogue="relu(y)"), x, w, actual=y)) == ["transform"]


@pytest.mark.parametrize("density", [0.05, 1])
def test_tensor_cores_that_start_from_a_large_bias_pass(density):
    x = np.abs(normal(1, 4096, 64)) * (np.random.default_rng(2).random((1, 4096, 64)) < density)
    w, bias = normal(8, 4096, 1, seed=1) / 64, 4 * normal(8, seed=3)
    terms = np.einsum("ncp,kc->nkpc", x.astype(float), w[..., 0].astype(float))
    start = np.broadcast_to(bias[:, None, None], (1, 8, 64, 1))
    assert kp.verify(CONV, x, w, bias, actual=arithmetic.tensor_cores(np.concatenate([start, terms], axis=-1), 4))


def test_a_fault_in_half_of_the_output_is_not_taken_for_the_noise_of_16_bit_sums():
    case = make_case(70517)  # float16, with two filters of 6,666 terms and a silu
    with np.errstate(over="ignore"):
        sliding = Plain(case).sliding
        y = sliding.finish(arithmetic.one_by_one(sliding.rows(), np.float16)).astype(np.float16)
    assert kp.verify(case.op, *case.inputs, actual=y, allow=["half_accumulate"])
    y[..., -1] *= 1.15
    assert kp.verify(case.op, *case.inputs, actual=y, allow=["half_accumulate"]).verdict == "wrong"


@pytest.mark.parametrize("data", ["constant", "outliers"])
def test_a_16_bit_winograd_is_named_on_data_that_hides_its_pattern(data):
    x, w = np.full((1, 32, 9, 18), 0.7, np.float16), normal(4, 32, 3, 3, seed=1).astype(np.float16)
    if data == "outliers":
        x = np.random.default_rng(0).standard_t(1.2, x.shape).clip(-1e3, 1e3).astype(np.float16)
    op, padded = kp.Conv(padding=1), np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    y = arithmetic.winograd(padded, w, 2, np.float16).astype(np.float16)
    assert kinds(kp.verify(op, x, w, actual=y)) == ["transform"]
    assert kp.verify(op, x, w, actual=y, allow=["transform"])


def test_a_faint_factor_shows_in_long_sums_of_few_nonzero_terms():
    x, w = (normal(*shape, seed=seed) for seed, shape in enumerate([(2, 256, 12, 12), (4, 256, 3, 3)]))
    x, w = x * (normal(*x.shape, seed=2) > 1.5), w * (normal(*w.shape, seed=3) > 1.5)
    right = exact(CONV, x, w)
    assert kp.verify(CONV, x, w, actual=right.astype(np.float32))
    assert kinds(kp.verify(CONV, x, w, actual=(right * (1 + 3e-6)).astype(np.float32))) == ["scale"]


def test_sums_of_whole_numbers_stay_exact_beside_a_fractional_bias():
    x, w, bias = np.ones((1, 4096, 40), np.float32), np.ones((3, 4096, 1), np.float32), np.float32([0.7, -2047.3, 1e-3])
    bias_first = arithmetic.one_by_one(np.column_stack([bias, w[..., 0]]), np.float32)
    y = np.tile(bias_first[:, None], (1, 1, 40))
    assert kp.verify(CONV, x, w, bias, actual=y)
    y[0, 0, 7] += 0.01
    assert kinds(kp.verify(CONV, x, w, bias, actual=y)) == ["isolated"]


def test_even_noise_on_a_small_output_is_no_winograd():
    x, w = np.rint(2 * normal(1, 32, 11, 28)), np.rint(2 * normal(2, 32, 5, 5, seed=1))
    right = exact(CONV, x, w)
    noisy = right + 4e-6 * right.std() * np.random.default_rng(0).uniform(-1, 1, right.shape)
    assert kinds(kp.verify(CONV, x, w, actual=noisy.astype(np.float32))) == ["region"]


def test_one_flushed_input_is_found_among_many_flushed_results():
    x, w = (1e-3 + np.abs(normal(4, 1, 4000)) / 1e3).astype(np.float16), np.float16([[[0.5, 0.5]], [[0.02, -0.02]]])
    x[1, 0, 700] = 1e-5
    y = arithmetic.flush(CPU.run(CONV, arithmetic.flush(x), w))
    assert kinds(kp.verify(CONV, x, w, actual=y)) == ["flushed_subnormals"]


@pytest.mark.parametrize("function", ["tanh", "sin"])
def test_a_real_approximation_is_named(function):
    op = kp.Elementwise(function)
    report = kp.verify(op, H200["a"], actual=H200[function])
    assert (report.verdict, kinds(report)) == ("imprecise", ["fast_math"])


@pytest.mark.parametrize("level", [5e-6, 1e-4])
def test_noise_within_an_approximations_limit_is_no_approximation(level):
    a = H200["a"]
    noisy = np.tanh(a) * (1 + level * normal(a.size))
    assert kinds(kp.verify(kp.Elementwise("tanh"), a, actual=noisy)) == ["region"]


@pytest.mark.parametrize(("size", "level", "noted"), [(12, 1.5e-4, True), (12, 1e-2, False), (4000, 2e-5, True)])
def test_errors_that_only_fit_a_fast_function_get_a_note_instead_of_a_cause(size, level, noted):
    a = normal(size)
    report = kp.verify(kp.Elementwise("tanh"), a, actual=np.tanh(a) * (1 + level * np.sign(normal(size, seed=1))))
    assert kinds(report) == ["region"]
    assert any(finding.details == {"allow": "fast_math"} for finding in report.findings) == noted


def test_an_approximation_may_be_worse_in_one_stretch_of_sorted_arguments():
    op, a = kp.Elementwise("tanh"), np.linspace(0.1, 3, 4096, dtype=np.float32)
    wave = np.sin(40 * a) * np.where((a > 1) & (a < 1.3), 3e-4, 1e-5)
    y = (np.tanh(a.astype(float)) * (1 + wave)).astype(np.float32)
    assert kp.verify(op, a, actual=y, allow=["fast_math"])
    shuffled = np.random.default_rng(0).permutation(a)
    same_stretch = (np.tanh(shuffled.astype(float)) * (1 + wave)).astype(np.float32)
    assert kp.verify(op, shuffled, actual=same_stretch, allow=["fast_math"]).verdict == "wrong"


def test_a_float16_average_that_overflows_never_passes():
    x, overflowed = np.full((1, 1, 32, 32), 100, np.float16), np.full((1, 1, 1, 1), np.inf, np.float16)
    assert "overflow" in kinds(kp.verify(kp.Pool("avg", None), x, actual=overflowed, allow=["half_accumulate"]))


def test_a_permutation_that_moves_nothing_is_not_named():
    x, w = normal(3, 8, 12, 12), normal(1, 8, 3, 3, seed=1)
    right = CPU.run(CONV, x, w)
    assert "layout" not in kinds(kp.verify(CONV, x, w, actual=right * (1 + 1e-5 * normal(*right.shape))))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("channels", [3, 32])
def test_a_winograd_that_rounds_after_each_axis_is_named(dtype, channels):
    x, w = normal(2, channels, 18, 18).astype(dtype), (normal(8, channels, 3, 3, seed=1) / 8).astype(dtype)
    y = arithmetic.winograd(x, w, 2, dtype, each_pass=True).astype(dtype)
    assert kinds(kp.verify(kp.Conv(), x, w, actual=y)) == ["transform"]
    assert kp.verify(kp.Conv(), x, w, actual=y, allow=["transform"])


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("declared", [False, True])
def test_a_conv_under_autocast_is_a_narrow_output(dtype, declared):
    inputs, out_dtype = (normal(2, 16, 12, 12), normal(16, 16, 3, 3, seed=1), normal(16)), dtype if declared else None
    y = kp.Client("local", device="cpu").run(kp.Conv(), *(tensor.astype(dtype) for tensor in inputs))
    assert kinds(kp.verify(kp.Conv(), *inputs, actual=y, out_dtype=out_dtype)) == ["narrow_output"]
    assert kp.verify(kp.Conv(), *inputs, actual=y, out_dtype=out_dtype, allow="narrow_output")


@pytest.mark.parametrize("noise", [1e-3, 0.2])
def test_an_unexplained_failure_says_which_allowance_would_pass_it(noise):
    x, w = normal(2, 16, 18, 18).astype(np.float16), normal(8, 16, 3, 3, seed=1).astype(np.float16)
    exact = kp.Client("local", device="cpu").run(kp.Conv(), x, w, out_dtype="float32")
    y = (exact + noise * exact.std() * normal(*exact.shape, seed=2)).astype(np.float16)
    report = kp.verify(kp.Conv(), x, w, actual=y)
    offered = [finding.details["allow"] for finding in report.findings if finding.kind == "would_pass"]
    assert (report.verdict, len(offered)) == ("wrong", noise < 0.1)
    assert bool(kp.verify(kp.Conv(), x, w, actual=y, allow=offered)) == bool(offered)
