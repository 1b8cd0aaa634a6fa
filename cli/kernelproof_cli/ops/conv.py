import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from kernelproof import Conv
from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS
from kernelproof._ops.sliding import LAYOUTS
from kernelproof._ops.window import Axis
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import default_fill, filled, normal_fill
from .quantized import quantized_problems
from .sliding import ARITHMETICS, channels_first_call, laid_out

REFERENCE_CASES = "^ck/conv device|^conv/.* float16"
VERIFIED_GROUPS: tuple[str, ...] = ("conv-float16",)
UNBATCHED_INPUTS: tuple[str, ...] = ("w",)

# Shapes are written channels first: x, w, then the bias and an epilogue's extras.
_CHECKED: dict[str, tuple[Conv, list[Shape | None]]] = {
    "odd sizes": (Conv((2, 1), [(0, 2), (1, 0)], (1, 2)), [(3, 5, 13, 11), (7, 5, 3, 2), (7,)]),
    "one output": (Conv(), [(1, 1, 3, 3), (1, 1, 3, 3)]),
    "3 input channels": (Conv(2, 3), [(2, 3, 33, 31), (64, 3, 7, 7)]),
    "8 channels": (Conv(padding="same"), [(2, 8, 9, 15), (24, 8, 3, 3), (24,)]),
    "32 channels, dilated": (Conv(1, 2, 2), [(1, 32, 17, 12), (96, 32, 3, 3)]),
    "64 channels": (Conv(padding=1), [(2, 64, 14, 14), (64, 64, 3, 3), (64,)]),
    "128 channels, strided": (Conv(2, 1), [(1, 128, 15, 17), (256, 128, 3, 3)]),
    "pointwise": (Conv(), [(3, 192, 7, 7), (136, 192, 1, 1)]),
    "depthwise": (Conv(padding=3, groups=48), [(2, 48, 13, 14), (48, 1, 7, 7), (48,)]),
    "depthwise, 2 filters a channel": (Conv(2, 1, groups=5), [(2, 5, 9, 8), (10, 1, 3, 3)]),
    "groups of 8": (Conv(padding=1, groups=8), [(2, 64, 10, 11), (64, 8, 3, 3)]),
    "1-D": (Conv(2, 1), [(2, 64, 131), (72, 64, 3)]),
    "3-D": (Conv((1, 2, 1), 1), [(1, 32, 4, 7, 6), (32, 32, 3, 3, 3)]),
    "residual epilogue": (
        Conv(padding=1, epilogue="relu(y + a)"),
        [(2, 64, 7, 9), (64, 64, 3, 3), (64,), (2, 64, 7, 9)],
    ),
    "scaled epilogue": (Conv(epilogue="silu(y * a)"), [(2, 3, 9), (5, 3, 2), None, (1, 5, 1)]),
}

# x and w in channels_first order, then stride, padding, dilation and groups.
LAYERS = {
    "stem": ((64, 3, 224, 224), (64, 3, 7, 7), 2, 3, 1, 1),
    "resnet 56": ((64, 64, 56, 56), (64, 64, 3, 3), 1, 1, 1, 1),
    "resnet 14": ((64, 256, 14, 14), (256, 256, 3, 3), 1, 1, 1, 1),
    "pointwise": ((64, 256, 56, 56), (64, 256, 1, 1), 1, 0, 1, 1),
    "strided": ((64, 128, 56, 56), (128, 128, 3, 3), 2, 1, 1, 1),
    "unet": ((8, 320, 64, 64), (320, 320, 3, 3), 1, 1, 1, 1),
    "grouped": ((64, 256, 28, 28), (256, 8, 3, 3), 1, 1, 1, 32),
    "depthwise": ((64, 192, 28, 28), (192, 1, 7, 7), 1, 3, 1, 192),
    "dilated": ((8, 256, 64, 64), (256, 256, 3, 3), 1, 6, 6, 1),
    "speech": ((16, 512, 3000), (512, 512, 3), 2, 1, 1, 1),
    "video": ((4, 64, 16, 56, 56), (64, 64, 3, 3, 3), 1, 1, 1, 1),
}
_GROUPS = {
    "conv-float16": ("float16", "ieee", "channels_last"),
    "conv-bfloat16": ("bfloat16", "ieee", "channels_last"),
    "conv-tf32": ("float32", "tf32", "channels_last"),
    "conv-float32": ("float32", "ieee", "channels_last"),
    "conv-channels_first": ("float16", "ieee", "channels_first"),
}


def check_problems() -> Iterator[Problem]:
    for (name, (op, shapes)), layout, (dtype, precision) in itertools.product(_CHECKED.items(), LAYOUTS, ARITHMETICS):
        yield filled(
            f"conv/{name} {'tf32' if precision == 'tf32' else dtype} {layout}",
            dataclasses.replace(op, layout=layout, precision=precision),
            [shape and laid_out(shape, layout) for shape in shapes],
            dtype,
        )
    for dtype in FLOATS:
        yield filled(f"conv/empty batch {dtype}", Conv(), [(0, 8, 5), (8, 8, 3)], dtype)
    for dtype in (FLOAT16, BFLOAT16):
        op = Conv(padding=1, layout="channels_last")
        x, w = filled("", op, [(1, 9, 9, 64), (32, 3, 3, 64)], dtype).inputs
        yield Problem(f"conv/float32 bias and output {dtype}", op, (x, w, default_fill(op, 2, (32,), FLOAT32)), FLOAT32)
    yield from quantized_problems({"layer": (Conv(stride=2, padding=1), [(2, 48, 11, 9), (24, 48, 3, 3), (24,)])})


def bench_problems() -> Iterator[tuple[str, Problem]]:
    for group, settings in _GROUPS.items():
        yield from conv_problems(group, LAYERS, *settings)


def conv_problems(
    group: str, convs: Mapping[str, tuple[Any, ...]], dtype: str, precision: str, layout: str
) -> Iterator[tuple[str, Problem]]:
    for name, (x, w, stride, padding, dilation, groups) in convs.items():
        inputs = normal_fill(laid_out(x, layout), dtype, 0), normal_fill(laid_out(w, layout), dtype, 1)
        yield group, Problem(name, Conv(stride, padding, dilation, groups, layout, precision), inputs)


def in_pytorch(signature: Signature[Conv], tensors: list[Any]) -> Callable[[], Any]:
    """The padding must be even."""
    from torch.nn import functional

    def prepare(axes: Sequence[Axis], *inputs: Any) -> Callable[[], Any]:
        _, _, stride, dilation, padding, *_ = zip(*axes, strict=True)
        conv = getattr(functional, f"conv{len(axes)}d")
        return partial(conv, *inputs, stride=stride, padding=padding, dilation=dilation, groups=signature.op.groups)

    return channels_first_call(signature.geometry, tensors, prepare)
