"""Correct quantised kernels. Each source yields a name, an output, and the cheaper arithmetic that it may use."""

import numpy as np

import kernelproof as kp
from kernelproof._tensors import as_array

from .cases import BFLOAT16, FLOAT32, FLOAT64
from .quantized_cases import E4M3, INT8, INT32


def written(case):
    """The usual algebra, in NumPy."""
    x, w = case.x, case.w
    if case.out_dtype == INT32:
        yield "NumPy, in integers", case.output(case.product(x.data.astype(INT32), w.data.astype(INT32))), ()
        return
    yield "NumPy, dequantised first", case.output(case.product(_dequantized(x, FLOAT32), _dequantized(w, FLOAT32))), ()
    if x.scaled_by_row and w.scaled_by_row:
        yield from ((f"NumPy, {name}", case.output(total), ()) for name, total in _scaled_after_the_sum(case))
    else:
        yield "NumPy, scaled block by block", case.output(_by_blocks(case)), ()
    if x.scale is None:
        for name, weights in _weights_in_16_bits(w, x.data.dtype):
            total = case.product(x.data.astype(FLOAT32), weights.astype(FLOAT32))
            yield f"NumPy, 16-bit weights {name}", case.output(total), ()


def _dequantized(operand, dtype):
    return (operand.data.astype(dtype) - operand.zero_points.astype(dtype)) * operand.scales.astype(dtype)


def _scaled_after_the_sum(case):
    x_scale, w_scale = (scale.astype(FLOAT32) for scale in case.scales_of_sums())
    x, w = (each.data.astype(FLOAT32) for each in (case.x, case.w))
    x_zero, w_zero = (np.broadcast_to(each.zero_points, each.data.shape).astype(FLOAT32) for each in (case.x, case.w))
    total = case.product(x - x_zero, w - w_zero)
    yield "scaled after the sum", total * (x_scale * w_scale)
    if case.out_dtype == BFLOAT16:
        yield "scaled in steps of 16 bits", ((total * x_scale).astype(BFLOAT16) * w_scale).astype(BFLOAT16)
    if x_zero.any() or w_zero.any():
        expanded = case.product(x, w) - case.product(x_zero, w) - case.product(x, w_zero) + case.product(x_zero, w_zero)
        yield "zero points by the expanded sum", expanded * x_scale * w_scale


def _by_blocks(case):
    total, step = FLOAT32.type(0), case.w.block[1]
    for start in range(0, case.k, step):
        x, w = (each.data[:, start : start + step].astype(FLOAT32) for each in (case.x, case.w))
        x_scale, w_scale, w_zero = (
            each[:, min(start, each.shape[1] - 1)].astype(FLOAT32)
            for each in (case.x.scales, case.w.scales, case.w.zero_points)
        )
        total = total + (x @ w.T - x.sum(axis=1, keepdims=True) * w_zero) * x_scale[:, None] * w_scale
    return total


def _weights_in_16_bits(w, half):
    yield "rounded once", w.values.astype(half)
    yield "computed in that type", _dequantized(w, half)
    if w.zero_point is not None:
        offset = (w.zero_points * w.scales).astype(half).astype(FLOAT64)
        yield "by one multiply-add", (w.data.astype(FLOAT64) * w.scales - offset).astype(half)


def pytorch(case, device="cuda"):
    import torch

    if case.is_conv or case.w.data.dtype not in (INT8, E4M3) or case.k % 16 or len(case.w.data) % 16:
        return
    x, w = (_tensor(each.data, device) for each in (case.x, case.w))
    if case.x.data.dtype == case.w.data.dtype == INT8 and len(x) > 16:
        total = as_array("output", torch._int_mm(x, w.T))
        if case.out_dtype != INT32:
            x_scale, w_scale = case.scales_of_sums()
            total = total.astype(FLOAT32) * x_scale.astype(FLOAT32) * w_scale.astype(FLOAT32)
        yield "`torch._int_mm`", case.output(total), ()
    if case.scheme == "float8" and device == "cuda":
        yield from _scaled_mm(case, x, w)
    if case.scheme == "weights by channel" and case.w.data.dtype == INT8:
        total = torch._weight_int8pack_mm(x, w, _tensor(case.w.scale[:, 0], device).to(x.dtype))
        yield "`torch._weight_int8pack_mm`", case.output(as_array("output", total)), ()


def _scaled_mm(case, x, w):
    import torch

    by_row = case.w.scale.size > 1
    if by_row and case.x.data.dtype != E4M3:
        return
    scales = [_tensor(scale, "cuda") for scale in (case.x.scale, np.ascontiguousarray(case.w.scale.T))]
    dtype = getattr(torch, (FLOAT32 if case.out_dtype == E4M3 else case.out_dtype).name)
    for fast, name in ((False, "`torch._scaled_mm`"), (True, "`torch._scaled_mm`, with `use_fast_accum`")):
        total = torch._scaled_mm(x, w.T, *scales, out_dtype=dtype, use_fast_accum=fast)
        yield name, case.output(as_array("output", total)), ("fp8_accumulate",) * fast


def triton(case):
    from .quantized_triton import block_scaled_matmul, weight_only_matmul

    if case.is_conv or case.scheme not in ("weights by group", "weights by channel", "float8 blocks"):
        return
    x, w = case.x, case.w
    if case.scheme == "float8 blocks":
        tensors = [_tensor(each, "cuda") for each in (x.data, w.data, x.scale, w.scale)]
        yield "Triton, float8 blocks", case.output(as_array("output", block_scaled_matmul(*tensors, w.block[0]))), ()
        return
    data, zero_point = (
        None if each is None else each.astype(INT8) if each.dtype.name.endswith("int4") else each
        for each in (w.data, w.zero_point)
    )
    tensors = [None if each is None else _tensor(each, "cuda") for each in (x.data, data, w.scale, zero_point)]
    total = weight_only_matmul(*tensors, min(w.block[1], case.k))
    yield "Triton, weight-only", case.output(as_array("output", total)), ()


def own_kernels(case):
    yield "kernelproof", kp.run(case.op, *case.inputs, out_dtype=case.out_dtype), ()


def _tensor(array, device):
    import torch

    bits = torch.from_numpy(np.ascontiguousarray(array).view(f"i{array.itemsize}"))
    return bits.to(device).view(getattr(torch, array.dtype.name))


SOURCES = {
    "written": written,
    "torch": lambda case: pytorch(case, "cpu"),
    "cuda": pytorch,
    "triton": triton,
    "kernelproof": own_kernels,
}
