"""Arguments of Composable Kernel's ckProfiler."""

import re

from kernelproof import Conv, InvalidArgument
from kernelproof._arguments import choice, refuse
from kernelproof._ops.window import join_layout
from kernelproof._problem import Problem

from ..fills import filled
from .lines import GRADIENTS, Skipped, whole_number

COMMAND = re.compile(r"grouped_conv_\w+|conv_(fwd|bwd)\w*")
_DTYPES = {0: "float32", 1: "float16", 2: "bfloat16"}
_HEAD = ("dtype", "layout", "index_type", "verify", "init", "log", "time", "nd", "G", "N", "K", "C")
_PER_DIMENSION = ("filter", "input", "stride", "dilation", "left", "right")


def read(name: str, words: list[str]) -> Problem | Skipped:
    """`words` are those after "ckProfiler"."""
    if not words or not words[0].isidentifier():
        raise refuse("ckProfiler", "an operation, such as grouped_conv_fwd", " ".join(words[:1]))
    if words[0] != "grouped_conv_fwd":
        return Skipped(name, GRADIENTS if "_bwd" in words[0] else f"{words[0]} is not a supported operation")
    head = dict(zip(_HEAD, words[1:], strict=False))
    ndim = int(choice("nd", head["nd"], ("1", "2", "3"))) if "nd" in head else 2
    if len(words) - 1 != len(_HEAD) + len(_PER_DIMENSION) * ndim:
        raise InvalidArgument(
            f"grouped_conv_fwd: expected {len(_HEAD) + len(_PER_DIMENSION) * ndim} numbers ({' '.join(_HEAD)}, then "
            f"{ndim} each of {', '.join(_PER_DIMENSION)}), got {len(words) - 1}"
        )
    numbers = {key: whole_number(key, text, int(key.isupper())) for key, text in head.items()}
    rest = iter(words[1 + len(_HEAD) :])
    taps, sizes, stride, dilation, left, right = (
        tuple(whole_number(key, next(rest), key not in ("left", "right")) for _ in range(ndim))
        for key in _PER_DIMENSION
    )
    if numbers["dtype"] not in _DTYPES:
        return Skipped(name, f"{'int8' if numbers['dtype'] == 3 else 'dtype ' + head['dtype']} is not supported")
    if numbers["layout"] > 2:
        return Skipped(name, f"layout {numbers['layout']} is not supported")
    groups, channels_last = numbers["G"], numbers["layout"] != 2
    if numbers["layout"] == 0 and groups > 1:
        name += " (GNHWC, run as channels_last)"
    layout = "channels_last" if channels_last else "channels_first"
    op = Conv(stride, tuple(zip(left, right, strict=True)), dilation, groups, layout)
    x = join_layout(numbers["N"], groups * numbers["C"], sizes, channels_last)
    w = join_layout(groups * numbers["K"], numbers["C"], taps, channels_last)
    return filled(name, op, [x, w], _DTYPES[numbers["dtype"]])
