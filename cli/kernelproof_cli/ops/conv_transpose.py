import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from kernelproof import ConvTranspose
from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT16
from kernelproof._ops.sliding import LAYOUTS
from kernelproof._ops.window import Axis
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled
from .sliding import ARITHMETICS, channels_first_call, laid_out

REFERENCE_CASES = "^conv-transpose/odd sizes float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ("w",)

# Shapes are written channels first: x, w, then the bias and an epilogue's extras.
_IN_EVERY_DTYPE: dict[str, tuple[ConvTranspose, list[Shape | None]]] = {
    "odd sizes": (
        ConvTranspose((2, 3), [(0, 2), (1, 0)], (1, 2), output_padding=(1, 0)),
        [(3, 5, 7, 6), (5, 7, 3, 2), (7,)],
    ),
    "doubling": (ConvTranspose(2, 1), [(2, 64, 7, 8), (64, 64, 4, 4)]),
}
# The gradient for a Conv's x has the same kernels, and more cases.
_IN_FLOAT16: dict[str, tuple[ConvTranspose, list[Shape | None]]] = {
    "depthwise": (ConvTranspose(2, 1, groups=24), [(2, 24, 6, 7), (24, 1, 4, 4), (24,)]),
    "1-D, residual epilogue": (
        ConvTranspose(8, 4, epilogue="relu(y + a)"),
        [(2, 32, 17), (32, 16, 16), (16,), (2, 16, 136)],
    ),
}
# x and w in channels_first order, then stride and padding.
_LAYERS = {
    "dcgan": ((128, 256, 16, 16), (256, 128, 4, 4), 2, 1),
    "unet": ((8, 256, 64, 64), (256, 128, 2, 2), 2, 0),
    "vocoder": ((16, 256, 512), (256, 128, 16), 8, 4),
}


def check_problems() -> Iterator[Problem]:
    cases = [
        *itertools.product(_IN_EVERY_DTYPE.items(), ARITHMETICS),
        *itertools.product(_IN_FLOAT16.items(), [(FLOAT16, "ieee")]),
    ]
    for ((name, (op, shapes)), (dtype, precision)), layout in itertools.product(cases, LAYOUTS):
        yield filled(
            f"conv-transpose/{name} {'tf32' if precision == 'tf32' else dtype} {layout}",
            dataclasses.replace(op, layout=layout, precision=precision),
            [shape and laid_out(shape, layout) for shape in shapes],
            dtype,
        )


def bench_problems() -> Iterator[tuple[str, Problem]]:
    for name, (x, w, stride, padding) in _LAYERS.items():
        op = ConvTranspose(stride, padding, layout="channels_last")
        yield "conv-transpose-bfloat16", filled(name, op, [laid_out(shape, op.layout) for shape in (x, w)], BFLOAT16)


def in_pytorch(signature: Signature[ConvTranspose], tensors: list[Any]) -> Callable[[], Any]:
    """The padding must be even, with no output padding."""
    from torch.nn import functional

    def prepare(axes: Sequence[Axis], *inputs: Any) -> Callable[[], Any]:
        _, _, stride, dilation, padding, *_ = zip(*axes, strict=True)
        conv = getattr(functional, f"conv_transpose{len(axes)}d")
        return partial(conv, *inputs, stride=stride, padding=padding, dilation=dilation, groups=signature.op.groups)

    return channels_first_call(signature.geometry, tensors, prepare)
