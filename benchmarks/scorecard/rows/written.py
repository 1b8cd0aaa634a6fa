"""Each op as a kernel would compute it, in NumPy. `how` names a correct algorithm, or a mistake to plant in it.

They work in float32, or in float64 for the exact answer, and leave the last rounding to the caller.
"""

import dataclasses

import numpy as np

import kernelproof as kp

BLOCK = 32


def compute(op, inputs, how="", real=np.float32):
    """Returns a tuple of outputs."""
    storage = inputs[0].dtype if real == np.float32 else real
    inputs = [x if x is None or x.dtype == bool else x.astype(real) for x in inputs]
    with np.errstate(all="ignore"):
        outputs = _KERNELS[type(op)](op, how, lambda values: values.astype(storage).astype(real), *inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def _padded(length):
    return 1 << (length - 1).bit_length()


def _without_tail(length):
    return (length - 1) // BLOCK * BLOCK or length - 1


def _in_blocks(length, block=BLOCK):
    return [slice(start, start + block) for start in range(0, length, block)]


def _sum(terms, how):
    if how == "one accumulator":
        return np.add.accumulate(terms, -1)[..., -1:]
    return np.ascontiguousarray(terms).sum(-1, keepdims=True)


def _reduce(op, how, stored, x):
    x = np.moveaxis(x, op.axis, -1)
    length = x.shape[-1]
    x = x[..., : _without_tail(length)] if how == "tail left out" else x
    if op.kind.startswith("arg"):
        other = {"argmax": np.argmin, "argmin": np.argmax}[op.kind]
        if how == "last of equals":
            return length - 1 - getattr(np, op.kind)(x[..., ::-1], -1)
        return other(x, -1) if how == "other extreme" else getattr(np, op.kind)(x, -1) + (how == "counts from 1")
    if op.kind in ("max", "min"):
        return getattr(np, op.kind)(x, -1, **({"initial": 0} if how == "starts at 0" else {}))
    total = _sum(x, how)[..., 0]
    if how == "16-bit accumulator":
        total = np.zeros_like(total)
        for column in np.moveaxis(x, -1, 0):
            total = stored(total + column)
    return total / (_padded(length) if how == "padded length" else length) if op.kind == "mean" else total


def _softmax(op, how, stored, x):
    axis = 1 - op.axis if how == "another axis" else op.axis
    x = np.ascontiguousarray(np.moveaxis(x, axis, -1))
    length, top = x.shape[-1], x.max(-1, keepdims=True)
    top = {"no maximum": np.zeros_like(top), "padding counted": np.maximum(top, 0)}.get(how, top)
    total = _sum(np.exp(x - top)[..., : _without_tail(length) if how == "tail left out" else None], how)
    if how == "padding counted":
        total += (_padded(length) - length) * np.exp(-top)
    if how in ("online", "online, from -inf"):
        top, total = np.full_like(top, np.finfo(x.dtype).min if how == "online" else -np.inf), 0
        for block in _in_blocks(length):
            higher = np.maximum(top, x[..., block].max(-1, keepdims=True))
            total = total * np.exp(top - higher) + np.exp(x[..., block] - higher).sum(-1, keepdims=True)
            top = higher
    if how == "from the LSE":
        logarithms = x - (top + np.log(total))
        return np.moveaxis(logarithms if op.log else np.exp(logarithms), -1, axis)
    return np.moveaxis(x - top - np.log(total) if op.log else np.exp(x - top) / total, -1, axis)


def _welford(x):
    """Each of 32 lanes keeps a running mean, and the lanes are then merged."""
    lanes = np.zeros((3, *x.shape[:-1], min(BLOCK, x.shape[-1])), x.dtype)
    for block in _in_blocks(x.shape[-1]):
        values = x[..., block]
        count, mean, squares = lanes[..., : values.shape[-1]]
        count += 1
        step = values - mean
        mean += step / count
        squares += step * (values - mean)
    count, mean, squares = lanes
    whole = (count * mean).sum(-1, keepdims=True) / x.shape[-1]
    return whole, (squares + count * (mean - whole) ** 2).sum(-1, keepdims=True) / x.shape[-1]


def _norm(op, how, stored, x, weight=None, bias=None):
    length, centered = x.shape[-1], isinstance(op, kp.LayerNorm)
    mean = _sum(x, how) / length if centered else 0
    squares = _sum(np.square(x - mean), how)
    if how == "squares in float16":
        squares = np.where(np.isinf(squares.astype(np.float16)), np.inf, squares)
    variance = squares / (length - (how == "n - 1"))
    if how == "Welford":
        mean, variance = _welford(x)
    if how == "one pass":
        variance = np.maximum(np.square(x).mean(-1, keepdims=True) - mean * mean, 0)
    eps = {"no eps": 0, "eps outside": 0, "another eps": 30 * op.eps}.get(how, op.eps)
    factor = 1 / (np.sqrt(variance + eps) + (op.eps if how == "eps outside" else 0))
    y = x * factor - mean * factor if how == "scale and shift" else (x - mean) * factor
    if weight is not None:
        y = (stored(y) if how == "rounds before the weight" else y) * (weight + (how == "1 + weight"))
    return y if bias is None or how == "no bias" else y + bias


def visible_keys(op, queries, keys, how=""):
    if how == "other alignment" and op.causal:
        op = dataclasses.replace(op, causal="top_left" if op.causal == "bottom_right" else "bottom_right")
    behind = np.arange(queries)[:, None] + (keys - queries) * (op.causal == "bottom_right") - np.arange(keys)
    visible = behind >= (how == "no diagonal") if op.causal else np.ones((queries, keys), bool)
    return visible & (behind < op.window + (how == "window too wide")) if op.window else visible


def _attention(op, how, stored, q, k, v, mask=None):
    """Flash attention: an online softmax over blocks of keys, whose probabilities are rounded to the data's type."""
    heads = np.arange(q.shape[1])
    heads = heads % k.shape[1] if how == "h % heads" else heads // (q.shape[1] // k.shape[1])
    k, v, scale = k[:, heads], v[:, heads], 1 if how == "no scale" else op.scale
    scores = stored(q * scale) @ k.mT if how == "q scaled first" else q @ k.mT * scale
    scores = op.softcap * np.tanh(scores / op.softcap) if op.softcap else scores
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    scores = np.where(visible_keys(op, q.shape[2], k.shape[2], how), scores, -np.inf)
    top, total, out = np.full_like(q[..., :1], np.finfo(q.dtype).min), 0, 0
    for block in _in_blocks(k.shape[2]):
        higher = np.maximum(top, scores[..., block].max(-1, keepdims=True))
        powers, rescale = np.exp(scores[..., block] - higher), np.exp(top - higher)
        total = total * (1 if how == "sum not rescaled" else rescale) + powers.sum(-1, keepdims=True)
        out, top = out * rescale + stored(powers) @ v[:, :, block], higher
    out, lse = out / np.where(total, total, 1), (top + np.log(total))[..., 0]
    return (out, lse / np.float32(np.log(2)) if how == "LSE in base 2" else lse) if op.return_lse else out


_KERNELS = {kp.Reduce: _reduce, kp.Softmax: _softmax, kp.LayerNorm: _norm, kp.RMSNorm: _norm, kp.Attention: _attention}

# These are the correct algorithms, beside the plain one.
CORRECT = {
    kp.Reduce: ("one accumulator", "last of equals"),
    kp.Softmax: ("one accumulator", "online", "from the LSE"),
    kp.LayerNorm: ("one accumulator", "Welford", "scale and shift", "rounds before the weight"),
    kp.RMSNorm: ("one accumulator", "rounds before the weight"),
    kp.Attention: ("q scaled first",),
}
_OF_NORMS = {
    "no eps": "parameter",
    "another eps": "parameter",
    "eps outside": "parameter",
    "n - 1": "divisor",
    "squares in float16": "overflow",
    "1 + weight": "other_function",
}
# These are the mistakes, each with the kind of finding that names it.
MISTAKES = {
    kp.Reduce: {
        "16-bit accumulator": "half_accumulate",
        "padded length": "divisor",
        "tail left out": "dropped_terms",
        "starts at 0": "other_function",
        "other extreme": "indices",
        "counts from 1": "indices",
    },
    kp.Softmax: {
        "another axis": "parameter",
        "no maximum": "overflow",
        "online, from -inf": "nan",
        "padding counted": "padding",
        "tail left out": "dropped_terms",
    },
    kp.LayerNorm: _OF_NORMS | {"no bias": "bias", "one pass": "cancellation"},
    kp.RMSNorm: _OF_NORMS,
    kp.Attention: {
        "other alignment": "mask",
        "window too wide": "mask",
        "no diagonal": "mask",
        "no scale": "parameter",
        "sum not rescaled": "other_function",
        "h % heads": "layout",
        "LSE in base 2": "scale",
    },
}
