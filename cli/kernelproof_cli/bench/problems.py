"""The benchmark's problems: layers of well-known models, in the groups that are summarised together."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kernelproof import Conv, Elementwise, Fill, Pool, TopK
from kernelproof._arguments import Shape
from kernelproof._problem import Problem

# x and w in channels_first order, then stride, padding, dilation and groups.
CONVS = {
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
CONV_GROUPS = {
    "conv-float16": ("float16", "ieee", "channels_last"),
    "conv-bfloat16": ("bfloat16", "ieee", "channels_last"),
    "conv-tf32": ("float32", "tf32", "channels_last"),
    "conv-float32": ("float32", "ieee", "channels_last"),
    "conv-channels_first": ("float16", "ieee", "channels_first"),
}
# kind, x in channels_first order, window, stride and padding.
POOLS = {
    "max 3/2": ("max", (64, 64, 112, 112), 3, 2, 1),
    "avg 2/2": ("avg", (64, 256, 56, 56), 2, 2, 0),
    "avg 3/1": ("avg", (64, 256, 35, 35), 3, 1, 1),
    "max 3/2 in 3-D": ("max", (8, 128, 32, 64, 64), 3, 2, 1),
    "global avg": ("avg", (256, 2048, 7, 7), None, None, 0),
}
EXPRESSIONS = {"a + b": 2, "relu(a)": 1, "gelu(a)": 1, "neg(relu(a))": 1, "silu(a) * b": 2}
# rows, length, k and dtype.
TOPKS = (
    (65536, 256, 8, "float32"),
    (16384, 1024, 32, "float32"),
    (4096, 4096, 64, "float16"),
    (256, 131072, 50, "float32"),
    (64, 131072, 2048, "bfloat16"),
    (1, 67108864, 100, "float32"),
    (8, 4194304, 1024, "float32"),
)


def group_names() -> list[str]:
    """Each op, and each of its groups."""
    return list({name: None for group, _ in grouped_problems() for name in (group.partition("-")[0], group)})


def select_problems(names: list[str]) -> list[tuple[str, Problem]]:
    return [(group, problem) for group, problem in grouped_problems() if {group, group.partition("-")[0]} & set(names)]


def with_batch(problem: Problem, factor: float) -> Problem:
    """The problem with its batch scaled, to at least 1. Weights have no batch."""
    inputs = list(problem.inputs)
    for index in range(1 if isinstance(problem.op, Conv) else len(inputs)):
        fill = inputs[index]
        assert isinstance(fill, Fill)
        inputs[index] = replace(fill, shape=(max(round(fill.shape[0] * factor), 1), *fill.shape[1:]))
    return replace(problem, inputs=tuple(inputs))


def grouped_problems() -> Iterator[tuple[str, Problem]]:
    for group, settings in CONV_GROUPS.items():
        yield from conv_problems(group, CONVS, *settings)
    yield from pool_problems(POOLS)
    for text, count in EXPRESSIONS.items():
        inputs = tuple(normal_fill((2**27,), "float16", seed) for seed in range(count))
        yield "elementwise", Problem(text, Elementwise(text), inputs)
    for rows, length, k, dtype in TOPKS:
        yield "topk", Problem(f"{k} of {rows} x {length} {dtype}", TopK(k), (normal_fill((rows, length), dtype, 0),))


def conv_problems(
    group: str, convs: Mapping[str, tuple[Any, ...]], dtype: str, precision: str, layout: str
) -> Iterator[tuple[str, Problem]]:
    for name, (x, w, stride, padding, dilation, groups) in convs.items():
        inputs = normal_fill(_laid(x, layout), dtype, 0), normal_fill(_laid(w, layout), dtype, 1)
        yield group, Problem(name, Conv(stride, padding, dilation, groups, layout, precision), inputs)


def pool_problems(pools: Mapping[str, tuple[Any, ...]]) -> Iterator[tuple[str, Problem]]:
    for layout in ("channels_last", "channels_first"):
        for name, (kind, x, window, step, padding) in pools.items():
            pool = Pool(kind, window, step, padding, layout=layout)
            yield f"pool-{layout}", Problem(name, pool, (normal_fill(_laid(x, layout), "float16", 0),))


def normal_fill(shape: Shape, dtype: str, seed: int) -> Fill:
    return Fill("normal", shape, dtype, seed=seed)


def _laid(shape: Shape, layout: str) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if layout == "channels_last" else shape
