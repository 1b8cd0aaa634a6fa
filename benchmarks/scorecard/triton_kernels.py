"""Correct outputs from small Triton kernels."""

import math

import numpy as np
import torch
import triton
import triton.language as tl

import kernelproof as kp

from .cases import FLOAT64
from .pytorch import to_torch

_FUNCTIONS = ("exp", "log", "sqrt", "sin", "erf", "sigmoid", "silu", "gelu", "a / b", "a * b + c", "silu(a) * b")


@triton.jit(do_not_specialize=["count", "length"])
def _dot(left, right, out, count, length):
    """out[m, :16] = left[m, :] . right[:16, :], on tensor cores for 16-bit data."""
    rows, columns, steps = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, 16), tl.arange(0, 32)
    total = tl.zeros((32, 16), tl.float32)
    for start in range(0, length, 32):
        inside = start + steps < length
        a = tl.load(
            left + rows[:, None] * length + start + steps[None, :], (rows[:, None] < count) & inside[None, :], 0
        )
        b = tl.load(right + columns[None, :] * length + start + steps[:, None], inside[:, None], 0)
        total = tl.dot(a, b, total, input_precision="ieee")
    tl.store(out + rows[:, None] * 16 + columns[None, :], total, rows[:, None] < count)


@triton.jit(do_not_specialize=["length"])
def _row_sum(rows, out, length):
    steps = tl.arange(0, 256)
    total = tl.zeros((256,), tl.float32)
    for start in range(0, length, 256):
        total += tl.load(rows + tl.program_id(0) * length + start + steps, start + steps < length, 0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit(do_not_specialize=["size"])
def _elementwise(first, second, third, out, size, function: tl.constexpr):
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    a = tl.load(first + offsets, offsets < size)
    b = tl.load(second + offsets, offsets < size)
    c = tl.load(third + offsets, offsets < size)
    if function == "exp":
        y = tl.exp(a)
    elif function == "log":
        y = tl.log(a)
    elif function == "sqrt":
        y = tl.sqrt(a)
    elif function == "sin":
        y = tl.sin(a)
    elif function == "erf":
        y = tl.erf(a)
    elif function == "sigmoid":
        y = tl.sigmoid(a)
    elif function == "silu":
        y = a * tl.sigmoid(a)
    elif function == "gelu":
        y = 0.5 * a * (1 + tl.erf(a * 0.7071067811865476))
    elif function == "a / b":
        y = a / b
    elif function == "a * b + c":
        y = a * b + c
    else:
        y = a / (1 + tl.exp(-a)) * b
    tl.store(out + offsets, y, offsets < size)


_SIZES_AND_STRIDES = ["m", "n", "k", "x_batch", "x_row", "x_term", "w_batch", "w_term", "w_column"]


@triton.jit(do_not_specialize=_SIZES_AND_STRIDES)
def _matmul(x, w, bias, out, m, n, k, x_batch, x_row, x_term, w_batch, w_term, w_column, precision: tl.constexpr):
    """Computes a tile of 64 x 64 outputs, with one accumulator for all of K."""
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    columns = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    matrix, total = tl.program_id(2), tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        terms = start + tl.arange(0, 32)
        a = tl.load(x + matrix * x_batch + rows * x_row + terms[None, :] * x_term, (rows < m) & (terms[None, :] < k), 0)
        inside = (columns < n) & (terms[:, None] < k)
        b = tl.load(w + matrix * w_batch + terms[:, None] * w_term + columns * w_column, inside, 0)
        total = tl.dot(a, b, total, input_precision=precision)
    total += tl.load(bias + columns, columns < n, 0)
    tl.store(out + (matrix * m + rows) * n + columns, total, (rows < m) & (columns < n))


def matmul(x, w, bias, precision):
    (*batch, m, k), n = x.shape, w.shape[-1]
    out, count = x.new_empty((*batch, m, n)), math.prod(batch)
    strides = (*x.expand(count, m, k).stride(), *w.expand(count, k, n).stride())
    grid = (triton.cdiv(m, 64), triton.cdiv(n, 64), count)
    _matmul[grid](x, w, x.new_zeros(n) if bias is None else bias, out, m, n, k, *strides, precision)
    return out


def on_gpu(plain):
    case, sliding = plain.case, plain.sliding
    if case.dtype == FLOAT64:
        return
    if isinstance(case.op, kp.Elementwise) and case.op.expression in _FUNCTIONS:
        inputs = [
            to_torch(tensor, case.dtype, "cuda").float().contiguous() for tensor in np.broadcast_arrays(*case.inputs)
        ]
        out = torch.empty_like(inputs[0])
        _elementwise[(triton.cdiv(out.numel(), 256),)](*(inputs * 3)[:3], out, out.numel(), case.op.expression)
        yield "triton", out.cpu().numpy().astype(case.dtype)
    elif plain.sums:
        total = _conv(sliding) if sliding.is_conv else _pool(sliding)
        yield "triton", sliding.finish(total).astype(case.dtype)


def _conv(sliding):
    dtype, (filters, depth) = sliding.case.dtype, sliding.w.shape[:2]
    windows, per_group, totals = np.moveaxis(sliding.windows(), 1, -1), filters // sliding.op.groups, []
    for group in range(sliding.op.groups):
        left = windows[..., group * depth : (group + 1) * depth].reshape(-1, sliding.w[0].size)
        right = np.moveaxis(sliding.w[group * per_group : (group + 1) * per_group], 1, -1).reshape(per_group, -1)
        right = np.pad(right, [(0, 16 - per_group), (0, 0)])
        out = torch.empty((len(left), 16), device="cuda")
        operands = (to_torch(part, dtype, "cuda").contiguous() for part in (left, right))
        _dot[(triton.cdiv(len(left), 32),)](*operands, out, *left.shape)
        totals.append(out.cpu().numpy()[:, :per_group])
    return np.moveaxis(np.concatenate(totals, axis=1).reshape(*windows.shape[:-2], filters), -1, 1)


def _pool(sliding):
    rows = to_torch(sliding.rows(), sliding.case.dtype, "cuda").float().contiguous()
    out = torch.empty(sliding.shape, device="cuda")
    _row_sum[(math.prod(sliding.shape),)](rows, out, rows.shape[-1])
    return out.cpu().numpy()
