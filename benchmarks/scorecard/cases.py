"""Seeded problems across ops, dtypes, layouts, lengths of sum and kinds of data."""

import math
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import kernelproof as kp

from .regrouped import REGROUPED

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
DATA = ("normal", "tiny", "huge", "one-signed", "constant", "sparse", "heavy-tailed", "cancelling", "integer")

EXPRESSIONS = (
    *"neg abs square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh".split(),  # noqa: SIM905
    *"asinh acosh atanh erf floor ceil relu sigmoid silu softplus gelu gelu_tanh hardswish mish".split(),  # noqa: SIM905
    *("tanh", "gelu", "gelu_tanh", "softplus", "sin", "log", "leaky_relu(a, 0.2)", "elu(a, 1.5)", "clip(a, -0.3, 0.7)"),
    *("a + b", "a - b", "a * b", "a / b", "min(a, b)", "max(a, b)", "abs(a) ** b", "a * b + c", "silu(a) * b"),
    *("gelu(a + b)", "neg(relu(a))", "a * rsqrt(square(b) + 0.01)", "(a - b) / 3", "log(1 + exp(a))", "a * sigmoid(b)"),
    *("exp2", "log2", "erfc", "round", "trunc", "sign", "hardsigmoid", "round(a * 8) / 8", "(a > 0) * b"),
    *("where(a * b > 0.5, a, b)", "where(a >= 0, sqrt(a), exp(a))"),
)
_APPROXIMATED = ("tanh", "log", "sin", "cos", "sigmoid", "silu", "gelu_tanh", "silu(a) * b")
EPILOGUES = ("relu(y)", "relu(y + a)", "silu(y)", "gelu(y) + a", "y * a", "clip(y, 0, 6)", "tanh(y)")


@dataclass(frozen=True, eq=False)
class Case:
    seed: int
    op: object  # resolved
    inputs: tuple
    data: str

    @property
    def dtype(self):
        return self.inputs[0].dtype

    def __str__(self):
        shapes = " ".join("x".join(map(str, tensor.shape)) for tensor in self.inputs if tensor is not None)
        return f"seed {self.seed}: {self.op} {self.dtype.name} {self.data} {shapes}"


def make_case(seed, products=1 << 21):
    """`products` limits a Conv's or a Pool's outputs times terms."""
    rng = np.random.default_rng(seed)
    dtype = _pick(rng, (FLOAT32, FLOAT32, FLOAT32, FLOAT16, FLOAT16, BFLOAT16, BFLOAT16, FLOAT64))
    data = _pick(rng, ("normal", *DATA))
    op, inputs = (_conv, _pool, _elementwise, _conv, _topk, _conv, _pool, _elementwise)[seed % 8](
        rng, data, dtype, products
    )
    return _case(seed, op, inputs, data, dtype)


def make_cheap_case(seed):
    """A problem that a transform or a fast function applies to, as few of the others are."""
    rng = np.random.default_rng([seed, 1])
    data = _pick(rng, ("normal", "normal", *DATA))
    if seed % 4 == 0:
        dtype, op = FLOAT32, kp.Elementwise(_pick(rng, _APPROXIMATED))
        shape = (_pick(rng, (200, 1000, 20_000)),)
        inputs = [_pick(rng, (1, 3)) * draw(rng, data, shape, dtype) for _ in range(1 + ("* b" in op.expression))]
    else:
        dtype, taps = _pick(rng, (FLOAT32, FLOAT32, FLOAT32, FLOAT16, BFLOAT16)), _pick(rng, (3, 3, 3, 5))
        depth, filters = _pick(rng, (1, 2, 3, 8, 16, 32, 64)), _pick(rng, (2, 4, 8))
        x = draw(rng, data, (_pick(rng, (1, 2)), depth, *rng.integers(7, 25, 2)), dtype)
        w = draw(rng, data if data in ("one-signed", "integer") else "normal", (filters, depth, taps, taps), dtype)
        w /= 1 if data == "integer" else 2 ** math.ceil(math.log2(w[0].size) / 2)
        layout, inputs = _layout(rng, x, w, draw(rng, data, (filters,), dtype) if rng.random() < 0.4 else None)
        op = kp.Conv(padding=_pick(rng, (0, taps // 2)), layout=layout)
    return _case(seed, op, inputs, data, dtype)


def _case(seed, op, inputs, data, dtype):
    inputs = tuple(None if tensor is None else np.ascontiguousarray(tensor.astype(dtype)) for tensor in inputs)
    return Case(seed, op.resolve(*(None if tensor is None else tensor.shape for tensor in inputs)), inputs, data)


def draw(rng, data, shape, dtype):
    """float64 values. Cancelling data changes sign half-way along axis 1, or at every step of it."""
    normal = rng.standard_normal(shape)
    if data == "cancelling":
        axis = min(1, len(shape) - 1)
        steps = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
        return (1 + 0.1 * normal) * np.where(steps % 2 if rng.random() < 0.5 else 2 * steps >= shape[axis], -1, 1)
    return {
        "normal": lambda: normal,
        "tiny": lambda: normal * (1e-4 if dtype == FLOAT16 else 1e-12),
        "huge": lambda: normal * (30 if dtype == FLOAT16 else 1e12),
        "one-signed": lambda: rng.random(shape),
        "constant": lambda: np.full(shape, _pick(rng, (1.0, 0.1, 0.7, -1.3))),
        "sparse": lambda: normal * (rng.random(shape) < 0.05),
        "heavy-tailed": lambda: np.clip(rng.standard_t(1.5, shape), -1e3, 1e3),
        "integer": lambda: rng.integers(-4, 5, shape).astype(float),
    }[data]()


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _layout(rng, *tensors):
    if rng.random() < 0.6:
        return "channels_first", tensors
    return "channels_last", [np.moveaxis(tensor, 1, -1) if np.ndim(tensor) > 1 else tensor for tensor in tensors]


def _sliding(rng, taps, outputs):
    """Parameters, and input sizes that give about that many outputs in all."""
    rank = len(taps)
    stride, dilation = _pick(rng, (1, 1, 2)), _pick(rng, (1, 1, 1, 2))
    padding = [(pad := int(rng.integers(size // 2 + 1)), pad if rng.random() < 0.9 else size // 2) for size in taps]
    sizes = []
    for size, sides in zip(taps, padding, strict=True):
        length = max(round(outputs ** (1 / rank) * rng.uniform(0.8, 1.2)), 2)
        sizes.append(max((length - 1) * stride + (size - 1) * dilation + 1 - sum(sides), dilation + 1))
    return {"stride": stride, "dilation": dilation, "padding": padding}, sizes


def _conv(rng, data, dtype, products):
    rank = _pick(rng, (1, 2, 2, 2, 3))
    terms = round(min(20_000, products / 32) ** rng.random())
    taps = [_pick(rng, (1, 3, 3, 3, 2, 5)) if terms > 2 else 1] * rank
    depth, groups = max(terms // math.prod(taps), 1), _pick(rng, (1, 1, 1, 2, 4))
    outputs = min(products // (depth * math.prod(taps)), 8192)
    batch, filters = (1, groups * 2) if outputs < 512 else (2, groups * _pick(rng, (1, 3, 4, 8)))
    parameters, sizes = _sliding(rng, taps, outputs / (batch * filters))
    x = draw(rng, data, (batch, groups * depth, *sizes), dtype)
    weights = {
        "cancelling": "one-signed",
        "tiny": "normal",
        "huge": "normal",
        "sparse": _pick(rng, ("sparse", "normal")),
    }
    w = draw(rng, weights.get(data, data), (filters, depth, *taps), dtype)
    typical = np.sqrt(np.mean(x**2))
    if dtype == FLOAT16 and data in ("huge", "heavy-tailed", "constant"):
        w /= 2 ** math.ceil(math.log2(w[0].size) / 2)
    bias = draw(rng, data, (filters,), dtype) if rng.random() < 0.5 else None
    epilogue = _pick(rng, EPILOGUES) if rng.random() < 0.15 else None
    shape = kp.Conv(groups=groups, **parameters).output_shape(x.shape, w.shape)
    extras = [typical * rng.standard_normal(shape)] if epilogue and ("+ a" in epilogue or "* a" in epilogue) else []
    layout, inputs = _layout(rng, x, w, bias, *extras)
    return kp.Conv(groups=groups, layout=layout, epilogue=epilogue, **parameters), inputs


def _pool(rng, data, dtype, products):
    rank, kind = _pick(rng, (1, 2, 2, 3)), _pick(rng, ("max", "max", "min", "absmax", "avg", "avg", "avg", "sum"))
    if rng.random() < 0.3:
        sizes = [max(round(min(20_000, products / 32) ** (rng.uniform(0.3, 1) / rank)), 2)] * rank
        channels, parameters = _pick(rng, (3, 16)), {"window": None}
    else:
        taps = [_pick(rng, (2, 3, 3, 5))] * rank
        parameters, sizes = _sliding(rng, taps, min(200, products / 16 / math.prod(taps)))
        channels = _pick(rng, (3, 8))
        parameters |= {"window": taps, "ceil_mode": rng.random() < 0.3, "count_include_pad": rng.random() < 0.5}
    x = draw(rng, data, (2 * channels, math.prod(sizes)), dtype).reshape(2, channels, *sizes)
    layout, inputs = _layout(rng, x)
    indices = kind not in ("avg", "sum") and rng.random() < 0.4
    return kp.Pool(kind, layout=layout, return_indices=indices, **parameters), inputs


def _elementwise(rng, data, dtype, products):
    expression = _pick(rng, EXPRESSIONS)
    other = rng.spawn(1)[0]  # leaves the draws of the other cases alone
    expression = _pick(other, list(REGROUPED)) if other.random() < 0.15 else expression
    shape = _pick(rng, ((1000,), (4099,), (33, 65), (4, 7, 50)))
    count = len({"a", *re.findall(r"\b[a-f]\b", expression)})
    spread = _pick(rng, (1, 1, 5)) if data == "normal" else 1
    shapes = [shape] + [shape[-1:] if rng.random() < 0.3 else shape for _ in range(count - 1)]
    return kp.Elementwise(expression), [spread * draw(rng, data, each, dtype) for each in shapes]


def _topk(rng, data, dtype, products):
    shape = _pick(rng, ((9, 100), (33, 1025), (3, 5, 64), (2, 5000)))
    x = draw(rng, data, shape, dtype)
    if rng.random() < 0.2:
        x[rng.random(shape) < 0.01] = np.nan
    axis = -1 if rng.random() < 0.7 else 0
    x = np.moveaxis(x, -1, axis)
    return kp.TopK(_pick(rng, (1, 2, 8, 50)), axis, largest=rng.random() < 0.7, sorted=rng.random() < 0.8), [x]
