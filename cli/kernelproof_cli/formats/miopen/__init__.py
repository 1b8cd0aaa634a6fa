"""MIOpenDriver command lines."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernelproof import Conv, ConvTranspose, Matmul, Pool
from kernelproof._arguments import Shape, refuse
from kernelproof._ops.window import as_layout, join_layout
from kernelproof._problem import Problem

from ...fills import default_fill
from ..layers import Dtypes, Layer, convolution, dtypes, forward, gradient, matrices
from ..lines import Skipped, attempt, real_number, whole_number
from .flags import CONV, GEMM, POOL, Flags

COMMAND = re.compile(r"(conv|pool|gemm)(|fp16|bfp16|int8|fp8|bfp8|fp64)")
_OTHER_COMMAND = re.compile(r"(?!conv|pool)[A-Za-z][A-Za-z0-9_]*")
_TABLES = {"conv": CONV, "pool": POOL, "gemm": GEMM}
_DTYPES = {
    "": "float32",
    "fp16": "float16",
    "bfp16": "bfloat16",
    "fp64": "float64",
    "int8": "int8",
    "fp8": "float8_e4m3fnuz",
    "bfp8": "float8_e5m2fnuz",
}
_FORWARD, _FOR_X, _FOR_W = 1, 2, 4  # These are the bits of --forw.
_EVERY_DIRECTION = _FORWARD | _FOR_X | _FOR_W


def read(name: str, words: list[str]) -> Iterator[Problem | Skipped]:
    """`words` are those after "MIOpenDriver"."""
    command = COMMAND.fullmatch(words[0]) if words else None
    if command is None:
        if not words or not _OTHER_COMMAND.fullmatch(words[0]):
            raise refuse("MIOpenDriver", "conv, convfp16, convbfp16, convint8, pool or poolfp16", " ".join(words[:1]))
        yield Skipped(name, f"{words[0]} is not a supported operation")
        return
    flags, dtype = Flags(_TABLES[command[1]], words[1:]), _DTYPES[command[2]]
    if flag := flags.unsupported():
        yield Skipped(name, f"{flag} is not supported")
    elif command[1] == "gemm":
        yield attempt(name, _gemm, flags, dtype)
    elif command[1] == "pool":
        yield from _passes(name, _pool(flags), dtypes(dtype), flags)
    elif "CHWN" in _layouts(flags):
        yield Skipped(name, "the layout CHWN is not supported")
    else:
        yield from _passes(name, _conv(flags, dtype), dtypes(dtype, y="int32" if dtype == "int8" else None), flags)


def _passes(name: str, layer: Layer, types: Dtypes, flags: Flags) -> Iterator[Problem | Skipped]:
    directions = flags.number("forw") or _EVERY_DIRECTION
    if directions > _EVERY_DIRECTION:
        raise refuse("--forw", f"0 to {_EVERY_DIRECTION}", directions)
    backward = _FOR_X | _FOR_W
    bits = {"x": backward} if layer.w is None else {"x": _FOR_X, "w": _FOR_W, "bias": backward if layer.bias else 0}
    if directions & _FORWARD:
        yield attempt(name, forward, layer, types)
    for wrt, bit in bits.items():
        if directions & bit:
            yield attempt(f"{name} (gradient for {wrt})", gradient, layer, types, wrt)


def _layouts(flags: Flags) -> list[str]:
    return [flags.text(f"{tensor}_layout").upper() for tensor in ("in", "fil", "out")]


def _conv(flags: Flags, dtype: str) -> Layer:
    ndim, groups, filters = flags.ndim(), max(flags.number("group_count"), 1), flags.number("out_channels", 1)
    sizes, taps, stride, dilation = (flags.spatial(key, ndim) for key in ("in", "fil", "conv_stride", "dilation"))
    padding, pad_mode = flags.spatial("pad", ndim, 0), flags.pad_mode()
    layout, *others = map(as_layout, _layouts(flags))
    notes = [f"mixed layouts, run as {layout}"] * (set(others) != {layout})
    allows_tf32 = flags.choice("math_type", "-1", "0", "1") == "0" and dtype == "float32"
    op: Conv | ConvTranspose = Conv(stride, padding, dilation, groups, layout, "tf32" if allows_tf32 else "ieee")
    if flags.choice("mode", "conv", "trans") == "trans":
        op = ConvTranspose(**vars(op), output_padding=flags.spatial("trans_output_pad", ndim, 0))
        if filters % groups:  # The driver would refuse this, but MIOpen's log gives one group's channels here.
            filters *= groups
            notes.append("-k read as one group's")
    elif pad_mode != "default" and 1 in (max(dilation), max(taps)):  # The driver ignores it for a dilated filter.
        op = replace(op, padding=0 if pad_mode == "valid" else tuple(map(_half_of_same, sizes, taps, stride)))
    x = join_layout(flags.number("batchsize", 1), flags.number("in_channels", 1), sizes, layout == "channels_last")
    return convolution(op, x, filters, taps, bool(flags.number("bias")), "; ".join(notes))


def _half_of_same(size: int, taps: int, stride: int) -> int:
    """The driver pads both sides alike, so it loses a cell where "same" needs an odd number of them."""
    return max(taps - (size % stride or stride), 0) // 2


def _pool(flags: Flags) -> Layer:
    if flags.text("input"):
        shape, layout = _pool_input(flags.text("input"))
    else:
        shape = (flags.number("batchsize", 1), flags.number("in_channels", 1), *flags.spatial("in", flags.ndim()))
        layout = "channels_first"
    ndim, mode = len(shape) - 2, flags.choice("mode", "max", "avg", "avg_in")
    window, stride = flags.spatial("win", ndim), flags.spatial("pool_stride", ndim)
    padding = flags.spatial("pad", ndim, 0) if flags.pad_mode() == "default" else flags.pad_mode()
    op = Pool(mode[:3], window, stride, padding, count_include_pad=mode != "avg", layout=layout)
    layer = Layer(op, join_layout(shape[0], shape[1], shape[2:], layout == "channels_last"))
    _ = layer.y  # This refuses a window that does not fit.
    return layer


def _pool_input(text: str) -> tuple[Shape, str]:
    sizes, _, order = text.partition(",")
    shape = tuple(whole_number("--input", size, 1) for size in sizes.split("x"))
    if len(shape) not in (4, 5):
        raise refuse("--input", "NxCxHxW or NxCxDxHxW", sizes)
    if not order[:1].isdigit():
        return shape, as_layout(order or "NCHW")
    strides = [whole_number("--input", stride) for stride in order.split("x")]
    if len(strides) != len(shape):
        raise refuse("--input", f"{len(shape)} strides", order)
    return shape, "channels_last" if strides[1] < strides[-1] else "channels_first"


def _gemm(name: str, flags: Flags, dtype: str) -> Problem:
    m, n, k, count = (flags.number(key, 1) for key in ("a_h", "b_w", "a_w", "batch_count"))
    transpose_x, transpose_w = (bool(flags.number(key)) for key in ("transA", "transB"))
    if flags.number("isColMajor"):  # The same memory, read by rows, holds the product of B and A.
        m, n, transpose_x, transpose_w = n, m, transpose_w, transpose_x
    alpha, beta = (real_number(f"--{key}", flags.text(key)) for key in ("alpha", "beta"))
    layer = matrices(Matmul(transpose_x, transpose_w), (count,) * (count > 1), m, n, k)
    problem = forward(name, layer, dtypes(dtype))
    if (alpha, beta) == (1, 0):
        return problem
    op = replace(layer.op, epilogue=f"{alpha} * y + {beta} * a" if beta else f"{alpha} * y")
    extras = [default_fill(op, 3, layer.y, dtype)] if beta else []
    return replace(problem, op=op, inputs=(*problem.inputs, None, *extras))
