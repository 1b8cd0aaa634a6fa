"""Arguments of Composable Kernel's ckProfiler. Each operation numbers its dtypes and layouts in its own way."""

import re
from typing import NamedTuple

from kernelproof import Conv, InvalidArgument, Matmul
from kernelproof._arguments import choice, refuse
from kernelproof._ops.window import join_layout
from kernelproof._problem import Problem

from .layers import Dtypes, convolution, dtypes, forward, gradient, matrices
from .lines import Skipped, Unsupported, attempt, whole_number

COMMAND = re.compile(r"grouped_conv_\w+|conv_(fwd|bwd)\w*|(batched_)?gemm(_\w+)?")
# These choose among the profiler's kernels, which leaves the problem as it is.
_NAMED_ARGUMENTS = re.compile(r" --instance \S+| --list-instances")

# From a number to the names of the dtypes of x, w and y, or to one name for all three.
DtypeTable = dict[int, tuple[str, ...]]

# f8 and bf8 are the forms of the MI300.
_F8, _BF8 = "float8_e4m3fnuz", "float8_e5m2fnuz"
_TF32 = "tf32"
_FLOATS: DtypeTable = {0: ("float32",), 1: ("float16",), 2: ("bfloat16",)}
_PLAIN: DtypeTable = _FLOATS | {3: ("int8",)}
_WITH_F8: DtypeTable = _PLAIN | {4: (_F8, "float16", "float16"), 5: ("float16", _F8, "float16")}


class _Convolution(NamedTuple):
    wrt: str | None
    dtypes: DtypeTable
    layouts: tuple[str, ...]
    controls: tuple[str, ...] = ("verify", "init", "log", "time")
    takes_split_k: bool = False


class _Gemm(NamedTuple):
    dtypes: DtypeTable
    rest: tuple[str, ...] = ()
    optional: int = 0  # So many more numbers may follow, which only control the timing.


_GROUPED_LAYOUTS = ("GNHWC", "NHWGC", "NGCHW with GKYXC", "NGCHW")
_CONVOLUTIONS = {
    "grouped_conv_fwd": _Convolution(
        None,
        _PLAIN | {4: (_F8,), 5: (_BF8, _BF8, _F8), 6: (_F8, _BF8, _F8), 7: (_BF8, _F8, _F8), 8: (_TF32,)},
        _GROUPED_LAYOUTS,
        ("index_type", "verify", "init", "log", "time"),
    ),
    "grouped_conv_bwd_data": _Convolution("x", _FLOATS | {3: (_TF32,)}, _GROUPED_LAYOUTS, takes_split_k=True),
    "grouped_conv_bwd_weight": _Convolution(
        "w",
        _FLOATS | {2: ("bfloat16", "float32", "bfloat16"), 4: ("int8",), 5: ("bfloat16",), 6: (_TF32,)},
        ("GNCHW", *_GROUPED_LAYOUTS),
        takes_split_k=True,
    ),
    "conv_fwd": _Convolution(None, _PLAIN, ("NGCHW", "NHWGC")),
    "conv_bwd_data": _Convolution("x", _PLAIN, ("NGCHW", "NHWGC")),
}
_PER_DIMENSION = ("filter", "input", "stride", "dilation", "left", "right")

_GEMM_HEAD = ("dtype", "layout", "verify", "init", "log", "time", "M", "N", "K", "StrideA", "StrideB", "StrideC")
_GEMMS = {
    "gemm": _Gemm(_PLAIN | {4: (_F8,)}, optional=2),
    "gemm_splitk": _Gemm(_WITH_F8, ("KBatch",), optional=2),
    "gemm_universal": _Gemm(
        _WITH_F8 | {7: (_F8, _F8, "bfloat16"), 8: ("float16", "int4", "float16"), 9: ("bfloat16", "int4", "bfloat16")},
        ("KBatch",),
        optional=3,
    ),
    "batched_gemm": _Gemm(_PLAIN, ("BatchStrideA", "BatchStrideB", "BatchStrideC", "BatchCount")),
}


def read(name: str, words: list[str]) -> Problem | Skipped:
    """`words` are those after "ckProfiler"."""
    if not words or not words[0].isidentifier():
        raise refuse("ckProfiler", "an operation, such as grouped_conv_fwd", " ".join(words[:1]))
    operation, *arguments = _NAMED_ARGUMENTS.sub("", " ".join(words)).split()
    if operation not in _CONVOLUTIONS and operation not in _GEMMS:
        return Skipped(name, f"{operation} is not a supported operation")
    return attempt(name, _gemm if operation in _GEMMS else _convolution, operation, arguments)


def _convolution(name: str, operation: str, words: list[str]) -> Problem:
    form = _CONVOLUTIONS[operation]
    keys = ("dtype", "layout", *form.controls, "nd", "G", "N", "K", "C")
    head = dict(zip(keys, words, strict=False))
    ndim = int(choice("nd", head["nd"], ("1", "2", "3"))) if "nd" in head else 2
    count = len(keys) + len(_PER_DIMENSION) * ndim
    if not count <= len(words) <= count + form.takes_split_k:
        raise InvalidArgument(
            f"{operation}: expected {count} numbers ({' '.join(keys)}, then {ndim} each of {', '.join(_PER_DIMENSION)})"
            f"{' and perhaps split_k' * form.takes_split_k}, got {len(words)}"
        )
    numbers = {key: whole_number(key, text, int(key.isupper())) for key, text in head.items()}
    rest = iter(words[len(keys) :])
    taps, sizes, stride, dilation, left, right = (
        tuple(whole_number(key, next(rest), key not in ("left", "right")) for _ in range(ndim))
        for key in _PER_DIMENSION
    )
    types, precision = _dtypes(form.dtypes, numbers["dtype"])
    if numbers["layout"] >= len(form.layouts):
        raise Unsupported(f"layout {numbers['layout']} is not supported")
    groups, given = numbers["G"], form.layouts[numbers["layout"]]
    layout = "channels_first" if "CHW" in given else "channels_last"
    differs = "with" in given or (given.startswith("G") and groups > 1)
    op = Conv(stride, tuple(zip(left, right, strict=True)), dilation, groups, layout, precision)
    x = join_layout(numbers["N"], groups * numbers["C"], sizes, layout == "channels_last")
    layer = convolution(op, x, groups * numbers["K"], taps, False, f"{given}, run as {layout}" * differs)
    return forward(name, layer, types) if form.wrt is None else gradient(name, layer, types, form.wrt)


def _gemm(name: str, operation: str, words: list[str]) -> Problem:
    form = _GEMMS[operation]
    keys = (*_GEMM_HEAD, *form.rest)
    if not len(keys) <= len(words) <= len(keys) + form.optional:
        raise InvalidArgument(f"{operation}: expected {len(keys)} numbers ({' '.join(keys)}), got {len(words)}")
    lows = {key: -1 if "Stride" in key or key == "KBatch" else int(key[0].isupper()) for key in keys}
    numbers = {key: whole_number(key, text, lows[key]) for key, text in zip(keys, words, strict=False)}
    types, _ = _dtypes(form.dtypes, numbers["dtype"])
    if numbers["layout"] > 3:
        raise Unsupported(f"layout {numbers['layout']} is not supported")
    op = Matmul(transpose_x=numbers["layout"] >= 2, transpose_w=numbers["layout"] % 2 == 1)
    batch = (numbers["BatchCount"],) if "BatchCount" in numbers else ()
    layer = matrices(op, batch, numbers["M"], numbers["N"], numbers["K"])
    for matrix, (*_, rows, columns) in zip("ABC", (*layer.shapes, layer.y), strict=True):
        for key, dense in ((f"Stride{matrix}", columns), (f"BatchStride{matrix}", rows * columns)):
            if numbers.get(key, -1) not in (-1, dense):
                raise Unsupported(f"{key} {numbers[key]} is not supported, only the dense {dense}")
    return forward(name, layer, types)


def _dtypes(table: DtypeTable, number: int) -> tuple[Dtypes, str]:
    """The dtypes and the precision."""
    if number not in table:
        raise Unsupported(f"dtype {number} is not supported")
    return (dtypes("float32"), _TF32) if table[number] == (_TF32,) else (dtypes(*table[number]), "ieee")
