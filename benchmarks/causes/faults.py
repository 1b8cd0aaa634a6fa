"""Faulty outputs of conv, pooling, elementwise, cast and top-k kernels. Each kernel is correct but for one fault.

`source` is the public report that a kernel is modelled on. Where a report gives only the symptom, or concerns a
neighbouring op, the kernel reproduces that symptom or mechanism. None marks a common mistake with no report.
Neighbouring records are of a kind, so that the even and the odd half are alike in spread.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import kernelproof as kp

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
NHWC = "channels_last"


@dataclass(frozen=True)
class Fault:
    name: str
    fault: str
    source: str | None
    make: Callable


FAULTS = []


def fault(sentence, report=None):
    def register(build):
        def make():
            with np.errstate(all="ignore"):
                return build(np.random.default_rng(list(build.__name__.encode())))

        FAULTS.append(Fault(build.__name__, sentence, report and f"https://github.com/{report}", make))
        return build

    return register


def run(op, *inputs, **options):
    result = kp.run(op, *inputs, **options)
    return tuple(np.array(r) for r in result) if isinstance(result, tuple) else np.array(result)


def normal(rng, shape, dtype=F32, std=1.0, mean=0.0):
    return rng.normal(mean, std, shape).astype(dtype)


def layer(rng, x_shape, w_shape, dtype=F32):
    """Activations, He-scaled weights and a bias."""
    std = (2 / np.prod(w_shape[1:])) ** 0.5
    return normal(rng, x_shape, dtype), normal(rng, w_shape, dtype, std), normal(rng, w_shape[:1], dtype, 0.3)


def keep_bits(x, mask):
    return (x.astype(F32).view(np.uint32) & np.uint32(mask)).view(F32)


def top_by(keys, x, k):
    """The k entries of each row of x whose keys are largest."""
    indices = np.argsort(-keys.astype(F64), axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, indices, -1), indices


# Conv: geometry


@fault(
    "The odd cell of 'same' padding goes before instead of after, so every window is one cell up and left.",
    "vtjeng/MIPVerify.jl/pull/23",
)
def conv_same_pads_before(rng):
    x, w, b = layer(rng, (2, 32, 32, 8), (16, 3, 3, 8))
    op = kp.Conv(stride=2, padding="same", layout=NHWC)
    return op, (x, w, b), run(replace(op, padding=((1, 0), (1, 0))), x, w, b)


@fault("The filter is flipped along its spatial axis (true convolution, not correlation), which spoils all outputs.")
def conv_filter_flipped(rng):
    x, w, b = layer(rng, (4, 16, 300), (24, 16, 5), F16)
    op = kp.Conv(padding=2)
    return op, (x, w, b), run(op, x, w[..., ::-1], b)


@fault(
    "The height's dilation (1) is also used for the width (4), so the taps read the wrong columns everywhere.",
    "tenstorrent/tt-metal/pull/19542",
)
def conv_one_dilation_for_both(rng):
    x, w, b = layer(rng, (1, 24, 40, 16), (32, 3, 3, 16), BF16)
    op = kp.Conv(padding=(1, 4), dilation=(1, 4), layout=NHWC)
    return op, (x, w, b), run(replace(op, dilation=1), x, w, b)[:, :, :40]


@fault(
    "The depthwise filter is indexed with height and width swapped, which spoils all outputs.", "torch/cunn/pull/470"
)
def conv_filter_transposed(rng):
    x, w, _ = layer(rng, (2, 32, 28, 28), (32, 1, 3, 3))
    op = kp.Conv(padding=1, groups=32)
    return op, (x, w), run(op, x, w.swapaxes(2, 3))


@fault("Coordinates outside the input are clamped to its edge instead of reading zero, so the border is wrong.")
def conv_padding_clamped(rng):
    x, w, b = layer(rng, (1, 6, 10, 14, 14), (12, 6, 3, 3, 3))
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1), (1, 1)), mode="edge")
    return kp.Conv(padding=1), (x, w, b), run(kp.Conv(), padded, w, b)


@fault(
    "Columns are not bounds-checked, so the left and right padding reads the neighbouring row's end, and the "
    "first and last output columns are wrong.",
    "ROCm/MIOpen/pull/1040",
)
def conv_padding_wraps_rows(rng):
    x, w, _ = layer(rng, (2, 20, 24, 16), (24, 3, 3, 16), F16)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    padded[:, 2:, 0] = x[:, :, -1]
    padded[:, :-2, -1] = x[:, :, 0]
    return kp.Conv(padding=1, layout=NHWC), (x, w), run(kp.Conv(layout=NHWC), padded, w)


# Conv: channels and layouts


@fault(
    "Every group reads the first group's input channels, so output channels after the first group are wrong.",
    "pytorch/pytorch/issues/19912",
)
def conv_group_offset_missing(rng):
    x, w, _ = layer(rng, (2, 8, 24, 24), (32, 4, 3, 3))
    op = kp.Conv(groups=2, padding=1)
    return op, (x, w), run(op, np.tile(x[:, :4], (1, 2, 1, 1)), w)


@fault(
    "With a depth multiplier of 2, output channel k reads input channel k % C instead of k // 2, so all but the "
    "first and last channels are wrong."
)
def conv_depth_multiplier_order(rng):
    x, w, b = layer(rng, (2, 20, 20, 12), (24, 3, 3, 1), F16)
    op = kp.Conv(groups=12, padding=1, layout=NHWC)
    return op, (x, w, b), run(replace(op, groups=24), np.tile(x, 2), w, b)


@fault("KCYX weights are read as if they were stored KYXC, which spoils all outputs.")
def conv_weight_layout(rng):
    x, w, b = layer(rng, (2, 12, 20, 20), (16, 12, 3, 3), BF16)
    op = kp.Conv(padding=1)
    return op, (x, w, b), run(op, x, w.reshape(16, 3, 3, 12).transpose(0, 3, 1, 2), b)


@fault("The right values are stored in NHWC order in an output that is declared NCHW.")
def conv_output_layout(rng):
    x, w, b = layer(rng, (2, 8, 18, 22), (20, 8, 3, 3))
    op = kp.Conv(padding=1)
    y = run(op, x, w, b)
    return op, (x, w, b), y.transpose(0, 2, 3, 1).reshape(y.shape)


@fault("The reduction runs over whole blocks of 16 input channels, so the last 3 of 35 are missing from every sum.")
def conv_channel_tail_dropped(rng):
    x, w, b = layer(rng, (2, 16, 16, 35), (32, 3, 3, 35), F16)
    op = kp.Conv(padding=1, layout=NHWC)
    return op, (x, w, b), run(op, x[..., :32], w[..., :32], b)


@fault(
    "The packed filter holds only 64 taps, so the later half of a 128-tap grouped filter is missing from the sums.",
    "modular/modular/issues/6129",
)
def conv_long_filter_cut(rng):
    x, w, _ = layer(rng, (1, 32, 400), (32, 8, 128))
    op = kp.Conv(groups=4, padding=64)
    return op, (x, w), run(op, x, w * (np.arange(128) < 64))


# Conv: tiles and memory


@fault(
    "One im2col column is packed from the next pixel, so output pixel 40 of every channel repeats pixel 41.",
    "Tencent/ncnn/issues/1283",
)
def conv_one_pixel(rng):
    x, w, b = layer(rng, (1, 20, 14, 14), (42, 20, 3, 3))
    op = kp.Conv(stride=2, padding="same")
    y = run(op, x, w, b)
    y[:, :, 5, 5] = y[:, :, 5, 6]
    return op, (x, w, b), y


@fault(
    "The output offset overflows late in the batch, so the output from flat offset 65536 on stays zero.",
    "ml-explore/mlx/issues/3248",
)
def conv_late_outputs_zero(rng):
    x, w, b = layer(rng, (6, 20, 20, 16), (32, 1, 1, 16), F16)
    op = kp.Conv(layout=NHWC)
    y = run(op, x, w, b)
    y.flat[65536:] = 0
    return op, (x, w, b), y


@fault("The launch fails silently and writes nothing, so the whole output is zero.", "ml-explore/mlx/issues/3979")
def conv_never_ran(rng):
    x, w, b = layer(rng, (4, 16, 16, 32), (16, 3, 3, 32))
    return kp.Conv(padding=1, layout=NHWC), (x, w, b), np.zeros((4, 16, 16, 16), F32)


@fault("Split-K adds into an output that was not cleared, so every output also holds an earlier call's result.")
def conv_output_not_cleared(rng):
    x, w, _ = layer(rng, (2, 32, 14, 14), (32, 32, 3, 3))
    op = kp.Conv(padding=1)
    return op, (x, w), run(op, x, w) + run(op, normal(rng, x.shape), w)


@fault("Tiles of 64 outputs load no halo, so the two outputs on each side of every tile boundary miss taps.")
def conv_no_halo(rng):
    x, w, b = layer(rng, (2, 16, 512), (16, 16, 5))
    op = kp.Conv(padding=2)
    return op, (x, w, b), np.concatenate([run(op, tile, w, b) for tile in np.split(x, 8, axis=2)], axis=2)


@fault(
    "A missing barrier lets a few scattered tiles of 32 pixels by 16 channels use the next stage's activations "
    "for one slice of the reduction.",
    "vllm-project/vllm-xpu-kernels/pull/411",
)
def conv_shared_memory_race(rng):
    x, w, _ = layer(rng, (2, 32, 32, 64), (64, 1, 1, 64), BF16)
    rows, weights = x.reshape(-1, 64).astype(F32), w.reshape(64, 64).astype(F32)
    y = rows @ weights.T
    for tile in rng.choice(256, 5, replace=False):
        m, n = slice(tile // 4 * 32, tile // 4 * 32 + 32), slice(tile % 4 * 16, tile % 4 * 16 + 16)
        y[m, n] += (rows[m, 16:32] - rows[m, :16]) @ weights[n, :16].T
    return kp.Conv(layout=NHWC), (x, w), y.reshape(2, 32, 32, 64).astype(BF16)


@fault("The input's batch stride is left out, so every image gets the first image's result.")
def conv_batch_stride_missing(rng):
    x, w, b = layer(rng, (4, 3, 48, 48), (16, 3, 7, 7), F16)
    op = kp.Conv(stride=2, padding=3)
    return op, (x, w, b), run(op, x[[0, 0, 0, 0]], w, b)


@fault(
    "Packed weights are cached from before an optimiser step, so all outputs use weights about 2% off.",
    "uxlfoundation/oneDNN/issues/1113",
)
def conv_stale_weights(rng):
    x, w, b = layer(rng, (2, 16, 20, 20), (24, 16, 3, 3))
    op = kp.Conv(padding=1)
    return op, (x, w, b), run(op, x, w + normal(rng, w.shape, std=0.02 * w.std()), b)


# Conv: bias and epilogue


@fault(
    "The residual is added after the ReLU instead of before it, which shows wherever y or its sum with the "
    "residual is negative.",
    "microsoft/onnxruntime/pull/15837",
)
def conv_add_after_activation(rng):
    x, w, b = layer(rng, (2, 16, 16, 24), (24, 3, 3, 24), F16)
    a = normal(rng, x.shape, F16)
    op = kp.Conv(padding=1, layout=NHWC, epilogue="relu(y + a)")
    return op, (x, w, b, a), run(replace(op, epilogue="relu(y) + a"), x, w, b, a)


@fault(
    "The fused residual is NCHW but is read as blocked nChw8c, so nearly all outputs add the wrong element of it.",
    "uxlfoundation/oneDNN/issues/459",
)
def conv_residual_layout(rng):
    x, w, b = layer(rng, (2, 16, 14, 14), (16, 16, 3, 3))
    a = normal(rng, x.shape)
    op = kp.Conv(padding=1, epilogue="relu(y + a)")
    return op, (x, w, b, a), run(op, x, w, b, a.reshape(2, 2, 14, 14, 8).transpose(0, 1, 4, 2, 3).reshape(a.shape))


@fault("The bias is indexed by the channel within its group, so later groups get the first group's bias.")
def conv_bias_of_first_group(rng):
    x, w, b = layer(rng, (2, 16, 18, 18), (32, 4, 3, 3))
    op = kp.Conv(groups=4)
    return op, (x, w, b), run(op, x, w, np.tile(b[:8], 4))


@fault("Both halves of a split reduction add the bias, so every output holds it twice.")
def conv_bias_twice(rng):
    x, w, b = layer(rng, (2, 64, 200), (32, 64, 3), BF16)
    op = kp.Conv(padding=1)
    return op, (x, w, b), run(op, x, w, b + b)


@fault(
    "A cached operator keeps another layer's ReLU6 bounds, so the ReLU's outputs above 6 are clamped to 6.",
    "tensorflow/tfjs/pull/2507",
)
def conv_cached_clamp(rng):
    x, w, b = layer(rng, (1, 28, 28, 16), (32, 3, 3, 16))
    x *= 2
    op = kp.Conv(padding=1, layout=NHWC, epilogue="relu(y)")
    return op, (x, w, b), np.minimum(run(op, x, w, b), 6)


@fault("The path for the last partial block of channels skips the fused SiLU, so channels 32 to 39 lack it.")
def conv_tail_skips_activation(rng):
    x, w, b = layer(rng, (2, 16, 16, 16), (40, 16, 3, 3), F16)
    op = kp.Conv(padding=1, epilogue="silu(y)")
    y = run(op, x, w, b)
    y[:, 32:] = run(kp.Conv(padding=1), x, w, b)[:, 32:]
    return op, (x, w, b), y


# Conv: arithmetic


@fault(
    "Float32 operands are cut to TF32's 10 mantissa bits, so all outputs are slightly off (the report's errors "
    "are of this size, though it suspects filter packing).",
    "modular/modular/issues/6248",
)
def conv_silent_tf32(rng):
    x, w, _ = layer(rng, (1, 24, 24, 32), (32, 3, 3, 32))
    op = kp.Conv(padding=1, layout=NHWC)
    return op, (x, w), run(op, keep_bits(x, 0xFFFFE000), keep_bits(w, 0xFFFFE000))


@fault("The running sum is kept in float16 instead of float32, so all outputs carry accumulated rounding error.")
def conv_half_accumulator(rng):
    x, w, _ = layer(rng, (1, 128, 12, 12), (32, 128, 3, 3), F16)
    columns = sliding_window_view(x[0], (3, 3), (1, 2)).transpose(0, 3, 4, 1, 2).reshape(-1, 100).astype(F32)
    total = np.zeros((32, 100), F16)
    for column, weight in zip(columns, w.reshape(32, -1).T.astype(F32), strict=True):
        total = (total + np.outer(weight, column)).astype(F16)
    return kp.Conv(), (x, w), total.reshape(1, 32, 10, 10)


# Pool


@fault(
    "Windows that ceil_mode lets overhang are divided by the full window, so the last row and column are too small.",
    "apple/coremltools/pull/2844",
)
def avg_counts_overhang(rng):
    x = np.abs(normal(rng, (2, 16, 28, 28)))
    op = kp.Pool("avg", 3, stride=2, ceil_mode=True)
    return op, (x,), run(kp.Pool("avg", 3, stride=2, padding=((0, 1), (0, 1))), x)


@fault(
    "count_include_pad=False is ignored, so border averages are divided by the full window.", "apache/tvm/issues/1144"
)
def avg_counts_padding(rng):
    x = normal(rng, (2, 17, 17, 32), F16)
    op = kp.Pool("avg", 3, stride=1, padding=1, count_include_pad=False, layout=NHWC)
    return op, (x,), run(replace(op, count_include_pad=True), x)


@fault("The running max starts at FLT_MIN, the smallest positive float, so all-negative windows give 1.2e-38.")
def max_starts_at_flt_min(rng):
    x = normal(rng, (2, 32, 32, 16))
    op = kp.Pool("max", 2, layout=NHWC)
    return op, (x,), np.maximum(run(op, x), np.finfo(F32).tiny)


@fault(
    "Padding counts as zero in the max, so border windows whose cells are all negative give 0.",
    "uxlfoundation/oneDNN/issues/1094",
)
def max_zero_padding(rng):
    x = normal(rng, (2, 16, 30, 30))
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    return kp.Pool("max", 2, padding=1), (x,), run(kp.Pool("max", 2), padded)


@fault(
    "The sum is kept in float16 and stalls at 2048, so every global average is far too small.",
    "ROCm/MIOpen/issues/2109",
)
def avg_half_sum_stalls(rng):
    x = rng.random((2, 64, 80, 80), F32).astype(F16)
    total = np.cumsum(x.reshape(2, 64, -1), axis=-1, dtype=F16)[..., -1]
    return kp.Pool("avg", None), (x,), (total.astype(F32) / 6400).astype(F16).reshape(2, 64, 1, 1)


@fault(
    "The sum is held in float16 before the division, so channels whose sum passes 65504 give infinity.",
    "Tencent/ncnn/pull/2698",
)
def avg_half_sum_overflows(rng):
    x = (np.abs(normal(rng, (4, 64, 32, 32))) * rng.lognormal(3, 1, (1, 64, 1, 1))).astype(F16)
    return kp.Pool("avg", None), (x,), x.astype(F32).sum((2, 3), keepdims=True).astype(F16) / F16(1024)


@fault(
    "The comparison skips NaN, so windows that hold a NaN give the max of their other cells.",
    "tensorflow/tensorflow/issues/2501",
)
def max_skips_nan(rng):
    x = normal(rng, (2, 32, 32, 8))
    x[rng.random(x.shape) < 0.004] = np.nan
    op = kp.Pool("max", 2, layout=NHWC)
    return op, (x,), run(op, np.where(np.isnan(x), np.finfo(F32).min, x))


@fault("uint8 cells are compared as signed, so a window with values on both sides of 128 gives one below 128.")
def max_unsigned_as_signed(rng):
    x = rng.integers(0, 256, (2, 48, 48, 8), np.uint8)
    op = kp.Pool("max", 2, layout=NHWC)
    return op, (x,), run(op, x.view(np.int8)).view(np.uint8)


@fault(
    "Indices include the offset of their batch and channel, so all but the first plane's are wrong; the values "
    "are right."
)
def max_index_over_tensor(rng):
    x = normal(rng, (2, 12, 26, 26))
    op = kp.Pool("max", 3, stride=2, return_indices=True)
    values, indices = run(op, x)
    return op, (x,), (values, indices + 676 * np.arange(24).reshape(2, 12, 1, 1))


@fault(
    "The index of a max is found by searching the whole plane for its value, so a repeated value gives an index "
    "outside the window; the values are right.",
    "llvm/torch-mlir/pull/518",
)
def max_index_by_search(rng):
    x = normal(rng, (2, 8, 24, 24), BF16)
    op = kp.Pool("max", 2, return_indices=True)
    values, _ = run(op, x)
    indices = (x.reshape(2, 8, 1, 1, -1) == values[..., None]).argmax(-1)
    return op, (x,), (values, indices)


@fault(
    "Dilation is ignored when the window is read, so most maxima come from the wrong cells.",
    "pytorch/pytorch/pull/100531",
)
def max_ignores_dilation(rng):
    x = normal(rng, (2, 12, 30, 30), F16)
    op = kp.Pool("max", 3, stride=1, dilation=2)
    return op, (x,), run(replace(op, dilation=1), x)[:, :, :26, :26]


@fault("The divisor leaves out the window's depth, so every 3-D average is twice too large.")
def avg_divisor_without_depth(rng):
    x = normal(rng, (2, 8, 12, 20, 20))
    op = kp.Pool("avg", 2)
    return op, (x,), run(op, x) * 2


@fault("The window's loop stops one column early, so outputs whose minimum lies in the last column are too large.")
def min_window_short(rng):
    x = rng.integers(-128, 128, (2, 8, 41, 41), np.int8)
    return kp.Pool("min", 3, stride=2), (x,), run(kp.Pool("min", (3, 2), stride=2), x)


@fault("The output size ignores ceil_mode, so the last row and column are missing from the output's shape.")
def max_ignores_ceil_mode(rng):
    x = normal(rng, (2, 16, 28, 28), F16)
    op = kp.Pool("max", 3, stride=2, ceil_mode=True)
    return op, (x,), run(replace(op, ceil_mode=False), x)


@fault("The start of a window does not subtract the padding, so every window lies one cell too far along.")
def sum_window_ignores_padding(rng):
    x = normal(rng, (4, 16, 256), F64)
    op = kp.Pool("sum", 4, stride=2, padding=1)
    return op, (x,), run(replace(op, padding=((0, 2),)), x)


@fault(
    "A strided output is written as if it were dense, so the few cells that the view sees hold other positions' "
    "averages and the rest stay zero.",
    "pytorch/pytorch/issues/84577",
)
def avg_ignores_output_strides(rng):
    x = normal(rng, (2, 8, 8, 16, 16))
    op = kp.Pool("avg", 2)
    y = run(op, x)
    buffer = np.zeros((2, 8, 4, 16, 16), F32)
    buffer.flat[: y.size] = y.ravel()
    return op, (x,), buffer[..., ::2, ::2].copy()


# Elementwise: formulas


@fault(
    "tanh is computed as (exp(2z) - 1) / (exp(2z) + 1), which overflows, so gates above about 10 give NaN.",
    "intel/llm-scaler/pull/484",
)
def gelu_tanh_overflows(rng):
    a, b = normal(rng, (32, 2112), F16, 4), normal(rng, (32, 2112), F16)
    x = a.astype(F32)
    e = np.exp(2 * 0.7978845608 * (x + 0.044715 * x**3))
    return kp.Elementwise("gelu_tanh(a) * b"), (a, b), (0.5 * x * (1 + (e - 1) / (e + 1)) * b).astype(F16)


@fault(
    "Softplus has no large-input branch and its exp is held in float16, so inputs above 11.09 give infinity.",
    "sonots/cumo/pull/481",
)
def softplus_overflows(rng):
    a = normal(rng, (64, 512), F16, 5)
    op = kp.Elementwise("softplus")
    return op, (a,), np.where(np.isinf(np.exp(a)), F16(np.inf), run(op, a))


@fault(
    "Softplus uses log(1 + exp(x)) instead of log1p, so very negative inputs lose their digits or give 0.",
    "tenstorrent/tt-metal/issues/9910",
)
def softplus_cancels(rng):
    a = rng.uniform(-20, -3, (32, 1024)).astype(F32)
    return kp.Elementwise("softplus"), (a,), np.log(1 + np.exp(a))


@fault("expm1 is computed as exp(x) - 1, so inputs near zero lose most of their digits.")
def expm1_cancels(rng):
    a = normal(rng, (20000,), std=1e-3)
    return kp.Elementwise("expm1"), (a,), np.exp(a) - 1


@fault(
    "pow is computed as exp2(b * log2(a)), so negative bases give NaN although the exponents are whole.",
    "NVIDIA/warp/issues/46",
)
def pow_negative_base(rng):
    a, b = normal(rng, (100, 200)), rng.integers(1, 4, (200,)).astype(F32)
    return kp.Elementwise("pow(a, b)"), (a, b), np.exp2(b * np.log2(a.astype(F64))).astype(F32)


@fault("ReLU uses a max that returns its other operand for NaN, so NaN inputs give 0.", "apache/tvm/issues/19579")
def relu_swallows_nan(rng):
    a = normal(rng, (8, 32, 16, 16))
    a[rng.random(a.shape) < 0.002] = np.nan
    return kp.Elementwise("relu"), (a,), np.fmax(a, 0)


@fault("The tanh approximation stands in for the exact GELU, so outputs are off by up to 5e-4.")
def gelu_is_tanh_form(rng):
    a = normal(rng, (64, 768), std=1.5)
    return kp.Elementwise("gelu"), (a,), run(kp.Elementwise("gelu_tanh"), a)


@fault(
    "exp is a low-order polynomial after range reduction, so all float32 results are off by up to about 0.3%.",
    "tenstorrent/tt-metal/issues/27072",
)
def exp_low_order(rng):
    a = normal(rng, (128, 256), std=2)
    fraction, whole = np.modf(a.astype(F64) * np.log2(np.e) + 64)
    y = (1 + fraction * (0.6565 + 0.3435 * fraction)) * np.exp2(whole - 64)
    return kp.Elementwise("exp"), (a,), y.astype(F32)


@fault("The slope argument is ignored for the default 0.01, so negative inputs give results 20 times too small.")
def leaky_relu_default_slope(rng):
    a = normal(rng, (4, 32, 20, 20), F16)
    return kp.Elementwise("leaky_relu(a, 0.2)"), (a,), run(kp.Elementwise("leaky_relu(a)"), a)


@fault("The gate and the value are swapped, so the kernel computes silu(b) * a everywhere.")
def swiglu_operands_swapped(rng):
    a, b = normal(rng, (2, 24, 1408), BF16)
    op = kp.Elementwise("silu(a) * b")
    return op, (a, b), run(op, b, a)


@fault("floor is a cast to int, which rounds toward zero, so negative inputs give a result one too large.")
def floor_truncates(rng):
    a = normal(rng, (150, 100), F64, 20)
    return kp.Elementwise("floor"), (a,), a.astype(np.int64).astype(F64)


@fault("Hardswish lacks the upper clamp of its gate, so inputs above 3 give x * (x + 3) / 6 instead of x.")
def hardswish_no_upper_clamp(rng):
    a = normal(rng, (2, 40, 28, 28), std=2)
    return kp.Elementwise("hardswish"), (a,), a * np.maximum(a + 3, 0) / 6


# Elementwise: casts


@fault(
    "The float32 sum is truncated to bfloat16 instead of rounded, so many results are one step toward zero.",
    "ROCm/aiter/issues/5151",
)
def add_truncates_to_bf16(rng):
    a, b = normal(rng, (2, 32, 2048), BF16)
    return kp.Elementwise("a + b"), (a, b), keep_bits(a.astype(F32) + b.astype(F32), 0xFFFF0000).astype(BF16)


@fault(
    "The cast to float16 flushes subnormal results, so magnitudes below 6.1e-5 become zero.", "jax-ml/jax/issues/38995"
)
def cast_flushes_subnormals(rng):
    a = normal(rng, (256, 256), std=1e-3)
    y = a.astype(F16)
    y[np.abs(y) < np.finfo(F16).tiny] = 0
    return kp.Elementwise("a"), (a,), y, {"out_dtype": F16}


@fault("The output is encoded as float16 but labelled bfloat16, so every value has the wrong magnitude.")
def cast_wrong_half_format(rng):
    a = normal(rng, (64, 512))
    return kp.Elementwise("a"), (a,), a.astype(F16).view(BF16), {"out_dtype": BF16}


@fault("Float64 data goes through the float32 function, so every result has only float32 accuracy.")
def double_through_float(rng):
    a = rng.uniform(0.1, 50, (100, 120))
    return kp.Elementwise("log"), (a,), np.log(a.astype(F32)).astype(F64)


# Elementwise: indexing


@fault(
    "Columns from 257 on are never written, and keep the -7 that the buffer held.",
    "vllm-project/vllm-xpu-kernels/issues/454",
)
def swiglu_columns_unwritten(rng):
    a, b = normal(rng, (2, 16, 768), BF16)
    op = kp.Elementwise("silu(a) * b")
    y = run(op, a, b)
    y[:, 257:] = -7
    return op, (a, b), y


@fault(
    "There is no scalar tail after the 8-wide loop, so the last 4 columns of each row keep leftover memory.",
    "sgl-project/sglang/pull/6919",
)
def swiglu_vector_tail(rng):
    a, b = normal(rng, (2, 12, 3420), F16)
    op = kp.Elementwise("silu(a) * b")
    y = run(op, a, b)
    y[:, -4:] = rng.integers(0, 65536, (12, 4), np.uint16).view(F16)
    return op, (a, b), y


@fault(
    "The second operand is a transposed view but is read as if dense, so nearly all products use the wrong "
    "element of it.",
    "ROCm/aiter/issues/5292",
)
def mul_ignores_strides(rng):
    a, stored = normal(rng, (96, 160)), normal(rng, (160, 96))
    return kp.Elementwise("a * b"), (a, stored.T), a * stored.reshape(96, 160)


@fault(
    "A per-channel operand is broadcast over rows but not columns, so all columns but the first add zero.",
    "tenstorrent/tt-metal/issues/15359",
)
def add_half_broadcast(rng):
    a, b = normal(rng, (1, 160, 16, 16), BF16), normal(rng, (1, 160, 1, 1), BF16)
    op = kp.Elementwise("a + b")
    y = a.copy()
    y[..., :1] = run(op, a[..., :1], b)
    return op, (a, b), y


@fault(
    "A cached program keeps a smaller tensor's size, so the second half of the output repeats the first.",
    "tenstorrent/tt-metal/issues/54138",
)
def add_cached_size(rng):
    a, b = normal(rng, (2, 128, 128), BF16)
    op = kp.Elementwise("a + b")
    return op, (a, b), np.tile(run(op, a[:64], b[:64]), (2, 1))


@fault(
    "On rows of odd length the last paired store spills over, so column 0 of most later rows is overwritten "
    "with the sigmoid of zero.",
    "ROCm/aiter/pull/5290",
)
def sigmoid_spills_into_next_row(rng):
    a = normal(rng, (64, 769), F16)
    op = kp.Elementwise("sigmoid")
    y = run(op, a)
    y[1:, 0][rng.random(63) < 0.7] = 0.5
    return op, (a,), y


@fault(
    "The in-place tail reruns a full vector that overlaps the one before, so 11 elements near the end get the "
    "function twice."
)
def silu_tail_applied_twice(rng):
    a = normal(rng, (16 * 700 + 5,))
    op = kp.Elementwise("silu")
    y = run(op, a)
    y[-16:-5] = run(op, y[-16:-5])
    return op, (a,), y


@fault("The view's storage offset is ignored, so every result is that of the element three places earlier.")
def tanh_ignores_offset(rng):
    storage = normal(rng, (30003,))
    op = kp.Elementwise("tanh")
    return op, (storage[3:],), run(op, storage[:-3])


# TopK


@fault("Only 16 results are produced, so values and indices from rank 16 on are zero.", "pytorch/pytorch/issues/78915")
def topk_only_sixteen(rng):
    x = normal(rng, (128, 1200))
    values, indices = run(kp.TopK(20), x)
    values[:, 16:], indices[:, 16:] = 0, 0
    return kp.TopK(20), (x,), (values, indices)


@fault(
    "The radix threshold bucket keeps only its first 256 candidates, so many of the lower winners of each row "
    "are replaced by slightly smaller entries.",
    "sgl-project/sglang/issues/36807",
)
def topk_bucket_overflows(rng):
    x = normal(rng, (8, 32768))
    buckets = keep_bits(x, 0xFFE00000)
    at_threshold = buckets == np.sort(buckets)[:, -512, None]
    keys = np.where(at_threshold & (at_threshold.cumsum(-1) > 256), -np.inf, x)
    return kp.TopK(512), (x,), top_by(keys, x, 512)


@fault(
    "Keys are compared in bfloat16, so close integers tie and come out in the wrong order or are wrongly chosen.",
    "tenstorrent/tt-xla/issues/5105",
)
def topk_bf16_keys(rng):
    x = np.stack([rng.permutation(2000) for _ in range(64)]).astype(np.int32)
    return kp.TopK(50), (x,), top_by(x.astype(F32).astype(BF16), x, 50)


@fault("Floats are ranked by their bits as signed integers, so rows of negative values give their smallest entries.")
def topk_negative_bit_order(rng):
    x = np.log(rng.dirichlet(np.ones(1000), 128)).astype(F32)
    return kp.TopK(16), (x,), top_by(x.view(np.int32), x, 16)


@fault(
    "Padding lanes of -inf win ties with masked entries, so rows with fewer than k finite entries return indices "
    "past the row's end; the values are right.",
    "tenstorrent/tt-metal/issues/53326",
)
def topk_padding_indices(rng):
    x = normal(rng, (150, 150), BF16)
    x[np.triu_indices(150, 1)] = -np.inf
    values, indices = run(kp.TopK(32), x)
    return kp.TopK(32), (x,), (values, np.where(np.isinf(values), 255 - np.arange(32), indices))


@fault(
    "With sorted=False the right values and the right indices come in different orders, so they do not pair up.",
    "tensorflow/tensorflow/issues/22383",
)
def topk_unpaired(rng):
    x = normal(rng, (200, 500))
    values, indices = run(kp.TopK(10), x)
    return kp.TopK(10, sorted=False), (x,), (values, np.sort(indices))


@fault(
    "The smallest entries are found by negating the input, and the values are not negated back; the indices are right."
)
def topk_not_negated_back(rng):
    x = normal(rng, (400, 96), F16)
    op = kp.TopK(24, axis=0, largest=False)
    values, indices = run(op, x)
    return op, (x,), (-values, indices)


@fault(
    "Indices pass through 16 bits, so those of 65536 and above wrap around; the values are right.",
    "tenstorrent/tt-metal/pull/54168",
)
def topk_indices_wrap(rng):
    x = normal(rng, (4, 100000))
    values, indices = run(kp.TopK(256), x)
    return kp.TopK(256), (x,), (values, indices % 65536)


@fault("The final sort is skipped, so every row has the right entries in index order instead of by value.")
def topk_left_unsorted(rng):
    x = normal(rng, (512, 256), F16)
    indices = np.sort(run(kp.TopK(8), x)[1])
    return kp.TopK(8), (x,), (np.take_along_axis(x, indices, -1), indices)


@fault("Only whole blocks of 256 are scanned, so winners among the last 232 columns of a row are missed.")
def topk_tail_not_scanned(rng):
    x = normal(rng, (100, 5096))
    return kp.TopK(20), (x,), run(kp.TopK(20), x[:, :4864])
