"""Kernels that are right on most inputs and wrong on some. Each is correct but for one bug.

`source` is the public report that a kernel is modelled on. Where a report gives only the symptom, or concerns a
neighbouring op, the kernel reproduces that symptom or mechanism. None marks a common mistake with no report.

`witness()` returns `(op, inputs)`, with the op as the kernel expects it. Some witnesses need more, and their record
says what: `history()` returns the `(op, inputs)` calls to make first on the same kernel, and `witness_out()` returns
the `out=` buffer to pass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

import kernelproof as kp

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
NCHW, NHWC = "channels_first", "channels_last"
GPU_FLOATS = ["float16", "bfloat16", "float32"]
SWIGLU = kp.Elementwise("silu(a) * b")


@dataclass(frozen=True)
class Bug:
    name: str
    bug: str
    source: str | None
    make_kernel: Callable
    op: object
    options: dict
    witness: Callable
    history: Callable | None = None
    witness_out: Callable | None = None


BUGS = []


def bug(sentence, report, op, options, witness, *, history=None, witness_out=None):
    """Registers a kernel. One whose bug has a history is given as a function that makes the kernel."""

    def register(function):
        def make_kernel():
            kernel = function() if history else function

            @wraps(kernel)
            def quiet(*args, **keywords):
                with np.errstate(all="ignore"):
                    return kernel(*args, **keywords)

            return quiet

        source = report and f"https://github.com/{report}"
        BUGS.append(Bug(function.__name__, sentence, source, make_kernel, op, options, witness, history, witness_out))
        return function

    return register


def run(op, *inputs):
    result = kp.run(op, *inputs)
    return tuple(np.array(r, order="C") for r in result) if isinstance(result, tuple) else np.array(result, order="C")


def data(*shape, dtype=F32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def case(op, *inputs):
    """A resolved op and its inputs. A tuple stands for normal float32 data of that shape."""
    arrays = tuple(data(*x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(inputs))
    return op.resolve(*(x.shape for x in arrays)), arrays


def dense(x, count=None, shift=0):
    """`count` consecutive elements from x's pointer plus `shift`, or None if they are not all in x's own buffer."""
    count = x.size if count is None else count
    owner = x.base if isinstance(x.base, np.ndarray) else x
    if not x.size or not (owner.flags.c_contiguous or owner.flags.f_contiguous):
        return None
    start = x.ctypes.data - owner.ctypes.data + shift * x.itemsize
    if start < 0 or start + count * x.itemsize > owner.nbytes:
        return None
    if shift < 0:
        x = as_strided(x, (1 - shift,), (-x.itemsize,))[-1:]
    return as_strided(x, (count,), (x.itemsize,))


def read_as_dense(x):
    flat = dense(x)
    return x if flat is None else flat.reshape(x.shape)


def same_shapes(op, *shapes):
    return len(set(shapes)) == 1


def take(op, x, indices):
    return np.take_along_axis(x, indices, op.axis), indices


# Conv


@bug(
    "The blocked path for grouped convs, taken when the output channels are a multiple of 16 and a group has 2 to 15 "
    "input channels, gives every group the first group's input.",
    "pytorch/pytorch/issues/19912",
    kp.Conv,
    {"ndim": 2, "layout": NCHW, "dtypes": ["float32"]},
    lambda: case(kp.Conv(groups=2), (1, 4, 6, 6), (16, 2, 3, 3)),
)
def conv_blocked_groups(op, x, w, bias=None):
    if op.groups > 1 and w.shape[0] % 16 == 0 and 1 < w.shape[1] < 16:
        x = np.tile(x[:, : w.shape[1]], (1, op.groups, 1, 1))
    return run(op, x, w, bias)


@bug(
    "The grouped path packs at most 64 taps, so longer grouped filters lose the rest.",
    "modular/modular/issues/6129",
    kp.Conv,
    {"ndim": 1, "layout": NHWC, "dtypes": ["float32"]},
    lambda: case(kp.Conv(groups=2, layout=NHWC), (1, 200, 8), (8, 128, 4)),
)
def conv_long_grouped_filter(op, x, w, bias=None):
    if op.groups > 1:
        w = w.copy()
        w[:, 64:] = 0
    return run(op, x, w, bias)


@bug(
    "The im2col path for 3x3 stride-2 convs with 16 or more channels in and out mispacks the last pixel of the last "
    "block of 8 when one pixel is left over.",
    "Tencent/ncnn/issues/1283",
    kp.Conv,
    {"ndim": 2, "layout": NCHW, "dtypes": ["float32"]},
    lambda: case(kp.Conv(stride=2, padding="same"), (1, 20, 14, 14), (42, 20, 3, 3)),
)
def conv_im2col_one_pixel(op, x, w, bias=None):
    y = run(op, x, w, bias)
    pixels = y.shape[2] * y.shape[3]
    im2col = w.shape[2:] == (3, 3) and op.stride == (2, 2) and op.groups == 1 and min(w.shape[:2]) >= 16
    if im2col and pixels > 8 and pixels % 8 == 1:
        flat = y.reshape(*y.shape[:2], pixels)
        flat[..., -2] = flat[..., -1]
    return y


@bug(
    "'same' padding is computed with the other axis's dilation, which is wrong when the two differ.",
    "tinygrad/tinygrad/pull/17805",
    kp.Conv,
    {"ndim": 2, "layout": NCHW, "resolved": False},
    lambda: (kp.Conv(padding="same", dilation=(2, 3)), (data(1, 3, 28, 31), data(8, 3, 3, 5))),
)
def conv_same_swaps_dilation(op, x, w, bias=None):
    if op.padding == "same":
        swapped = replace(op, dilation=op.resolve(x.shape, w.shape).dilation[::-1])
        op = replace(op, padding=swapped.resolve(x.shape, w.shape).padding)
    return run(op, x, w, bias)


@bug(
    "The odd cell of 'same' padding goes before instead of after.",
    "vtjeng/MIPVerify.jl/pull/23",
    kp.Conv,
    {"ndim": 2, "layout": NHWC, "dilation": 1, "groups": 1, "resolved": False},
    lambda: (kp.Conv(stride=2, padding="same", layout=NHWC), (data(1, 6, 6, 2), data(1, 3, 3, 2))),
)
def conv_same_odd_cell(op, x, w, bias=None):
    if op.padding == "same":
        op = replace(op, padding=tuple(pair[::-1] for pair in op.resolve(x.shape, w.shape).padding))
    return run(op, x, w, bias)


@bug(
    "Packed weights are cached by shape and op, so a second call with new weights of the same shape uses the old.",
    "uxlfoundation/oneDNN/issues/1113",
    kp.Conv,
    {"ndim": 2, "dtypes": ["float32"]},
    lambda: case(kp.Conv(), (1, 4, 8, 8), data(4, 4, 3, 3, seed=7)),
    history=lambda: [case(kp.Conv(), (1, 4, 8, 8), (4, 4, 3, 3))],
)
def conv_stale_weights():
    packed = {}

    def kernel(op, x, w, bias=None):
        return run(op, x, packed.setdefault((repr(op), x.shape, w.shape, w.dtype), w.copy()), bias)

    return kernel


@bug(
    "The plan cache's key holds the shapes but not the padding, so a later call with the same shapes and the padding "
    "on other sides uses the earlier padding.",
    "tensorflow/tfjs/pull/2507",
    kp.Conv,
    {"ndim": 2, "layout": NHWC},
    lambda: case(kp.Conv(padding=((2, 0), (2, 0)), layout=NHWC), (1, 8, 8, 4), (4, 3, 3, 4)),
    history=lambda: [case(kp.Conv(padding=1, layout=NHWC), (1, 8, 8, 4), (4, 3, 3, 4))],
)
def conv_plan_key_lacks_padding():
    plans = {}

    def kernel(op, x, w, bias=None):
        key = (x.shape, w.shape, tuple(op.output_shape(x.shape, w.shape)), op.stride, op.dilation, x.dtype)
        return run(replace(op, padding=plans.setdefault(key, op.padding)), x, w, bias)

    return kernel


@bug(
    "The channel tail is loaded without a mask and multiplied by zero weights, so a NaN or infinity just past the "
    "input's end poisons the last pixel's outputs.",
    "ROCm/MIOpen/pull/1040",
    kp.Conv,
    {"ndim": 2, "layout": NHWC, "groups": 1, "dtypes": GPU_FLOATS},
    lambda: case(
        kp.Conv(layout=NHWC), np.append(data(48), np.full(8, np.nan, F32))[:48].reshape(1, 4, 4, 3), (4, 1, 1, 3)
    ),
)
def conv_unmasked_tail_load(op, x, w, bias=None):
    loaded = dense(x, x.size + -x.shape[-1] % 8) if x.flags.c_contiguous else None
    if loaded is not None and not np.isfinite(loaded[x.size :].astype(F32)).all():
        x = x.copy()
        x[-1, -1, -1, -1] = np.nan
    return run(op, x, w, bias)


@bug(
    "The depthwise path reads the weights as dense, so an expanded or otherwise strided filter is misread.",
    "pytorch/pytorch/issues/15297",
    kp.Conv,
    {"ndim": 2, "layout": NCHW, "strided": True},
    lambda: case(kp.Conv(groups=8), (1, 8, 5, 5), data(8, 1, 3, 3).swapaxes(2, 3)),
)
def conv_depthwise_weight_strides(op, x, w, bias=None):
    return run(op, x, read_as_dense(w) if op.groups == x.shape[1] > 1 else w, bias)


@bug(
    "The 1x1 shortcut is taken whenever the output is as large as the input, so a padded and strided 1x1 conv that "
    "happens to keep the size ignores both.",
    None,
    kp.Conv,
    {"ndim": 2, "dtypes": GPU_FLOATS},
    lambda: case(kp.Conv(stride=2, padding=1), (1, 4, 3, 3), (4, 4, 1, 1)),
)
def conv_pointwise_shortcut(op, x, w, bias=None):
    spatial = slice(2, 4) if op.layout == NCHW else slice(1, 3)
    if w.shape[spatial] == (1, 1) and tuple(op.output_shape(x.shape, w.shape))[spatial] == x.shape[spatial]:
        op = replace(op, stride=1, padding=0)
    return run(op, x, w, bias)


@bug(
    "Reductions of 1024 terms or more are split in two, and both halves add the bias.",
    None,
    kp.Conv,
    {"ndim": 2, "layout": NHWC, "dtypes": ["float16", "bfloat16"]},
    lambda: case(
        kp.Conv(layout=NHWC), data(1, 5, 5, 128, dtype=F16), data(8, 3, 3, 128, dtype=F16), data(8, dtype=F16)
    ),
)
def conv_split_k_bias(op, x, w, bias=None):
    if bias is not None and np.prod(w.shape[1:]) >= 1024:
        bias = bias + bias
    return run(op, x, w, bias)


@bug(
    "The tensor-core path, taken when both channel counts are multiples of 8, cuts float32 operands to TF32.",
    "modular/modular/issues/6248",
    kp.Conv,
    {"ndim": 2, "layout": NHWC, "dtypes": ["float32"]},
    lambda: case(kp.Conv(layout=NHWC), (1, 8, 8, 8), (16, 3, 3, 8)),
)
def conv_silent_tf32(op, x, w, bias=None):
    if op.groups == 1 and w.shape[0] % 8 == 0 and w.shape[-1] % 8 == 0:
        x, w = ((t.view(np.uint32) & np.uint32(0xFFFFE000)).view(F32) for t in (x, w))
    return run(op, x, w, bias)


@bug(
    "The grid has one block per output row and is capped at 65535, so rows after that stay zero.",
    None,
    kp.Conv,
    {"ndim": 2, "layout": NCHW, "dtypes": GPU_FLOATS},
    lambda: case(kp.Conv(), (8, 1, 130, 2), (64, 1, 1, 1)),
)
def conv_grid_limit(op, x, w, bias=None):
    y = run(op, x, w, bias)
    y.reshape(-1)[65535 * y.shape[-1] :] = 0
    return y


@bug(
    "The depthwise path with a channel multiplier reads input channel k % C instead of k // multiplier.",
    None,
    kp.Conv,
    {"layout": NCHW},
    lambda: case(kp.Conv(groups=3), (1, 3, 9), (6, 1, 3)),
)
def conv_depth_multiplier(op, x, w, bias=None):
    if 1 < op.groups == x.shape[1] < w.shape[0]:
        return run(replace(op, groups=w.shape[0]), x[:, np.arange(w.shape[0]) % op.groups], w, bias)
    return run(op, x, w, bias)


@bug(
    "The fused residual is read as dense, so a residual that is a slice of a wider buffer is misread.",
    "NVIDIA/TensorRT/issues/4854",
    kp.Conv,
    {"ndim": 2, "layout": NHWC, "epilogue": "silu(y) + a", "dtypes": ["float16"], "strided": True},
    lambda: case(
        kp.Conv(layout=NHWC, epilogue="silu(y) + a"),
        data(1, 4, 4, 8, dtype=F16),
        data(8, 1, 1, 8, dtype=F16),
        data(8, dtype=F16),
        data(1, 4, 4, 24, dtype=F16)[..., 8:16],
    ),
)
def conv_residual_strides(op, x, w, bias, a):
    return run(op, x, w, bias, read_as_dense(a))


# Pool


@bug(
    "With ceil_mode and count_include_pad, cells beyond the padding are counted in the divisor.",
    "sonos/tract/pull/2851",
    kp.Pool,
    {"kind": "avg"},
    lambda: case(kp.Pool("avg", 2, ceil_mode=True), (1, 2, 5)),
)
def avg_counts_overhang(op, x):
    if not (op.ceil_mode and op.count_include_pad):
        return run(op, x)
    total = run(replace(op, kind="sum"), x.astype(F64))
    return (total / np.prod(op.window)).astype(x.dtype)


@bug(
    "The running max starts at the lowest finite value, so a window of only -inf gives that value.",
    "tensorflow/tensorflow/issues/2501",
    kp.Pool,
    {"kind": "max", "ndim": 2, "return_indices": False, "dtypes": GPU_FLOATS},
    lambda: case(kp.Pool("max", 2), np.full((1, 1, 4, 4), -np.inf, F32)),
)
def max_starts_at_lowest(op, x):
    y = run(op, x)
    y[y == -np.inf] = ml_dtypes.finfo(y.dtype).min
    return y


@bug(
    "The index starts at -1 and moves only on a strictly greater cell, so a window of only -inf returns -1.",
    "pytorch/pytorch/pull/1465",
    kp.Pool,
    {"kind": "max", "layout": NCHW, "return_indices": True, "dtypes": ["float32", "float64"]},
    lambda: case(kp.Pool("max", 2, return_indices=True), np.full((1, 1, 4, 4), -np.inf, F32)),
)
def max_index_unset(op, x):
    values, indices = run(op, x)
    indices[values == -np.inf] = -1
    return values, indices


@bug(
    "The global average holds its sum in float16, so it overflows once a plane's sum passes 65504.",
    "Tencent/ncnn/pull/2698",
    kp.Pool,
    {"kind": "avg", "ndim": 2, "layout": NCHW, "dtypes": ["float16", "float32"]},
    lambda: case(kp.Pool("avg", None), np.full((1, 2, 256, 256), 1.5, F16)),
)
def avg_global_overflow(op, x):
    y = run(op, x)
    if x.dtype == F16 and op.window == x.shape[2:] and y.shape[2:] == (1, 1):
        total = x.astype(F32).sum((2, 3), keepdims=True).astype(F16)
        return np.where(np.isinf(total), total, y)
    return y


@bug(
    "The 3-D average writes its output as dense, so a strided out= gets values in the wrong places.",
    "pytorch/pytorch/issues/84577",
    kp.Pool,
    {"kind": "avg", "layout": NCHW, "strided": True, "out": True},
    lambda: case(kp.Pool("avg", 2), (2, 3, 4, 4, 4)),
    witness_out=lambda: np.zeros((2, 3, 2, 2, 4), F32)[..., ::2],
)
def avg_3d_dense_out(op, x, out):
    (read_as_dense(out) if x.ndim == 5 else out)[...] = run(op, x)
    return out


@bug(
    "The position within a window is kept in 8 bits, so windows of more than 256 cells can return a wrong index.",
    None,
    kp.Pool,
    {"kind": "max", "ndim": 2, "layout": NCHW, "return_indices": True, "dilation": 1},
    lambda: case(kp.Pool("max", 20, return_indices=True), (2, 8, 20, 20)),
)
def max_index_in_a_byte(op, x):
    values, indices = run(op, x)
    top = (np.arange(values.shape[2]) * op.stride[0] - op.padding[0][0])[:, None]
    left = np.arange(values.shape[3]) * op.stride[1] - op.padding[1][0]
    position = ((indices // x.shape[3] - top) * op.window[1] + indices % x.shape[3] - left) % 256
    return values, (top + position // op.window[1]) * x.shape[3] + left + position % op.window[1]


@bug(
    "The int8 path pads with zero, so border windows whose cells are all negative give 0.",
    "uxlfoundation/oneDNN/issues/1094",
    kp.Pool,
    {"kind": "max", "ndim": 2, "layout": NCHW, "return_indices": False},
    lambda: case(kp.Pool("max", 2, padding=1), np.full((1, 1, 2, 2), -1, np.int8)),
)
def max_int8_zero_padding(op, x):
    y = run(op, x)
    if x.dtype == np.int8:
        cells = run(replace(op, kind="sum"), np.ones(x.shape, F32))
        return np.where(cells < np.prod(op.window), np.maximum(y, 0), y)
    return y


@bug(
    "The 16-channel vector path skips NaN while the scalar path keeps it, so NaN is lost with 16 or more channels.",
    "pytorch/pytorch/pull/9319",
    kp.Pool,
    {"kind": "max", "layout": NHWC, "return_indices": False, "dtypes": ["float32", "bfloat16"]},
    lambda: case(kp.Pool("max", 2, layout=NHWC), np.where(data(1, 8, 16) > 1, np.nan, data(1, 8, 16))),
)
def max_vector_path_skips_nan(op, x):
    x = x.copy()
    vectors = x[..., : x.shape[-1] // 16 * 16]
    vectors[np.isnan(vectors)] = -np.inf
    return run(op, x)


@bug(
    "ceil_mode keeps a last window that starts beyond the input, so the output is then one cell too long.",
    None,
    kp.Pool,
    {"kind": "avg", "ndim": 2, "layout": NCHW, "dilation": 1},
    lambda: case(kp.Pool("avg", 2, padding=1, ceil_mode=True), (1, 2, 5, 5)),
)
def avg_ceil_extra_window(op, x):
    y = run(op, x)
    if not op.ceil_mode:
        return y
    axes = zip(x.shape[2:], op.padding, op.window, op.stride, y.shape[2:], strict=True)
    extra = [(0, max(0, -(-(n + sum(pad) - k) // step) + 1 - size)) for n, pad, k, step, size in axes]
    return np.pad(y, [(0, 0), (0, 0), *extra])


# Elementwise


@bug(
    "tanh is computed from exp(2z), which overflows, so gates above about 10 give NaN.",
    "intel/llm-scaler/pull/484",
    kp.Elementwise("gelu_tanh(a) * b"),
    {"dtypes": ["float16", "bfloat16"]},
    lambda: case(kp.Elementwise("gelu_tanh(a) * b"), np.full(8, 15, F16), np.ones(8, F16)),
)
def gelu_tanh_overflows(op, a, b):
    x, y = a.astype(F32), run(op, a, b)
    y[np.broadcast_to(np.isinf(np.exp(1.5957691 * (x + 0.044715 * x**3))), y.shape)] = np.nan
    return y


@bug(
    "Softplus uses log(1 + exp(x)), so very negative inputs lose their digits or give 0.",
    "tenstorrent/tt-metal/issues/9910",
    kp.Elementwise("softplus(a)"),
    {"dtypes": ["float32", "bfloat16"]},
    lambda: case(kp.Elementwise("softplus(a)"), np.linspace(-20, -3, 32, dtype=F32)),
)
def softplus_cancels(op, a):
    x = a.astype(F32)
    return np.where(x > 20, x, np.log(1 + np.exp(x))).astype(a.dtype)


@bug(
    "The max instruction returns its second operand when either is NaN, so NaN in the first operand is lost.",
    "apache/tvm/issues/19579",
    kp.Elementwise("max(a, b)"),
    {},
    lambda: case(kp.Elementwise("max(a, b)"), np.array([np.nan, 1], F32), np.ones(2, F32)),
)
def max_loses_first_nan(op, a, b):
    y = run(op, a, b)
    return np.where(np.isnan(a), b.astype(y.dtype), y)


@bug(
    "Rows of more than 256 columns launch a work-group that must be a power of two, so other multiples of 64 leave "
    "columns from 257 on unwritten.",
    "vllm-project/vllm-xpu-kernels/issues/454",
    SWIGLU,
    {"ndim": 2, "dtypes": GPU_FLOATS, "where": same_shapes, "out": True},
    lambda: case(SWIGLU, (2, 768), (2, 768)),
    witness_out=lambda: np.full((2, 768), -7, F32),
)
def swiglu_work_group(op, a, b, out):
    width = a.shape[1]
    written = 257 if width % 64 == 0 and width & (width - 1) else width
    out[:, :written] = run(op, a, b)[:, :written]
    return out


@bug(
    "16-bit results are stored in pairs, so an odd count writes one element past the end of out=.",
    "ROCm/aiter/pull/5290",
    kp.Elementwise("silu(a)"),
    {"dtypes": GPU_FLOATS, "out": True},
    lambda: case(kp.Elementwise("silu(a)"), data(769, dtype=F16)),
    witness_out=lambda: np.ones(800, F16)[:769],
)
def silu_stores_past_end(op, a, out):
    out[...] = run(op, a)
    stored = dense(out, out.size + 1) if out.itemsize == 2 and out.size % 2 and out.flags.c_contiguous else None
    if stored is not None:
        stored[-1] = 0
    return out


@bug(
    "An operand whose last two dimensions are both 1 is broadcast over rows but not over columns.",
    "tenstorrent/tt-metal/issues/15359",
    kp.Elementwise("a + b"),
    {"dtypes": ["bfloat16", "float32"]},
    lambda: case(kp.Elementwise("a + b"), (1, 8, 16, 16), (1, 8, 1, 1)),
)
def add_plane_broadcast(op, a, b):
    if a.ndim >= 2 and b.size > 1 and b.shape[-2:] == (1, 1) and min(a.shape[-2:]) > 1:
        b = np.pad(b, [(0, 0)] * (b.ndim - 1) + [(0, a.shape[-1] - 1)])
    return run(op, a, b)


@bug(
    "The program cache's key omits the row count, so a taller tensor after a shorter one of the same width rereads "
    "its first rows.",
    "tenstorrent/tt-metal/issues/54138",
    kp.Elementwise("a * b"),
    {"ndim": 2, "dtypes": ["bfloat16", "float32"], "where": same_shapes},
    lambda: case(kp.Elementwise("a * b"), (128, 128), (128, 128)),
    history=lambda: [case(kp.Elementwise("a * b"), (64, 128), (64, 128))],
)
def mul_cached_rows():
    programs = {}

    def kernel(op, a, b):
        y = run(op, a, b)
        return y[np.arange(len(y)) % programs.setdefault((y.shape[1], y.dtype), len(y))] if y.size else y

    return kernel


@bug(
    "Vector loads round the pointer down to 16 bytes, so a dense but unaligned input is read from too early.",
    "flashinfer-ai/flashinfer/pull/5013",
    SWIGLU,
    {"dtypes": GPU_FLOATS, "strided": True},
    lambda: case(SWIGLU, (64,), data(80)[1:65]),
)
def swiglu_unaligned_loads(op, a, b):
    def load(x):
        vectorised = x.flags.c_contiguous and x.size >= 8
        flat = dense(x, shift=-(x.ctypes.data % 16 // x.itemsize)) if vectorised else None
        return x if flat is None else flat.reshape(x.shape)

    return run(op, load(a), load(b))


@bug(
    "The in-place tail reruns a full vector of 16 that overlaps the one before, so the overlap gets the function "
    "twice when the size is above 16 and no multiple of it.",
    None,
    kp.Elementwise("tanh(a)"),
    {"inplace": True},
    lambda: case(kp.Elementwise("tanh(a)"), (37,)),
)
def tanh_overlapping_tail(op, a):
    y = run(op, a)
    flat, tail = y.reshape(-1), a.size % 16
    if a.size > 16 and tail:
        flat[-16:-tail] = run(op, flat[-16:-tail])
    a[...] = y
    return a


@bug(
    "The flat path is taken when each operand is dense in any order, so a transposed operand beside a row-major one "
    "is misread.",
    "ROCm/aiter/issues/5292",
    kp.Elementwise("a - b"),
    {"strided": True},
    lambda: case(kp.Elementwise("a - b"), (4, 6), data(6, 4).T),
)
def sub_mixed_orders(op, a, b):
    if a.shape == b.shape and a.flags.c_contiguous and b.flags.f_contiguous:
        b = b.ravel("K").reshape(a.shape)
    return run(op, a, b)


@bug(
    "The bfloat16 store truncates instead of rounding.",
    "ROCm/aiter/issues/5151",
    kp.Elementwise("a + b"),
    {"dtypes": GPU_FLOATS},
    lambda: case(kp.Elementwise("a + b"), data(256, dtype=BF16), data(256, dtype=BF16, seed=1)),
)
def add_truncates_bf16(op, a, b):
    y = run(op, a, b)
    if y.dtype == BF16:
        wide = np.array(a.astype(F32) + b.astype(F32))
        return np.array(wide.view(np.uint32) >> 16, np.uint16).view(BF16)
    return y


@bug(
    "pow goes through a logarithm, so a negative base with a whole exponent gives NaN.",
    "NVIDIA/warp/issues/46",
    kp.Elementwise("pow(a, b)"),
    {"dtypes": ["float32"]},
    lambda: case(kp.Elementwise("pow(a, b)"), np.array([-1, -4], F32), np.array([2, 2], F32)),
)
def pow_negative_base(op, a, b):
    y = run(op, a, b)
    y[np.broadcast_to(a < 0, y.shape)] = np.nan
    return y


@bug(
    "floor goes through int32, so finite inputs beyond its range saturate.",
    None,
    kp.Elementwise("floor(a)"),
    {},
    lambda: case(kp.Elementwise("floor(a)"), np.array([3e9, -1e12], F32)),
)
def floor_through_int32(op, a):
    x = a.astype(F64)
    return np.where(np.isfinite(x), np.clip(np.floor(x), -(2**31), 2**31 - 1), x).astype(a.dtype)


# TopK


@bug(
    "Only 16 results are produced, so a larger k gets zeros after them.",
    "pytorch/pytorch/issues/78915",
    kp.TopK,
    {"dtypes": ["float16", "float32"]},
    lambda: case(kp.TopK(20), (3, 100)),
)
def topk_only_sixteen(op, x):
    results = run(op, x)
    for result in results:
        np.moveaxis(result, op.axis, 0)[16:] = 0
    return results


@bug(
    "With largest=False and k equal to the axis's length, the output is all zeros.",
    "sony/nnabla-ext-cuda/pull/485",
    kp.TopK,
    {"dtypes": ["float16", "float32"]},
    lambda: case(kp.TopK(10, largest=False), (10,)),
)
def topk_smallest_of_all(op, x):
    results = run(op, x)
    return tuple(map(np.zeros_like, results)) if not op.largest and op.k == x.shape[op.axis] else results


@bug(
    "The radix threshold bucket keeps only 4096 candidates, so long rows of close values lose true winners.",
    "sgl-project/sglang/issues/36807",
    kp.TopK,
    {"ndim": 2, "axis": -1, "largest": True, "dtypes": ["float32"]},
    lambda: case(kp.TopK(64), 1.1 + data(2, 16384) / 100),
)
def topk_bucket_overflows(op, x):
    if x.shape[1] <= 4096 or not op.k or not x.size:
        return run(op, x)
    buckets = (x.view(np.uint32) & np.uint32(0xFFE00000)).view(F32)
    at_threshold = buckets == np.sort(buckets)[:, -op.k, None]
    dropped = at_threshold & (at_threshold.cumsum(1) > max(4096, op.k))
    return take(op, x, run(op, np.where(dropped, -np.inf, x))[1])


@bug(
    "Rows are padded to a power of two with an infinity that wins ties, so a selected real infinity gets an index "
    "past the row's end.",
    "tenstorrent/tt-metal/issues/53326",
    kp.TopK,
    {"dtypes": ["bfloat16", "float32"]},
    lambda: case(kp.TopK(4), np.array([[1, -np.inf, 2, -np.inf, -np.inf]], F32)),
)
def topk_padding_wins_ties(op, x):
    values, indices = run(op, x)
    length = x.shape[op.axis]
    tied = values == (-np.inf if op.largest else np.inf)
    lane = length - 1 + tied.cumsum(op.axis)
    return values, np.where(tied & (lane < 1 << (length - 1).bit_length()), lane, indices)


@bug(
    "int64 keys are narrowed to int32, so values beyond its range are ranked by their low bits.",
    "flagos-ai/FlagGems/pull/519",
    kp.TopK,
    {},
    lambda: case(kp.TopK(1), np.array([5, 2**32 + 1, 7], np.int64)),
)
def topk_int64_keys(op, x):
    return take(op, x, run(op, x.astype(np.int32))[1]) if x.dtype == np.int64 else run(op, x)


@bug(
    "Indices pass through 16 bits, so they wrap on axes longer than 65536.",
    "tenstorrent/tt-metal/pull/54168",
    kp.TopK,
    {"axis": -1, "dtypes": ["bfloat16", "float32"]},
    lambda: case(kp.TopK(32), (1, 128000)),
)
def topk_indices_wrap(op, x):
    values, indices = run(op, x)
    return values, indices % 65536


@bug(
    "The smallest entries are found by negating, which wraps for a signed type's minimum and ranks it last.",
    None,
    kp.TopK,
    {"dtypes": ["int8", "int32", "int64", "float32"]},
    lambda: case(kp.TopK(1, largest=False), np.array([3, -128, -5], np.int8)),
)
def topk_negation_wraps(op, x):
    if op.largest or x.dtype.kind != "i":
        return run(op, x)
    return take(op, x, run(replace(op, largest=True), -x)[1])


@bug(
    "The radix key does not canonicalise NaN, so a NaN with its sign bit set ranks lowest instead of highest.",
    None,
    kp.TopK,
    {"dtypes": GPU_FLOATS},
    lambda: case(kp.TopK(1), np.array([1, -np.nan, 2], F32)),
)
def topk_negative_nan(op, x):
    keys = x.astype(F64)
    keys[keys == -np.inf] = np.finfo(F64).min
    keys[np.isnan(x) & np.signbit(x)] = -np.inf
    return take(op, x, run(op, keys)[1])


@bug(
    "The results are views of a workspace that is reused, so a later call overwrites an earlier call's results.",
    None,
    kp.TopK,
    {"dtypes": GPU_FLOATS},
    lambda: case(kp.TopK(4), data(3, 20, seed=5)),
    history=lambda: [case(kp.TopK(4), (3, 20))],
)
def topk_returns_workspace():
    workspaces = {}

    def kernel(op, x):
        results = run(op, x)
        buffers = workspaces.setdefault((results[0].shape, x.dtype), results)
        for buffer, result in zip(buffers, results, strict=True):
            buffer[...] = result
        return tuple(buffer.view() for buffer in buffers)

    return kernel
