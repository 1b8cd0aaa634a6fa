"""Makes the problems of one descriptor under one value of each option, as benchdnn's drivers do."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernelproof import Conv, ConvTranspose, InvalidArgument, Matmul, Pool
from kernelproof._arguments import choice, refuse
from kernelproof._dtypes import FLOAT32
from kernelproof._ops.pool import _has_empty_window
from kernelproof._ops.window import join_layout, spelled_out
from kernelproof._problem import Problem

from ..layers import Dtypes, Layer, convolution, forward, gradient, noted
from ..lines import Skipped, Unsupported, attempt, whole_number
from .attributes import POST_OPS, SCALES, ZERO_POINTS, with_attributes
from .descriptors import Window, matrices_of, window_of
from .notation import dtype_of, image_layout, masked, matrix_layout, swapped

# From each option's name to its one value. An option that is left out or empty has its default.
Settings = dict[str, str]

_ATTRIBUTES = (SCALES, ZERO_POINTS, POST_OPS)
_CONTRACTION = ("dt", "cfg", "bia-dt", "stag", "wtag", "dtag", "attr-fpmath", *_ATTRIBUTES)
OPTIONS = {
    "conv": (*_CONTRACTION, "dir", "mb"),
    "deconv": (*_CONTRACTION, "dir", "mb"),
    "pool": ("dt", "cfg", "dir", "mb", "tag", "alg"),
    "matmul": (*_CONTRACTION, "bia-mask", "strides"),
}
# Any other option changes the problem, unless it has one of these values.
_NEUTRAL = {
    "attr-acc-mode": "strict|f32|s32",
    "attr-fpmath": "strict(:.*)?",
    "attr-dropout": r"0(\.0*)?(:.*)?",
    "strides": ":*",
    "encoding": ":*",
    "bia-dt": "undef",
}
# Each direction has its gradients. None stands for the forward pass.
_DIRECTIONS: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(("FWD_B", "FWD_D", "FWD_I"), (None,)),
    "BWD_D": ("x",),
    "BWD_W": ("w",),
    "BWD_WB": ("w",),
    "BWD_DW": ("x", "w"),
}
_POOLS = {
    **dict.fromkeys(("max", "pooling_max"), ("max", True)),
    **dict.fromkeys(("avg_p", "pooling_avg_include_padding"), ("avg", True)),
    **dict.fromkeys(("avg_np", "pooling_avg_exclude_padding"), ("avg", False)),
}


def problems(name: str, driver: str, descriptor: str, settings: Settings) -> Iterator[Problem | Skipped]:
    direction = settings.get("dir", "FWD_B" if driver in ("conv", "deconv") else "FWD_D").upper()
    passes = _DIRECTIONS[choice("--dir", direction, _DIRECTIONS)]
    try:
        for option, value in settings.items():
            if option not in OPTIONS[driver] and not re.fullmatch(_NEUTRAL.get(option, ""), value):
                raise Unsupported(f"--{option} is not supported for {driver}")
        types = _dtypes(driver, settings)
        has_bias = direction in ("FWD_B", "BWD_WB") or types.bias is not None
        if driver == "pool":
            layer = _pool(window_of(descriptor), settings)
        elif driver == "matmul":
            layer = _with_fpmath(_matmul(descriptor, settings, has_bias), types, settings)
        else:
            layer = _with_fpmath(_convolution(descriptor, settings, has_bias, driver == "deconv"), types, settings)
    except Unsupported as reason:
        yield Skipped(name, str(reason))
        return
    for wrt in (*passes, *["bias"] * ("w" in passes and layer.bias is not None)):
        yield attempt(noted(name, f"gradient for {wrt}" if wrt else ""), _problem, layer, types, wrt, settings)


def _problem(name: str, layer: Layer, types: Dtypes, wrt: str | None, settings: Settings) -> Problem:
    attributes = [option for option in _ATTRIBUTES if option in settings]
    if wrt is None:
        problem = forward(name, layer, types)
        return with_attributes(problem, layer, types.y, settings) if attributes else problem
    if attributes:
        raise Unsupported(f"--{attributes[0]} is not supported in a gradient")
    if wrt != "x" and layer.w is None:
        raise Unsupported("a Pool has no weights")
    return gradient(name, layer, types, wrt)


def _dtypes(driver: str, settings: Settings) -> Dtypes:
    if "cfg" in settings:  # This is the older spelling, such as u8s8s32 or f32_wino.
        names = re.findall(r"b?f[0-9]+|[su][0-9]+", settings["cfg"]) or [settings["cfg"]]
    else:
        names = settings.get("dt", "f32").split(":")
    count = 2 if driver == "pool" else 3
    if len(names) not in (1, count):
        raise refuse("--dt", f"one data type or {count}, for {driver}", ":".join(names))
    x, w, y = (dtype_of(names[position]) for position in (0, len(names) // 3, -1))
    bias = settings.get("bia-dt", "undef")
    return Dtypes(x, w, y, None if bias == "undef" else dtype_of(bias))


def _with_fpmath(layer: Layer, types: Dtypes, settings: Settings) -> Layer:
    """The mode only allows float32 operands to be rounded, so full precision is a right answer in every mode."""
    mode = settings.get("attr-fpmath", "strict").partition(":")[0].lower()
    if choice("--attr-fpmath", mode, ("strict", "tf32", "f16", "bf16", "any")) == "strict" or types.x != FLOAT32:
        return layer
    if mode == "tf32" and types.w == FLOAT32:
        return layer._replace(op=replace(layer.op, precision="tf32"))
    return layer._replace(note="; ".join(filter(None, (layer.note, f"{mode} math, run in full precision"))))


def _batch(window: Window, settings: Settings) -> int:
    return whole_number("--mb", settings.get("mb", "0")) or whole_number("mb", str(window.entries.get("mb", 2)))


def _note(layout_note: str, window: Window, tensor: str = "input") -> str:
    return "; ".join(filter(None, (layout_note, f"negative padding, run on a cropped {tensor}" * window.cropped)))


def _convolution(descriptor: str, settings: Settings, has_bias: bool, transposed: bool) -> Layer:
    window = window_of(descriptor, transposed)
    layout, note = image_layout([settings.get("stag", ""), settings.get("dtag", "")], settings.get("wtag", ""))
    axes, parameters = window.axes, {**spelled_out(window.axes), "groups": window.count("g", 1), "layout": layout}
    op: Conv | ConvTranspose
    if transposed:
        unreached = tuple((axis.size + axis.before + axis.after - axis.span) % axis.stride for axis in axes)
        op, sizes = ConvTranspose(**parameters, output_padding=unreached), tuple(axis.outputs for axis in axes)
    else:
        op, sizes = Conv(**parameters), tuple(axis.size for axis in axes)
    x = join_layout(_batch(window, settings), window.count("ic"), sizes, layout == "channels_last")
    note = _note(note, window, "output" if transposed else "input")
    return convolution(op, x, window.count("oc"), tuple(axis.taps for axis in axes), has_bias, note)


def _pool(window: Window, settings: Settings) -> Layer:
    kind, counts_padding = _POOLS[choice("--alg", settings.get("alg", "max").lower(), _POOLS)]
    layout, note = image_layout([settings.get("tag", "")])
    sizes, taps, *_ = zip(*window.axes, strict=True)
    op = Pool(kind, taps, **spelled_out(window.axes), count_include_pad=counts_padding, layout=layout)
    x = join_layout(_batch(window, settings), window.count("ic"), sizes, layout == "channels_last")
    if any(map(_has_empty_window, window.axes)):
        raise Unsupported("a window that holds only padding is not supported")
    layer = Layer(op, x, note=_note(note, window))
    _ = layer.y  # This refuses sizes that are too large.
    return layer


def _matmul(descriptor: str, settings: Settings, has_bias: bool) -> Layer:
    x, w, *given = matrices_of(descriptor)
    y = Matmul().output_shape(x, w)
    if given not in ([], [y]):
        raise InvalidArgument(f"benchdnn descriptor: expected the third shape to be {y}, got {given[0]}")
    tags = [settings.get(option, "") for option in ("stag", "wtag", "dtag")]
    strides = [*settings.get("strides", "").split(":"), "", ""]
    orders = list(map(matrix_layout, tags, strides, (x, w, y)))
    others = [tag for tag, order in zip(tags[:2], orders, strict=False) if order is None]
    others += [f"an output in {strides[2] or tags[2]}"] * (orders[2] is not False)
    op = Matmul(transpose_x=bool(orders[0]), transpose_w=bool(orders[1]))
    bias = masked(y, whole_number("--bia_mask", settings.get("bia-mask", "2"))) if has_bias else None
    note = f"{others[0]}, run as row-major" if others else ""
    return Layer(op, swapped(x, op.transpose_x), swapped(w, op.transpose_w), bias, note)
