import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from kernelproof import Pool
from kernelproof._arguments import Shape
from kernelproof._ops.sliding import LAYOUTS
from kernelproof._ops.window import Axis
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled, normal_fill, on_special_data
from .sliding import channels_first_call, laid_out

REFERENCE_CASES = "^ck/pool device|^pool/.* float16"
VERIFIED_GROUPS: tuple[str, ...] = ("pool-channels_last", "pool-channels_first")
UNBATCHED_INPUTS: tuple[str, ...] = ()

_CHECKED: dict[str, tuple[Pool, Shape]] = {
    "max, 64 channels": (Pool("max", 3, 2, 1), (2, 64, 23, 24)),
    "max, indices": (Pool("max", (3, 2), 2, [(1, 0), (0, 1)], (1, 2), True, return_indices=True), (2, 5, 12, 11)),
    "min, 3-D": (Pool("min", 3, 2, 1), (1, 16, 5, 8, 9)),
    "absmax, 1-D": (Pool("absmax", 5, 3, "same", return_indices=True), (3, 7, 131)),
    "avg, 32 channels": (Pool("avg", 2), (2, 32, 16, 32)),
    "avg, ceil_mode": (Pool("avg", 3, 2, 1, ceil_mode=True), (2, 3, 10, 13)),
    "avg, padding not counted": (Pool("avg", 3, 1, 1, count_include_pad=False), (1, 24, 9, 7)),
    "avg, global": (Pool("avg", None), (3, 136, 7, 7)),
    "sum, global and long": (Pool("sum", None), (1, 3, 67, 71)),
}

# kind, x in channels_first order, window, stride and padding.
_LAYERS = {
    "max 3/2": ("max", (64, 64, 112, 112), 3, 2, 1),
    "avg 2/2": ("avg", (64, 256, 56, 56), 2, 2, 0),
    "avg 3/1": ("avg", (64, 256, 35, 35), 3, 1, 1),
    "max 3/2 in 3-D": ("max", (8, 128, 32, 64, 64), 3, 2, 1),
    "global avg": ("avg", (256, 2048, 7, 7), None, None, 0),
}


def check_problems() -> Iterator[Problem]:
    for (name, (op, shape)), layout in itertools.product(_CHECKED.items(), LAYOUTS):
        for dtype in op._dtypes:
            in_layout = dataclasses.replace(op, layout=layout)
            yield filled(f"pool/{name} {dtype} {layout}", in_layout, [laid_out(shape, layout)], dtype)
    yield from on_special_data(Pool("max", 4, 3, 1, return_indices=True))


def bench_problems() -> Iterator[tuple[str, Problem]]:
    return pool_problems(_LAYERS)


def pool_problems(pools: Mapping[str, tuple[Any, ...]]) -> Iterator[tuple[str, Problem]]:
    for layout in ("channels_last", "channels_first"):
        for name, (kind, x, window, step, padding) in pools.items():
            pool = Pool(kind, window, step, padding, layout=layout)
            yield f"pool-{layout}", Problem(name, pool, (normal_fill(laid_out(x, layout), "float16", 0),))


def in_pytorch(signature: Signature[Pool], tensors: list[Any]) -> Callable[[], Any]:
    """The padding must be even, and the kind max or avg."""
    from torch.nn import functional

    def prepare(axes: Sequence[Axis], x: Any) -> Callable[[], Any]:
        op = signature.op
        sizes, taps, stride, _, padding, *_ = zip(*axes, strict=True)
        if taps == sizes and op.kind == "avg" and not any(padding):
            return partial(getattr(functional, f"adaptive_avg_pool{len(axes)}d"), x, 1)
        pool = getattr(functional, f"{op.kind}_pool{len(axes)}d")
        return partial(pool, x, taps, stride, padding, ceil_mode=op.ceil_mode)

    return channels_first_call(signature.geometry, tensors, prepare)
