"""Quantised Matmuls in Triton, written as inference libraries write them. w is N x K, and every tensor is dense."""

import torch
import triton
import triton.language as tl

_TILE, _STEP, _BLOCK = 64, 32, 128
_SIZES = ["m", "n", "k"]  # Triton would compile a kernel again for each class of these.


def weight_only_matmul(x, w, scale, zero_point, group):
    """The weights are dequantised into x's 16-bit type. `scale` and `zero_point` are N x groups."""
    (m, k), n = x.shape, len(w)
    y, zero_point = x.new_empty(m, n), torch.zeros_like(scale) if zero_point is None else zero_point.to(scale.dtype)
    _weight_only[triton.cdiv(m, _TILE), triton.cdiv(n, _TILE)](x, w, scale, zero_point, y, m, n, k, group, _TILE, _STEP)
    return y


@triton.jit(do_not_specialize=[*_SIZES, "group"])
def _weight_only(x, w, scale, zero_point, y, m, n, k, group, tile: tl.constexpr, step: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k, step):
        terms = start + tl.arange(0, step)
        left = tl.load(x + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), 0.0)
        data = tl.load(w + columns * k + terms[:, None], (columns < n) & (terms[:, None] < k), 0.0)
        entries = columns * tl.cdiv(k, group) + start // group
        shifted = data.to(left.dtype) - tl.load(zero_point + entries, columns < n, 0.0).to(left.dtype)
        total = tl.dot(left, shifted * tl.load(scale + entries, columns < n, 0.0).to(left.dtype), total)
    tl.store(y + rows * n + columns, total, (rows < m) & (columns < n))


def block_scaled_matmul(x, w, x_scale, w_scale, scale_rows):
    """Float8 with a scale for every 128 terms, as in DeepSeek-V3. `scale_rows` rows of w share their scales."""
    (m, k), n = x.shape, len(w)
    y, grid = x_scale.new_empty(m, n), (triton.cdiv(m, _TILE), triton.cdiv(n, _TILE))
    _block_scaled[grid](x, w, x_scale, w_scale, y, m, n, k, scale_rows, _TILE, _BLOCK)
    return y


@triton.jit(do_not_specialize=[*_SIZES, "scale_rows"])
def _block_scaled(x, w, x_scale, w_scale, y, m, n, k, scale_rows, tile: tl.constexpr, block: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total, blocks = tl.zeros((tile, tile), tl.float32), tl.cdiv(k, block)
    for number in range(blocks):
        terms = number * block + tl.arange(0, block)
        left = tl.load(x + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), 0.0)
        right = tl.load(w + columns * k + terms[:, None], (columns < n) & (terms[:, None] < k), 0.0)
        of_x = tl.load(x_scale + rows * blocks + number, rows < m, 0.0)
        of_w = tl.load(w_scale + columns // scale_rows * blocks + number, columns < n, 0.0)
        total += tl.dot(left, right) * of_x * of_w
    tl.store(y + rows * n + columns, total, (rows < m) & (columns < n))
