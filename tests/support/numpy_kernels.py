"""Small kernels of the kind that a user might write. Each is correct, unless it is given the name of a bug.

Every bug shows on only some problems.
"""

import itertools
import math

import numpy as np
from scipy.special import erf, expit


def wide(array):
    return array.astype(np.float64 if array.dtype == np.float64 else np.float32)


def channels_first(op, array):
    return np.moveaxis(array, -1, 1) if op.layout == "channels_last" else array


def laid_out(op, array):
    return np.moveaxis(array, 1, -1) if op.layout == "channels_last" else array


def windows(op, x, taps, outputs, fill, padding=None, dilation=None):
    """For each tap, the cell that it reads for each output."""
    padding, dilation = padding or op.padding, dilation or op.dilation
    room = [(before, after + step) for (before, after), step in zip(padding, op.stride, strict=True)]
    padded = np.pad(x, [(0, 0)] * (x.ndim - len(taps)) + room, constant_values=fill)
    for tap in itertools.product(*map(range, taps)):
        along = zip(tap, dilation, op.stride, outputs, strict=True)
        yield tap, padded[(..., *(slice(t * gap, t * gap + (n - 1) * step + 1, step) for t, gap, step, n in along))]


def conv(op, x, w, bias=None, *, bug=None):
    shape = channels_first(op, np.broadcast_to(0, op.output_shape(x.shape, w.shape))).shape
    dtype, x, w = x.dtype, wide(channels_first(op, x)), wide(channels_first(op, w))
    (batch, filters, *outputs), groups, channels = shape, op.groups, w.shape[1]
    if bug == "channel tail" and channels > 8:
        w[:, channels - channels % 8 :] = 0
    if bug == "3-D filter flipped" and w.ndim == 5:
        w = w[:, :, ::-1]
    if bug == "NaN cleared":
        x[np.isnan(x)] = 0
    padding = [pair[::-1] for pair in op.padding] if bug == "padding sides swapped" else None
    dilation = [1] * len(outputs) if bug == "strided dilation ignored" and max(op.stride) > 1 else None
    total = np.zeros((batch, groups, filters // groups, math.prod(outputs)), x.dtype)
    for tap, cells in windows(op, x, w.shape[2:], outputs, 0, padding, dilation):
        cells = cells.reshape(batch, groups, channels, -1)
        if bug == "group offset" and channels > 1:
            cells = cells[:, :1]
        total += w[(..., *tap)].reshape(groups, -1, channels) @ cells
    y = total.reshape(shape)
    if bias is not None:
        if bug == "bias by group" and groups > 1:
            bias = np.tile(bias[: filters // groups], groups)
        y += wide(bias).reshape(-1, *[1] * len(outputs))
    if bug == "filters past 64":
        y[:, 64:] = 0
    if bug == "last column of a tile" and outputs[-1] > 16 and outputs[-1] % 4 == 1:
        y[..., -1] = 0
    if bug == "batch stride" and op.layout == "channels_last" and groups > 1:
        y[1:] = y[:1]
    return laid_out(op, y).astype(dtype)


def pool(op, x, *, bug=None):
    outputs = channels_first(op, np.broadcast_to(0, op.output_shape(x.shape))).shape[2:]
    dtype, x = x.dtype, channels_first(op, x)
    x = x if dtype.kind in "iu" else wide(x)

    def gathered(array, fill, padding=None):
        return np.stack([cells for _, cells in windows(op, array, op.window, outputs, fill, padding)])

    plane = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    offsets, cells = gathered(plane, -1), gathered(abs(x) if op.kind == "absmax" else x, 0)
    inside = np.broadcast_to(offsets >= 0, cells.shape)
    if op.kind in ("avg", "sum"):
        count = inside.sum(0)
        if op.count_include_pad or (bug == "padding always counted"):
            padded = np.pad(np.ones(x.shape[2:]), op.padding, constant_values=1)
            count = gathered(padded, bug == "ceil_mode cells counted", [(0, 0)] * len(outputs)).sum(0)
        total = cells.astype(dtype).cumsum(0, dtype)[-1] if bug == "sums in the storage type" else cells.sum(0)
        return laid_out(op, total / count if op.kind == "avg" else total).astype(dtype)
    keys = cells if op.kind != "min" else ~cells if dtype.kind in "iu" else -cells
    if bug == "NaN ignored":
        keys = np.where(np.isnan(keys), -np.inf, keys)
    lowest = np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
    keys = np.where(inside, keys, 0 if bug == "padding wins" else lowest)
    best = np.where(keys.max(0) == lowest, inside.argmax(0), keys.argmax(0))[None]
    values = np.take_along_axis(cells, best, 0)[0]
    if bug == "starts at -1e30" and op.kind == "max" and dtype.kind not in "iu":
        values = np.maximum(values, -1e30)
    indices = np.take_along_axis(np.broadcast_to(offsets, cells.shape), best, 0)[0]
    if bug == "indices count channels":
        indices = indices + plane.size * np.arange(x.shape[1]).reshape(-1, *[1] * len(outputs))
    values = laid_out(op, values).astype(dtype)
    return (values, laid_out(op, indices)) if op.return_indices else values


def swiglu(op, a, b, *, bug=None):
    """silu(a) * b."""
    dtype, a, b = a.dtype, wide(a), wide(b)
    shape = np.broadcast_shapes(a.shape, b.shape)
    if bug == "broadcasts by wrapping":
        b = np.resize(b, shape)
    gate = np.exp(a) / (1 + np.exp(a)) if bug == "exp overflows" else expit(a)
    flat = np.ravel(a * gate * b)
    if bug == "vector tail" and flat.size > 8:
        flat[flat.size - flat.size % 8 :] = 0
    if bug == "one block too few" and flat.size > 128 and flat.size % 128 == 1:
        flat[-1] = 0
    if bug == "grid too small":
        flat[16_384:] = 0
    return flat.reshape(shape).astype(dtype)


def gelu(op, a, *, bug=None):
    x = wide(a)
    y = x * (1 + erf(x * math.sqrt(0.5))) / 2 if bug != "NaN becomes zero" else np.where(x == x, gelu(op, x), 0)
    return np.where(x > 6, 6, y).astype(a.dtype) if bug == "table ends at 6" else y.astype(a.dtype)


def topk(op, x, *, bug=None):
    rows = np.moveaxis(x, op.axis, -1)
    keys = rows if x.dtype.kind in "iu" else wide(rows)
    if bug == "keys in float32" and x.dtype == np.int64:
        keys = keys.astype(np.float32)
    if bug == "NaN ranks lowest":
        keys = np.where(np.isnan(keys), -np.inf, keys)
    if bug == "first 1024 only" and op.k <= 1024:
        keys = keys[..., :1024]
    order = np.argsort(keys, -1, kind="stable")
    if bug == "negates to sort" and op.largest and x.dtype.kind in "iu":
        order = np.argsort(-keys, -1)[..., ::-1]
    indices = (order[..., ::-1] if op.largest else order)[..., : op.k]
    if bug == "unsorted past 32":
        indices = np.concatenate([indices[..., :32], np.sort(indices[..., 32:])], -1)
    values = np.take_along_axis(rows, indices, -1)
    if bug == "ties share an index":
        repeats = np.concatenate([np.zeros_like(values[..., :1], bool), values[..., 1:] == values[..., :-1]], -1)
        indices = np.where(repeats, np.roll(indices, 1, -1), indices)
    return np.moveaxis(values, -1, op.axis), np.moveaxis(indices, -1, op.axis)
