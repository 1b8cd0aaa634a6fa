"""A quantised kernel's usual faults, each planted in an output that is otherwise rounded once."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from .cases import FLOAT64
from .quantized_cases import E4M3, E5M2, INT4, INT8, INT32, ROW, UINT4, UINT8

_MISTAKEN = {INT8: UINT8, UINT8: INT8, INT4: UINT4, UINT4: INT4, E5M2: E4M3, E4M3: E5M2}
_CLEARANCE = 4  # A fault counts if it is this many times the largest error that a correct kernel shows.


def planted_faults(case, honest):
    """Yields the kind, name and output of each fault that stands out from rounding. This never consults Verify."""
    total = case.product(case.x.values, case.w.values)
    right = case.output(total).astype(FLOAT64)
    noise = max(np.abs(output.astype(FLOAT64) - right).max() for output in honest)
    if case.x.data.dtype.name.startswith("float") and case.x.scale is not None:  # Tensor cores keep 14 bits of these.
        noise = max(noise, 2.0**-12 * np.abs(right).max())
    floor = _CLEARANCE * noise + 2 * _ulp(right, case.out_dtype)
    for kind, name, output in _faults(case, total, np.random.default_rng([case.seed, 6])):
        wide = output.astype(FLOAT64)
        if (np.abs(wide - right) > floor).any() and np.isfinite(wide).all():
            yield kind, name, output


def _ulp(values, dtype):
    if dtype.kind in "iu":
        return 0.5 * (dtype != INT32)
    known = ml_dtypes.finfo(dtype)
    return float(known.eps) * np.maximum(np.abs(values), float(known.smallest_normal))


def _faults(case, total, rng):
    x, w = case.x.values, case.w.values
    for name, values in _misread(case.x, True):
        yield "quantization", name, case.output(case.product(values, w))
    for name, values in _misread(case.w, case.is_conv or case.op.transpose_w):
        yield "quantization", name, case.output(case.product(x, values))
    yield from (("quantization", name, case.output(other)) for name, other in _other_sums(case, total))
    if case.out_dtype in (INT8, UINT8):
        wrapped = np.rint(case.result(total)).astype(INT32).astype(case.out_dtype)
        yield "quantization", "The output wraps, and does not saturate", wrapped
    if case.bias is not None:
        yield "bias", "The bias left out", case.output(total - case.bias.astype(FLOAT64))
        if case.x.scaled_by_row and case.w.scaled_by_row:
            scaled = case.bias.astype(FLOAT64) * (np.multiply(*case.scales_of_sums()) - 1)
            yield "bias", "The bias added before the scales", case.output(total + scaled)
    block = int(rng.choice((16, 32, 64, 128)))
    if not case.is_conv and (kept := (case.k - 1) // block * block):
        yield "dropped_terms", "The tail of K dropped", case.output(x[:, :kept] @ w[:, :kept].T)
    if not case.is_conv and min(total.shape) > 1:
        yield "layout", "The output transposed", case.output(total).T.reshape(total.shape)


def _misread(operand, terms_last):
    """Yields the values that a kernel sees. `terms_last` says whether the operand is stored as it is held here."""
    data, scale, zero_point = operand.data, operand.scale, operand.zero_point

    def with_(**changes):
        return replace(operand, **changes).values

    def indexed(change):
        return with_(scale=change(scale), zero_point=None if zero_point is None else change(zero_point))

    if data.dtype in _MISTAKEN:
        yield "The data read as a neighbouring type", with_(data=data.view(_MISTAKEN[data.dtype]))
    if data.dtype.name.startswith(("float4", "int4", "uint4")) and data.shape[1] % 2 == 0:
        yield "Nibbles swapped", with_(data=data.reshape(len(data), -1, 2)[..., ::-1].reshape(data.shape))
    if zero_point is not None:
        yield "A zero point ignored", with_(zero_point=None)
        yield "A zero point added", with_(zero_point=-zero_point.astype(FLOAT64))
        yield "A zero point off by one", with_(zero_point=zero_point.astype(FLOAT64) + 1)
        yield "A zero point subtracted after the scale", data.astype(FLOAT64) * operand.scales - operand.zero_points
    if scale is None:
        return
    wide = scale.astype(FLOAT64)
    yield "A scale left out", with_(outer_scale=1) if operand.outer_scale != 1 else with_(scale=None)
    yield "A scale inverted", with_(scale=1 / wide)
    yield "The first scale used everywhere", with_(scale=np.full_like(wide, wide.flat[0]))
    if operand.scaled_by_row:
        if data.ndim == 2 and operand.block == ROW:
            yield "A scale on the other axis", operand.values / operand.scales * np.resize(wide, data.shape[1])
        return
    step = operand.block[1]
    if data.shape[1] % step:
        last = np.arange(wide.shape[1]) == wide.shape[1] - 1
        yield "The last, partial block unscaled", with_(scale=np.where(last, 1, wide))
        yield (
            "The last, partial block given the scale before",
            indexed(lambda each: np.where(last, each[:, -2:-1], each)),
        )
        rows, columns = np.indices(wide.shape)
        if terms_last:
            yield (
                "The blocks in a row counted downward",
                indexed(lambda each: each.flat[rows * (len(each.T) - 1) + columns]),
            )
    yield "The scales' pointer never advanced", with_(scale=np.broadcast_to(wide[:, :1], wide.shape))
    yield "The scales read column-major", indexed(lambda each: each.reshape(each.shape[::-1]).T)
    yield "Blocks of twice the size", indexed(lambda each: each[:, np.arange(len(each.T)) // 2])


def _other_sums(case, total):
    x, w = case.x, case.w
    if not (x.scaled_by_row and w.scaled_by_row):
        return
    x_scale, w_scale = case.scales_of_sums()
    if w_scale.size > 1 and not case.is_conv:
        yield "A scale on the other axis", total / w_scale * np.resize(w_scale, (len(total), 1))
    if x.zero_point is not None and case.is_conv and x.zero_point.size == 1:
        padding = -float(x.zero_points.flat[0] * x.scales.flat[0])
        yield "Padding with 0, not the zero point", case.product(x.values, w.values, padding)
    if x.zero_point is not None and w.zero_point is not None:
        both = case.product(x.zero_points * x.scales, w.zero_points * w.scales)
        yield "The zero points' product left out", total - both
    if x.data.dtype == UINT8 and w.data.dtype == INT8 and not case.is_conv and case.k % 2 == 0:
        left, right = (each.data.astype(INT32).reshape(len(each.data), -1, 2) for each in (x, w))
        pairs = (np.einsum("kp,nkp->nk", row, right) for row in left)
        lost = np.array([(np.clip(each, -(2**15), 2**15 - 1) - each).sum(axis=1) for each in pairs])
        yield "Pairs summed in saturating int16", total + lost * x_scale * w_scale
