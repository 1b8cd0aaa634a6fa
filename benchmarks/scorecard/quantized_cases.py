"""Seeded Matmuls and Convs in the formats that inference uses, quantised from random activations and weights."""

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import kernelproof as kp

from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

INT8, UINT8, INT32 = map(np.dtype, ("int8", "uint8", "int32"))
INT4, UINT4, FLOAT4 = map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn))
E4M3, E5M2, E8M0 = map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu))
WHOLE = 1 << 30  # A block of this size spans its axis.
TENSOR, ROW = (WHOLE, WHOLE), (1, WHOLE)
DATA = ("normal", "normal", "one-signed x", "one-signed", "heavy-tailed")


@dataclass(frozen=True)
class Operand:
    """Its first axis is x's rows or w's filters. A scale and a zero point have one entry a block."""

    data: np.ndarray
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None
    block: tuple = ()
    outer_scale: float = 1.0

    def spread(self, entries, default):
        if entries is None:
            return np.full((1,) * self.data.ndim, default)
        cells = (np.arange(size) // step for size, step in zip(self.data.shape, self.block, strict=True))
        return entries.astype(FLOAT64)[np.ix_(*cells)]

    @cached_property
    def scales(self):
        return self.spread(self.scale, 1.0) * self.outer_scale

    @cached_property
    def zero_points(self):
        return self.spread(self.zero_point, 0.0)

    @cached_property
    def values(self):
        return (self.data.astype(FLOAT64) - self.zero_points) * self.scales

    @property
    def scaled_by_row(self):
        """Whether each sum has one scale, which may then follow it."""
        return self.scale is None or self.scale[0].size == 1

    def given(self, transposed=False):
        data, scale, zero_point = (
            np.ascontiguousarray(part.T) if transposed and part is not None else part
            for part in (self.data, self.scale, self.zero_point)
        )
        if scale is None:
            return data
        block = self.block[::-1] if transposed else self.block
        block = None if set(block) <= {1, WHOLE} else tuple(map(min, block, data.shape))
        inner = kp.Quantized(data, scale, 0 if zero_point is None else zero_point, block)
        return inner if self.outer_scale == 1 else kp.Quantized(inner, self.outer_scale)


@dataclass(frozen=True, eq=False)
class Case:
    seed: int
    scheme: str
    data: str
    op: kp.Matmul | kp.Conv
    x: Operand
    w: Operand
    bias: np.ndarray | None
    out_dtype: np.dtype
    out_scale: float = 1.0  # The epilogue of a quantised output multiplies by this.

    @property
    def k(self):
        return self.w.data[0].size

    @property
    def is_conv(self):
        return isinstance(self.op, kp.Conv)

    @cached_property
    def inputs(self):
        return self.x.given(), self.w.given(not self.is_conv and not self.op.transpose_w), self.bias

    def rows(self, x, padding_value=0):
        """Returns x with the terms of each sum along its last axis."""
        if not self.is_conv:
            return x
        edge, step = self.op.padding, self.op.stride
        padded = np.pad(x - padding_value, [(0, 0)] * 2 + [(edge, edge)] * 2) + padding_value
        windows = sliding_window_view(padded, self.w.data.shape[2:], (2, 3))[:, :, ::step, ::step]
        return np.moveaxis(windows, 1, 3).reshape(len(x), *windows.shape[2:4], -1)

    def product(self, x, w, padding_value=0):
        """Returns the sums in the operands' dtype, with the filters last."""
        return self.rows(x, padding_value) @ w.reshape(len(w), -1).T

    def scales_of_sums(self):
        """Returns x's and w's scales in a shape that broadcasts to the sums, if each sum has just one of each."""
        x, w = (each.scales.reshape(len(each.scales), -1)[:, 0] for each in (self.x, self.w))
        return x.reshape(-1, *[1] * (self.x.data.ndim - 1)), w

    def result(self, total):
        """Returns the op's result from its sums, before it is stored."""
        y = total if self.bias is None else total + self.bias.astype(total.dtype)
        y = y if self.out_scale == 1 else y * y.dtype.type(self.out_scale)
        return np.moveaxis(y, -1, 1)

    def output(self, total):
        return stored(self.result(total), self.out_dtype)

    def __str__(self):
        shapes = " ".join("x".join(map(str, each.data.shape)) for each in (self.x, self.w))
        return f"seed {self.seed}: {self.scheme}, {self.data}, {shapes} to {self.out_dtype.name}"


def limits(dtype):
    known = (ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(dtype)
    return float(known.min), float(known.max)


def stored(values, dtype):
    if dtype.itemsize > 1:
        return values.astype(dtype)
    values = np.clip(values.astype(FLOAT64), *limits(dtype))
    return (values if "float" in dtype.name else np.rint(values)).astype(dtype)


def quantize(values, dtype, block, scale_dtype=FLOAT32, asymmetric=False, outer_scale=1.0):
    """Scales each block to fill the dtype's range."""
    block = (*block, *[WHOLE] * (values.ndim - 2))
    low = high = values = values / outer_scale
    for axis, step in enumerate(block):
        starts = np.arange(0, values.shape[axis], step)
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    low, high, (least, most) = np.minimum(low, 0), np.maximum(high, 1e-3), limits(dtype)
    scale = (high - low) / (most - least) if asymmetric else np.maximum(high, -low) / most
    scale = np.exp2(np.ceil(np.log2(scale))) if scale_dtype == E8M0 else scale
    scale = np.maximum(scale, float(ml_dtypes.finfo(scale_dtype).smallest_subnormal)).astype(scale_dtype)
    zero_point = stored(least - low / scale.astype(FLOAT64), dtype) if asymmetric else None
    like = Operand(values, scale, zero_point, block)
    return Operand(stored(values / like.scales + like.zero_points, dtype), scale, zero_point, block, outer_scale)


def _bare_integers(rng, x, w):
    unsigned = rng.random() < 0.5
    return Operand(quantize(x, UINT8 if unsigned else INT8, TENSOR, asymmetric=unsigned).data), Operand(
        quantize(w, INT8, ROW).data
    )


def _symmetric_int8(rng, x, w):
    return quantize(x, INT8, _pick(rng, TENSOR, ROW)), quantize(w, INT8, _pick(rng, TENSOR, ROW, ROW))


def _asymmetric_int8(rng, x, w):
    both = rng.random() < 0.4
    x = quantize(x, UINT8, _pick(rng, TENSOR, ROW), asymmetric=True)
    return x, quantize(w, UINT8 if both else INT8, _pick(rng, TENSOR, ROW), asymmetric=both)


def _float8(rng, x, w):
    block = _pick(rng, TENSOR, ROW)
    return quantize(x, _pick(rng, E4M3, E4M3, E5M2), block), quantize(w, E4M3, block)


def _float8_blocks(rng, x, w):
    return quantize(x, E4M3, (1, 128)), quantize(w, E4M3, _pick(rng, (128, 128), (1, 128)))


def _mx(rng, x, w):
    dtype = _pick(rng, E4M3, FLOAT4)
    return quantize(x, dtype, (1, 32), E8M0), quantize(w, dtype, (1, 32), E8M0)


def _nvfp4(rng, x, w):
    reach = limits(FLOAT4)[1] * limits(E4M3)[1]
    return [quantize(each, FLOAT4, (1, 16), E4M3, outer_scale=float(abs(each).max() + 1) / reach) for each in (x, w)]


def _weights_by_channel(rng, x, w):
    half = _pick(rng, FLOAT16, BFLOAT16)
    return Operand(x.astype(half)), quantize(w, _pick(rng, INT8, INT8, E4M3), ROW, _pick(rng, half, FLOAT32))


def _weights_by_group(rng, x, w):
    half, block, asymmetric = _pick(rng, FLOAT16, BFLOAT16), (1, _pick(rng, 32, 64, 128)), rng.random() < 0.6
    return Operand(x.astype(half)), quantize(w, UINT4 if asymmetric else INT4, block, half, asymmetric)


# Each scheme has its operands, the dtypes of its output (none for that of x), and whether it is also a Conv.
SCHEMES = {
    "bare integers": (_bare_integers, (INT32,), True),
    "symmetric int8": (_symmetric_int8, (FLOAT32, FLOAT16, BFLOAT16, INT8), True),
    "asymmetric int8": (_asymmetric_int8, (FLOAT32, BFLOAT16, INT8, UINT8), True),
    "float8": (_float8, (FLOAT32, BFLOAT16, FLOAT16, E4M3), True),
    "float8 blocks": (_float8_blocks, (FLOAT32, BFLOAT16), False),
    "MX": (_mx, (FLOAT32, BFLOAT16), False),
    "NVFP4": (_nvfp4, (FLOAT32, BFLOAT16), False),
    "weights by channel": (_weights_by_channel, (), True),
    "weights by group": (_weights_by_group, (), False),
}


def make_case(seed):
    """Successive seeds step through the schemes. Half of the sizes are multiples of 16, as libraries ask."""
    rng, scheme = np.random.default_rng([seed, 5]), list(SCHEMES)[seed % len(SCHEMES)]
    operands, out_dtypes, may_be_conv = SCHEMES[scheme]
    data, multiple = _pick(rng, *DATA), _pick(rng, 1, 16)

    def size(least, most):
        return -(-int(np.exp2(rng.uniform(np.log2(least), np.log2(most)))) // multiple) * multiple

    if may_be_conv and rng.random() < 0.25:
        taps, channels, side = _pick(rng, 1, 3, 3), size(3, 128), int(rng.integers(5, 12))
        op_type, parameters = kp.Conv, {"stride": _pick(rng, 1, 2), "padding": taps // 2}
        shapes = (2, channels, side, side), (size(4, 48), channels, taps, taps)
    else:
        k, op_type, parameters = size(16, 8192), kp.Matmul, {"transpose_w": rng.random() < 0.7}
        shapes = (size(1, 96), k), (size(8, 200), k)
    x, w = operands(rng, *(_draw(rng, shape, data, name) for name, shape in zip("xw", shapes, strict=True)))
    out_dtype = _pick(rng, *out_dtypes) if out_dtypes else x.data.dtype
    plain = Case(seed, scheme, data, op_type(**parameters), x, w, None, out_dtype)
    typical = np.sqrt(np.mean(plain.product(x.values, w.values) ** 2)) + 1e-6
    bias_dtype = FLOAT32 if out_dtype.itemsize == 1 else out_dtype
    bias = (rng.standard_normal(len(w.data)) * typical / 2).astype(bias_dtype) if rng.random() < 0.4 else None
    # This leaves the largest results beyond a quantised output's range.
    out_scale = float(f"{limits(out_dtype)[1] / 2.5 / typical:.3g}") if out_dtype.itemsize == 1 else 1.0
    epilogue = None if out_scale == 1 else f"y * {out_scale}"
    return Case(seed, scheme, data, op_type(**parameters, epilogue=epilogue), x, w, bias, out_dtype, out_scale)


def _draw(rng, shape, data, name):
    values = rng.standard_t(3, shape) if data == "heavy-tailed" else rng.standard_normal(shape)
    if data == "one-signed" or (data == "one-signed x" and name == "x"):
        values = np.maximum(values, 0) if name == "x" else np.abs(values)
    by_row = np.exp2(rng.uniform(-1, 1, (shape[0], *[1] * (len(shape) - 1))))
    return values * by_row * (0.05 if name == "w" else 1)


def _pick(rng, *options):
    return options[rng.integers(len(options))]
