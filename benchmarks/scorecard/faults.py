"""Planted mistakes of every `wrong` kind. Each source yields (kind, name, output)."""

import numpy as np

import kernelproof as kp

from .arithmetic import keep_bits
from .cases import FLOAT64
from .plain import FUNCTIONS, compute_dtype, elementwise, evaluate, topk

_CONFUSED = {"gelu": "gelu_tanh", "gelu_tanh": "gelu", "silu": "gelu", "tanh": "erf", "floor": "ceil", "sin": "cos"}
_CONFUSED |= {"expm1": "exp", "log1p": "log", "rsqrt": "sqrt", "sigmoid": "tanh", "mish": "silu", "min": "max"}
_CONFUSED |= {"softplus": "relu", "trunc": "floor", "round": "trunc", "exp2": "exp", "hardsigmoid": "sigmoid"}
_OVERFLOWING = {
    "softplus": lambda x: np.log1p(np.exp(x)),
    "tanh": lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1),
    "sigmoid": lambda x: np.exp(x) / (1 + np.exp(x)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + _OVERFLOWING["tanh"](0.7978845608028654 * (x + 0.044715 * x * x * x))),
}


def mistakes(plain, rng):
    op = plain.case.op
    if isinstance(op, kp.TopK):
        yield from _in_topk(plain)
    else:
        for kind, name, values in _in_elementwise(plain) if plain.sliding is None else _in_windows(plain.sliding):
            yield kind, name, values if plain.indices is None else (values, None)
        if plain.indices is not None:
            yield from _in_pool_indices(plain)
    for kind, name, values in in_storage(plain.values, rng):
        yield kind, name, plain.output(values)
    yield "shape", "last position missing", plain.output(plain.values[..., :-1])
    yield "dtype", "integers", plain.output(np.nan_to_num(plain.values.astype(FLOAT64)).astype(np.int32))


def in_storage(values, rng):
    """Faults that can be laid over any kernel's output."""
    wide, size = values.astype(FLOAT64), values.size
    typical = np.median(np.abs(wide[np.isfinite(wide)])) if np.isfinite(wide).any() else 1

    def with_(where, new, flat=False):
        changed = wide.copy()
        (changed.reshape(-1) if flat else changed)[where] = new
        return changed.astype(values.dtype)

    factor = rng.choice([2, 0.5, -1, 1.05, 0.99, 1.001])
    yield "scale", "common factor", (wide * factor).astype(values.dtype)
    if sum(length > 1 for length in values.shape) > 1 and values.shape[0] > 1:
        axis = 1 if values.ndim > 2 and np.prod(values.shape[2:]) > 1 else 0
        yield "layout", "permuted", np.moveaxis(values, axis, -1).reshape(values.shape)
    if size > 16:
        yield "layout", "shifted", np.roll(values, rng.choice([1, -1, 5]))
    if size > 32 and size % 32:
        tail = slice(size // 32 * 32, None)
        yield "unwritten", "zero tail", with_(tail, 0, flat=True)
        yield "unwritten", "NaN tail", with_(tail, np.nan, flat=True)
        yield "unwritten", "stale tail", with_(tail, 3 * typical * rng.standard_normal(size % 32), flat=True)
    if values.shape[-1] > 4 and values.ndim > 1:
        yield "unwritten", "last column", with_((..., -1), 0)
    axis = int(np.argmax(values.shape))
    if values.shape[axis] >= 4 and size >= 32:
        for name, part in (("odd positions", slice(1, None, 2)), ("a band", slice(1, values.shape[axis] // 2))):
            where = (slice(None),) * axis + (part,)
            yield "region", name, with_(where, wide[where] + 0.3 * typical * rng.standard_normal(wide[where].shape))
    if size >= 100:
        few = rng.choice(size - 1, 3, replace=False)
        yield "isolated", "three elements", with_(few, wide.flat[few] * 1.2 + 0.2 * typical, flat=True)
        flipped = values.copy()
        bit = {2: 6, 4: 19, 8: 45}[values.itemsize]
        flipped.reshape(-1).view(f"u{values.itemsize}")[few[0]] ^= 1 << bit
        yield "isolated", "flipped bit", flipped
        yield "nan", "NaN made", with_(few, np.nan, flat=True)
    if np.isnan(wide).any():
        yield "nan", "NaN dropped", with_(np.isnan(wide), 0)


def _in_windows(sliding):
    op, terms = sliding.op, sliding.terms
    channels, taps = terms.shape[-2:]
    before = [sides[0] for sides in op.padding]

    def reading(**changes):
        return sliding.result(sliding.make_terms(**changes))

    def without(*where):
        kept = terms.copy()
        kept[(..., *where)] = sliding.fill
        return sliding.result(kept)

    if any(map(any, op.padding)):
        yield "padding", "zeros" if sliding.fill else "edge", reading(fill=0) if sliding.fill else reading(mode="edge")
        yield "padding", "wrapped", reading(mode="wrap")
    if any(before):
        yield "padding", "shifted", reading(before=[max(cells - 1, 0) for cells in before])
    for name in ("stride", "dilation"):
        if max(getattr(op, name)) > 1:
            yield "parameter", f"{name} ignored", reading(**{name: [1] * sliding.rank})
    if taps > 1:
        yield "dropped_terms", "last tap", without(slice(None), -1)
    if channels > 1:
        yield "dropped_terms", "last channel", without(-1, slice(None))
        yield "dropped_terms", "last term", without(-1, -1)
    if channels > 8 and channels % 8:
        yield "dropped_terms", "channel tail", without(slice(channels // 8 * 8, None), slice(None))
    if sliding.is_conv:
        yield "filter_flipped", "flipped", reading(w=np.flip(sliding.w, range(2, sliding.w.ndim)))
        if op.groups > 1:
            yield "parameter", "groups ignored", reading(group_of=np.zeros_like)
        if sliding.bias is not None:
            yield "bias", "left out", sliding.result(terms, bias_times=0)
            yield "bias", "added twice", sliding.result(terms, bias_times=2)
        if op.epilogue:
            yield "other_function", "epilogue left out", sliding.result(terms, epilogue="y")
    elif op.kind == "avg":
        yield "divisor", "whole window", sliding.result(terms, divisor=taps)
        yield "divisor", "count_include_pad", sliding.result(terms, divisor=sliding.divisor(not op.count_include_pad))


def _in_pool_indices(plain):
    x = plain.sliding.x
    yield "indices", "offsets into x", (plain.values, plain.sliding.indices(np.arange(x.size).reshape(x.shape)))
    yield "indices", "counted from 1", (plain.values, plain.indices + 1)


def _in_elementwise(plain):
    case = plain.case
    for name, other in _CONFUSED.items():
        yield (
            "other_function",
            f"{other} for {name}",
            elementwise(case, None, FUNCTIONS | {name: FUNCTIONS[other]}).astype(case.dtype),
        )
    yield "overflow", "naive formula", elementwise(case, None, FUNCTIONS | _OVERFLOWING).astype(case.dtype)
    inputs = [tensor.astype(compute_dtype(case)) for tensor in case.inputs]
    for right, mistaken, kind in ((" + ", " - ", "other_function"), ("a, 0.2", "a, 0.01", "parameter")):
        yield kind, f"'{mistaken}'", evaluate(case.op.expression.replace(right, mistaken, 1), inputs).astype(case.dtype)


def _in_topk(plain):
    case, values, indices = plain.case, plain.values, plain.indices
    op, x = case.op, case.inputs[0]
    yield "parameter", "largest inverted", topk(case, largest=not op.largest)
    yield "selection", "compared in 4 bits", topk(case, keys=keep_bits(x.astype(FLOAT64), 4, np.trunc))
    hidden = x.astype(FLOAT64)
    np.moveaxis(hidden, op.axis, 0)[3 * x.shape[op.axis] // 4 :] = -np.inf if op.largest else np.inf
    yield "selection", "tail unread", topk(case, keys=hidden)
    if np.isnan(x).any():
        yield "nan", "NaN ranked lowest", topk(case, keys=np.nan_to_num(x.astype(FLOAT64), nan=-1e300))
    if op.sorted and op.k > 1:
        yield "order", "reversed", (np.flip(values, op.axis), np.flip(indices, op.axis))
        order = np.argsort(indices, op.axis)
        yield "order", "by index", tuple(np.take_along_axis(output, order, op.axis) for output in (values, indices))
    yield "indices", "counted from 1", (values, indices + 1)
    if op.k > 1:
        yield "indices", "repeated", (values, indices.take([0, *range(op.k - 1)], op.axis))
    yield "dtype", "no indices", values
