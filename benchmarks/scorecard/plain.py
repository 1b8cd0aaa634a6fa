"""Plain NumPy kernels, open at every step so that faults can be planted. They share no code with the reference."""

import functools
import math

import numpy as np
from scipy import special

import kernelproof as kp

from .cases import FLOAT32, FLOAT64

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("abs", "square", "sqrt", "reciprocal", "exp", "expm1", "log", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "clip")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("exp2", "log2", "round", "trunc", "where")},
    "sign": lambda x: np.nan_to_num(np.sign(x)),
    "erfc": special.erfc,
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "erf": special.erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + special.erf(x * 0.5**0.5)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x * x * x))),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


def compute_dtype(case):
    return FLOAT64 if case.dtype == FLOAT64 else FLOAT32


def evaluate(expression, inputs, functions=FUNCTIONS, names="abcdef"):
    """Our own expressions are valid Python, so any library's functions can be put in."""
    text = f"{expression}({names[0]})" if expression.isidentifier() and len(expression) > 1 else expression
    return eval(text, dict(functions), dict(zip(names, inputs, strict=False)))


def elementwise(case, dtype=None, functions=FUNCTIONS):
    return evaluate(
        case.op.expression, [tensor.astype(dtype or compute_dtype(case)) for tensor in case.inputs], functions
    )


def topk(case, keys=None, largest=None):
    """Stable, so the lowest index wins a tie."""
    op, x = case.op, case.inputs[0]
    keys = np.nan_to_num((x if keys is None else keys).astype(FLOAT64), nan=np.inf)
    order = np.argsort(-keys if (op.largest if largest is None else largest) else keys, op.axis, kind="stable")
    indices = order.take(range(op.k), op.axis)
    return np.take_along_axis(x, indices, op.axis), indices


class Sliding:
    """A Conv or a Pool case, taken apart in channels-first order."""

    def __init__(self, case):
        self.case, self.op = case, case.op
        self.is_conv = isinstance(case.op, kp.Conv)
        self.x = self.first(case.inputs[0])
        self.w = self.first(case.inputs[1]) if self.is_conv else None
        self.bias = case.inputs[2] if self.is_conv else None
        self.taps = self.w.shape[2:] if self.is_conv else self.op.window
        self.rank = len(self.taps)
        shape = case.op.output_shape(*(None if tensor is None else tensor.shape for tensor in case.inputs))
        self.shape = shape if self.op.layout == "channels_first" else (shape[0], shape[-1], *shape[1:-1])
        self.selects = not self.is_conv and self.op.kind not in ("avg", "sum")
        self.fill = {"max": -np.inf, "min": np.inf}.get(getattr(self.op, "kind", None), 0.0)

    def first(self, tensor):
        return (np.moveaxis(tensor, -1, 1) if self.op.layout == "channels_last" else tensor).astype(FLOAT64)

    def in_layout(self, tensor):
        return np.ascontiguousarray(np.moveaxis(tensor, 1, -1) if self.op.layout == "channels_last" else tensor)

    def windows(self, x=None, stride=None, dilation=None, before=None, mode="constant", fill=None):
        """(batch, channel, *outputs, tap)."""
        x = self.x if x is None else x
        before = before or [sides[0] for sides in self.op.padding]
        steps = zip(stride or self.op.stride, dilation or self.op.dilation, strict=True)
        cells = [
            np.arange(n)[:, None] * s + np.arange(t) * d
            for n, t, (s, d) in zip(self.shape[2:], self.taps, steps, strict=True)
        ]
        margins = [(b, max(c.max() + 1 - b - size, 0)) for b, c, size in zip(before, cells, x.shape[2:], strict=True)]
        constant = {"constant_values": self.fill if fill is None else fill} if mode == "constant" else {}
        x = np.pad(x, [(0, 0), (0, 0), *margins], mode, **constant)
        for axis, read in reversed(list(enumerate(cells, 2))):
            x = x.take(read, axis)
        x = x.transpose(0, 1, *range(2, 2 + 2 * self.rank, 2), *range(3, 2 + 2 * self.rank, 2))
        return x.reshape(*x.shape[: 2 + self.rank], -1)

    def make_terms(self, x=None, w=None, group_of=None, **windowing):
        """(batch, output channel, *outputs, input channel, tap)."""
        cells = self.windows(x, **windowing)
        if not self.is_conv:
            return (np.abs(cells) if self.op.kind == "absmax" else cells)[..., None, :]
        w = self.w if w is None else w
        filters, depth = w.shape[:2]
        groups = np.arange(filters) // (filters // self.op.groups) if group_of is None else group_of(np.arange(filters))
        cells = np.moveaxis(cells.reshape(len(cells), -1, depth, *cells.shape[2:]), 2, -2)[:, groups]
        return cells * w.reshape(filters, *[1] * self.rank, depth, -1)

    @functools.cached_property
    def terms(self):
        return self.make_terms()

    def rows(self, tap_major=False):
        return (self.terms.swapaxes(-1, -2) if tap_major else self.terms).reshape(*self.shape, -1)

    def divisor(self, include_pad=None):
        if self.is_conv or self.op.kind != "avg":
            return 1
        ones = np.ones((1, 1, *self.x.shape[2:]))
        if not (self.op.count_include_pad if include_pad is None else include_pad):
            return self.windows(ones).sum(axis=-1)
        padded = np.pad(ones, [(0, 0), (0, 0), *self.op.padding], constant_values=1)
        return self.windows(padded, before=[0] * self.rank).sum(axis=-1)

    def reduce(self, terms, dtype=None):
        rows = terms.reshape(*self.shape, -1)
        if self.selects:
            return rows.min(axis=-1) if self.op.kind == "min" else rows.max(axis=-1)
        return rows.astype(dtype or compute_dtype(self.case)).sum(axis=-1)

    def finish(self, total, bias_times=1, divisor=None, dtype=None, epilogue=None):
        """Bias, division and epilogue, in the op's layout and not yet rounded to the output type."""
        dtype = dtype or compute_dtype(self.case)
        y = total.astype(dtype) / np.asarray(self.divisor() if divisor is None else divisor, dtype)
        if self.bias is not None:
            y = y + bias_times * self.bias.astype(dtype).reshape(-1, *[1] * self.rank)
        y = self.in_layout(y)
        if self.is_conv and self.op.epilogue:
            extras = [extra.astype(dtype) for extra in self.case.inputs[3:]]
            y = evaluate(epilogue or self.op.epilogue, [y, *extras], names="yabc")
        return y

    def result(self, terms, **finishing):
        return self.finish(self.reduce(terms), **finishing).astype(self.case.dtype)

    def indices(self, numbering=None):
        """Of the first best cell, as an offset in its plane unless another numbering of x is given."""
        sizes = self.x.shape[2:]
        numbering = np.arange(math.prod(sizes)).reshape(sizes) if numbering is None else numbering
        numbers = self.windows(np.broadcast_to(numbering, self.x.shape), fill=-1)
        keys = np.where(numbers < 0, -np.inf, self.rows() * (-1 if self.op.kind == "min" else 1))
        return self.in_layout(np.take_along_axis(numbers, keys.argmax(axis=-1)[..., None], -1)[..., 0])


class Plain:
    """A case's exact values, and those of an ordinary correct kernel."""

    def __init__(self, case):
        self.case, self.indices = case, None
        self.sliding = sliding = Sliding(case) if isinstance(case.op, kp.Conv | kp.Pool) else None
        if sliding:
            self.exact = sliding.finish(sliding.reduce(sliding.terms, FLOAT64), dtype=FLOAT64)
            self.unrounded = sliding.finish(sliding.reduce(sliding.terms))
            self.indices = sliding.indices() if getattr(case.op, "return_indices", False) else None
        elif isinstance(case.op, kp.TopK):
            self.unrounded, self.indices = topk(case)
            self.exact = self.unrounded.astype(FLOAT64)
        else:
            self.exact, self.unrounded = elementwise(case, FLOAT64), elementwise(case)
        self.values = self.unrounded.astype(case.dtype)

    @property
    def sums(self):
        return self.sliding is not None and not self.sliding.selects

    def output(self, values):
        return values if self.indices is None else (values, self.indices)
