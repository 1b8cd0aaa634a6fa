"""Seeded gradients and transposed convolutions, across parameters, dtypes and kinds of data."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

import kernelproof as kp

from .cases import BFLOAT16, FLOAT16, FLOAT32, draw

DATA = ("normal", "normal", "normal", "one-signed", "constant", "sparse", "heavy-tailed", "cancelling", "integer")
DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
# A ConvTranspose itself has no `wrt`.
_PROBLEMS = (
    *[(kp.Conv, "x"), (kp.Conv, "w"), (kp.Pool, "x"), (kp.ConvTranspose, None)] * 2,
    *((kp.Conv, "bias"), (kp.ConvTranspose, "x"), (kp.ConvTranspose, "w")),
)


@dataclass(frozen=True, eq=False)
class Case:
    """Holds its op and its tensors with channels first, whatever the layout in which it is judged."""

    seed: int
    data: str
    forward: object  # It has been resolved.
    wrt: str | None
    tensors: dict  # These are dy, x, w and bias, as far as the problem has them.
    channels_last: bool
    out_dtype = None

    @property
    def dtype(self):
        return self.tensors["x"].dtype

    @cached_property
    def op(self):
        forward = replace(self.forward, layout="channels_last" if self.channels_last else "channels_first")
        return forward if self.wrt is None else kp.Grad(forward, self.wrt)

    @cached_property
    def inputs(self):
        return tuple(map(self.in_layout, self.tensors.values()))

    @property
    def k(self):
        """The most terms that any sum has."""
        if self.wrt in ("w", "bias"):
            return math.prod(self.tensors["x" if self.is_transposed and self.wrt == "w" else "dy"][:, 0].shape)
        return math.prod(self.tensors["w"][:, 0].shape if "w" in self.tensors else self.forward.window)

    @property
    def is_transposed(self):
        return isinstance(self.forward, kp.ConvTranspose)

    def in_layout(self, array):
        return np.ascontiguousarray(np.moveaxis(array, 1, -1) if self.channels_last and array.ndim > 1 else array)

    def __str__(self):
        shapes = " ".join("x".join(map(str, tensor.shape)) for tensor in self.inputs)
        return f"seed {self.seed}: {self.op} {self.dtype} {self.data} {shapes}"


def make_case(seed):
    rng = np.random.default_rng([seed, 5])
    (op_type, wrt), rank = _PROBLEMS[seed % len(_PROBLEMS)], rng.choice((1, 2, 2, 2, 3))
    taps = (rng.choice((2, 3, 3, 3, 5) if op_type is kp.Pool else (1, 2, 3, 3, 3, 4, 5)),) * rank
    stride, dilation = rng.choice((1, 1, 2, 2, 3)), rng.choice((1, 1, 1, 2))
    padding = rng.integers(taps[0] // 2 + 1)
    long = wrt in ("w", "bias") and rng.random() < 0.3
    side = (rng.uniform(2000, 30_000) if long else rng.uniform(30, 300)) ** (1 / rank)
    least = 2 if op_type is kp.ConvTranspose else dilation * taps[0]
    sizes = [least + round(side * rng.uniform(0.6, 1.1) / (stride if op_type is kp.ConvTranspose else 1)) for _ in taps]
    batch, groups = rng.choice((1, 2, 3, 8)), rng.choice((1, 1, 1, 2, 4))
    widths = (1, 2, 4) if long or rank == 3 else (1, 3, 4, 8, 16, 33, 64)
    depth, filters = (max(rng.choice(widths) // (groups if groups > 2 else 1), 1) for _ in range(2))
    x = (batch, groups * depth, *sizes)
    if op_type is kp.Pool:
        kind = rng.choice(("max", "max", "max", "min", "absmax", "avg", "avg", "avg", "sum")).item()
        modes = {"ceil_mode": rng.random() < 0.4, "count_include_pad": rng.random() < 0.5}
        layer = kp.Pool(kind, taps, stride, padding, dilation if kind == "max" else 1, **modes), x
    elif op_type is kp.Conv:
        layer = kp.Conv(stride, padding, dilation, groups), x, (groups * filters, depth, *taps)
    else:
        op = kp.ConvTranspose(stride, padding, dilation, groups, output_padding=rng.integers(stride))
        layer = op, x, (groups * depth, filters, *taps)
    return _filled(seed, rng, layer, wrt, DTYPES[rng.integers(3)], DATA[rng.integers(len(DATA))], rng.random() < 0.4)


def named_shapes(layer, wrt, bias):
    op, *shapes = layer
    output = op.output_shape(*shapes)
    named = ({} if wrt is None else {"dy": output}) | dict(zip(("x", "w"), shapes, strict=False))
    return named | ({"bias": output[1:2]} if bias or wrt == "bias" else {})


def _filled(seed, rng, layer, wrt, dtype, data, channels_last):
    op, *shapes = layer
    op, named = op.resolve(*shapes), named_shapes(layer, wrt, bias=wrt is None and rng.random() < 0.5)
    # Only the first input cancels. A Pool's x would hide the windows if it were constant.
    others = {"cancelling": "one-signed", "constant": "normal" if isinstance(op, kp.Pool) else data}.get(data, data)
    tensors = {name: draw(rng, others if at else data, shape, dtype) for at, (name, shape) in enumerate(named.items())}
    case = Case(seed, data, op, wrt, tensors, channels_last)
    if dtype == FLOAT16 and not isinstance(op, kp.Pool):  # An output that overflows says nothing about the sum.
        tensors[next(iter(tensors))] /= 2 ** math.ceil(math.log2(case.k) / 2) * (16 if data == "heavy-tailed" else 1)
    return replace(case, tensors={name: tensor.astype(dtype) for name, tensor in tensors.items()})
