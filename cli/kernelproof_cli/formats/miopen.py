"""MIOpenDriver command lines."""

import re
from collections.abc import Iterator

from kernelproof import Conv, InvalidArgument, Pool
from kernelproof._arguments import Shape, choice, refuse
from kernelproof._ops.window import as_layout, join_layout
from kernelproof._problem import Problem

from ..fills import filled
from .lines import GRADIENTS, TRANSPOSED, Skipped, whole_number

COMMAND = re.compile(r"(conv|pool)(|fp16|bfp16|int8|fp8|bfp8|fp64)")
_DTYPES = {"": "float32", "fp16": "float16", "bfp16": "bfloat16", "fp64": "float64"}
_OTHER_COMMAND = re.compile(r"(?!conv|pool)[A-Za-z][A-Za-z0-9_]*")

# From each short flag to its long name and default.
Table = dict[str, tuple[str, str]]


def _spatial(flags: str, name: str, default: str) -> Table:
    return {flag: (f"{name}_{axis}", default) for flag, axis in zip(flags, "dhw", strict=True)}


def _ignored(**names: str) -> Table:
    return {flag: (name, "") for flag, name in names.items()}


_COMMON: Table = {
    "n": ("batchsize", "100"),
    "c": ("in_channels", "3"),
    "z": ("pad_mode", "default"),
    "F": ("forw", "0"),
    **_ignored(i="iter", V="verify", t="time", w="wall", G="gpualloc"),
}
_CONV: Table = {
    **_COMMON,
    "k": ("out_channels", "32"),
    **_spatial("!HW", "in", "32"),
    **_spatial("@yx", "fil", "3"),
    **_spatial("#uv", "conv_stride", "1"),
    **_spatial("$pq", "pad", "0"),
    **_spatial("^lj", "dilation", "1"),
    **_spatial("%YX", "trans_output_pad", "0"),
    "g": ("group_count", "1"),
    "_": ("spatial_dim", "2"),
    "b": ("bias", "0"),
    "m": ("mode", "conv"),
    "I": ("in_layout", "NCHW"),
    "f": ("fil_layout", "NCHW"),
    "O": ("out_layout", "NCHW"),
    **_ignored(s="search", S="solution", P="printconv", o="dump_output", C="verification_cache"),
}
_POOL: Table = {
    **_COMMON,
    "input": ("input", ""),
    **_spatial("DHW", "in", "32"),
    **_spatial("Zyx", "win", "3"),
    **_spatial("svu", "pool_stride", "1"),  # height and width are the reverse of conv's
    **_spatial("opq", "pad", "0"),
    "d": ("spatial_dim", "2"),
    "m": ("mode", "max"),
    **_ignored(M="index_position", I="index_type", P="print"),
}


def read(name: str, words: list[str]) -> Iterator[Problem | Skipped]:
    """`words` are those after "MIOpenDriver"."""
    command = COMMAND.fullmatch(words[0]) if words else None
    if command is None:
        if not words or not _OTHER_COMMAND.fullmatch(words[0]):
            raise refuse("MIOpenDriver", "conv, convfp16, convbfp16, convint8, pool or poolfp16", " ".join(words[:1]))
        yield Skipped(name, f"{words[0]} is not a supported operation")
        return
    is_conv = command[1] == "conv"
    flags = _Flags(_CONV if is_conv else _POOL, words[1:])
    directions = flags.number("forw")
    if directions > 7:
        raise refuse("--forw", "0 to 7", directions)
    if command[2] not in _DTYPES:
        yield Skipped(name, f"{command[2]} is not supported")
    elif is_conv and choice("--mode", flags.text("mode"), ("conv", "trans")) == "trans":
        yield Skipped(name, TRANSPOSED)
    elif directions and not directions & 1:
        yield Skipped(name, GRADIENTS)
    else:
        yield (_conv if is_conv else _pool)(name, flags, _DTYPES[command[2]])
        if directions != 1:
            yield Skipped(f"{name} (backward part)", GRADIENTS)


class _Flags:
    def __init__(self, table: Table, words: list[str]) -> None:
        self._values = dict(table.values())
        self.given: set[str] = set()
        names = {f"-{flag}": name for flag, (name, _) in table.items()} | {f"--{name}": name for name in self._values}
        for position in range(0, len(words), 2):
            flag, *value = words[position : position + 2]
            if flag not in names:
                raise InvalidArgument(f"expected a flag of MIOpenDriver that kernelproof knows, got {flag[:40]!r}")
            if not value or value[0] in names:
                raise InvalidArgument(f"{flag}: expected a value")
            self._values[names[flag]] = value[0]
            self.given.add(names[flag])

    def text(self, name: str) -> str:
        return self._values[name]

    def number(self, name: str, low: int = 0) -> int:
        return whole_number(f"--{name}", self._values[name], low)

    def spatial(self, name: str, ndim: int, low: int = 1) -> Shape:
        return tuple(self.number(f"{name}_{axis}", low) for axis in "dhw"[-ndim:])

    def ndim(self) -> int:
        return int(choice("--spatial_dim", self.text("spatial_dim"), ("2", "3")))

    def padding(self, ndim: int) -> Shape | str:
        mode = choice("--pad_mode", self.text("pad_mode"), ("default", "same", "valid"))
        return self.spatial("pad", ndim, 0) if mode == "default" else mode


def _conv(name: str, flags: _Flags, dtype: str) -> Problem:
    ndim, groups = flags.ndim(), flags.number("group_count", 1)
    layout, *others = (as_layout(flags.text(f"{tensor}_layout")) for tensor in ("in", "fil", "out"))
    if set(others) != {layout}:
        name += f" (mixed layouts, run as {layout})"
    op = Conv(flags.spatial("conv_stride", ndim), flags.padding(ndim), flags.spatial("dilation", ndim), groups, layout)
    channels, filters = flags.number("in_channels", 1), flags.number("out_channels", 1)
    x = join_layout(flags.number("batchsize", 1), channels, flags.spatial("in", ndim), layout == "channels_last")
    w = join_layout(filters, channels // groups, flags.spatial("fil", ndim), layout == "channels_last")
    return filled(name, op, [x, w, (filters,)] if flags.number("bias") else [x, w], dtype)


def _pool(name: str, flags: _Flags, dtype: str) -> Problem:
    if "input" in flags.given:
        shape, layout = _pool_input(flags.text("input"))
    else:
        shape = (flags.number("batchsize", 1), flags.number("in_channels", 1), *flags.spatial("in", flags.ndim()))
        layout = "channels_first"
    ndim, mode = len(shape) - 2, choice("--mode", flags.text("mode"), ("max", "avg", "avg_in"))
    window, stride = flags.spatial("win", ndim), flags.spatial("pool_stride", ndim)
    op = Pool(mode[:3], window, stride, flags.padding(ndim), count_include_pad=mode != "avg", layout=layout)
    return filled(name, op, [join_layout(shape[0], shape[1], shape[2:], layout == "channels_last")], dtype)


def _pool_input(text: str) -> tuple[Shape, str]:
    sizes, _, order = text.partition(",")
    shape = tuple(whole_number("--input", size, 1) for size in sizes.split("x"))
    if len(shape) not in (4, 5):
        raise refuse("--input", "NxCxHxW or NxCxDxHxW", sizes)
    if not order[:1].isdigit():
        return shape, as_layout(order or "NCHW")
    strides = [whole_number("--input", stride) for stride in order.split("x")]
    if len(strides) != len(shape):
        raise refuse("--input", f"{len(shape)} strides", order)
    return shape, "channels_last" if strides[1] < strides[-1] else "channels_first"
