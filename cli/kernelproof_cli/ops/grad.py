import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernelproof import Conv, ConvTranspose, Fill, Grad, Pool
from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, DType
from kernelproof._ops import name_of
from kernelproof._ops.sliding import LAYOUTS
from kernelproof._ops.window import Axis
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled, normal_fill
from .conv import LAYERS, conv_problems
from .sliding import ARITHMETICS, channels_first_call, laid_out

REFERENCE_CASES = "^grad/.*(odd sizes|ceil_mode|ties).* float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ("w",)

# Each row has the op and its inputs' shapes, written channels first.
Row = tuple[Any, list[Shape]]
_CONVS: dict[str, Row] = {
    "odd sizes": (Conv((2, 1), [(0, 2), (1, 0)], (1, 2)), [(3, 5, 13, 11), (7, 5, 3, 2)]),
    "64 channels": (Conv(padding=1), [(2, 64, 14, 14), (64, 64, 3, 3)]),
}
# On a GPU each dtype is another kernel to compile, so these have only one.
_FLOAT16_CONVS: dict[str, Row] = {
    "3 input channels": (Conv(2, 3), [(2, 3, 33, 31), (64, 3, 7, 7)]),
    "128 channels, strided": (Conv(2, 1), [(1, 128, 15, 16), (128, 128, 3, 3)]),
    "pointwise, strided": (Conv(2), [(3, 192, 8, 7), (136, 192, 1, 1)]),
    "depthwise": (Conv(2, 1, groups=48), [(2, 48, 13, 14), (48, 1, 3, 3)]),
    "3-D, groups of 8": (Conv((1, 2, 1), 1, groups=4), [(1, 32, 4, 7, 6), (32, 8, 3, 3, 3)]),
    "1-D, long sums": (Conv(padding=1), [(4, 16, 2051), (24, 16, 3)]),
    "doubling": (ConvTranspose(2, 1, output_padding=1), [(2, 64, 7, 8), (64, 32, 3, 3)]),
}
_POOLS: dict[str, Row] = {
    "max, 64 channels": (Pool("max", 3, 2, 1), [(2, 64, 13, 14)]),
    "avg, ceil_mode": (Pool("avg", 3, 2, 1, ceil_mode=True), [(2, 3, 10, 13)]),
}
_FLOAT16_POOLS: dict[str, Row] = {
    "max, indices": (Pool("max", (3, 2), 2, [(1, 0), (0, 1)], (1, 2), True, return_indices=True), [(2, 5, 12, 11)]),
    "absmax, 1-D": (Pool("absmax", 5, 3, "same"), [(3, 7, 131)]),
    "avg, padding not counted": (Pool("avg", 3, 1, 1, count_include_pad=False), [(1, 24, 5, 4, 7)]),
    "avg, global": (Pool("avg", None), [(3, 136, 7, 7)]),
}
_GROUPS = {
    "bfloat16": ("bfloat16", "ieee", "channels_last"),
    "tf32": ("float32", "tf32", "channels_last"),
    "channels_first": ("float16", "ieee", "channels_first"),
}


def check_problems() -> Iterator[Problem]:
    for wrt in ("x", "w"):
        for dtype, precision in ARITHMETICS:
            yield from _gradients(_CONVS, wrt, dtype, precision)
        yield from _gradients(_FLOAT16_CONVS, wrt, FLOAT16)
    for dtype in FLOATS:
        yield from _gradients({"odd sizes": _CONVS["odd sizes"]}, "bias", dtype)
        yield from _gradients(_POOLS, "x", dtype)
    yield from _gradients(_FLOAT16_POOLS, "x", FLOAT16)
    yield filled("grad/conv w, empty batch", Grad(Conv(), "w"), [(0, 8, 3), (0, 8, 5), (8, 8, 3)], FLOAT32)
    for problem in _gradients({"float32 output": _CONVS["64 channels"]}, "w", BFLOAT16):
        yield dataclasses.replace(problem, out_dtype=FLOAT32)
    for problem in _gradients({"ties": _POOLS["max, 64 channels"]}, "x", FLOAT16):
        ties = Fill("integers", problem.signature.input(1).shape, FLOAT16, seed=1, low=-2, high=3)
        yield dataclasses.replace(problem, inputs=(problem.inputs[0], ties))


def bench_problems() -> Iterator[tuple[str, Problem]]:
    for (name, settings), wrt in itertools.product(_GROUPS.items(), ("x", "w")):
        for group, forward in conv_problems(f"grad-{wrt}-{name}", LAYERS, *settings):
            dy = normal_fill(forward.signature.outputs[0].shape, settings[0], 2)
            yield group, Problem(forward.name, Grad(forward.op, wrt), (dy, *forward.inputs))


def in_pytorch(signature: Signature[Grad], tensors: list[Any]) -> Callable[[], Any]:
    """The op must be a Conv with even padding, and the gradient that for x or w."""
    import torch

    slot = ("x", "w").index(signature.op.wrt)

    def prepare(axes: Sequence[Axis], *inputs: Any) -> Callable[[], Any]:
        _, _, stride, dilation, padding, *_ = zip(*axes, strict=True)
        conv = (stride, padding, dilation, False, (0,) * len(axes), signature.geometry.groups)
        wanted = [slot == 0, slot == 1, False]
        return lambda: torch.ops.aten.convolution_backward(*inputs, None, *conv, wanted)[slot]

    return channels_first_call(signature.geometry, tensors, prepare)


def _gradients(rows: dict[str, Row], wrt: str, dtype: DType, precision: str = "ieee") -> Iterator[Problem]:
    for (name, (op, written)), layout in itertools.product(rows.items(), LAYOUTS):
        op = dataclasses.replace(op, layout=layout, **({"precision": precision} if precision == "tf32" else {}))
        shapes = [laid_out(shape, layout) for shape in written]
        dy = op.output_shape(*shapes)
        indices = [dy] if isinstance(op, Pool) and op.return_indices else []
        label = f"grad/{name_of(type(op))} {wrt}, {name} {'tf32' if precision == 'tf32' else dtype} {layout}"
        yield filled(label, Grad(op, wrt), [dy, *shapes, *indices], dtype)
