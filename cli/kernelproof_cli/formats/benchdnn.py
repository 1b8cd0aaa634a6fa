"""Convolution descriptors of oneDNN's benchdnn, and the options that come before them."""

import re
from collections.abc import Iterator

from kernelproof import Conv, InvalidArgument
from kernelproof._arguments import refuse
from kernelproof._ops.window import Axis, join_layout
from kernelproof._problem import Problem

from ..fills import filled
from .lines import GRADIENTS, TRANSPOSED, Skipped, whole_number

_KEY = r"(?:g|mb|ic|oc|[iokspd][dhw])"
START = re.compile(rf"_*{_KEY}-?[0-9]|--[a-z]")
_ENTRY = re.compile(rf"_*({_KEY})(-?[0-9]{{1,18}})")
_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
_CHANNELS_LAST = ("axb", "nwc", "nhwc", "ndhwc", "acb", "acdb", "acdeb")
_OTHER_DRIVERS = ("pool", "matmul", "ip", "eltwise", "binary", "bnorm", "lnorm", "softmax", "reorder", "rnn")
_READ = ("dt", "dir", "mb", "stag")
_IGNORED = ("alg", "engine", "mode", "wtag", "dtag", "skip-impl", "impl", "verbose", "max-ms-per-prb", "perf-template")


class Reader:
    """As in a benchdnn batch file, an option holds for every later descriptor, until --reset."""

    def __init__(self) -> None:
        self._driver = "conv"
        self._options: dict[str, str] = {}

    def read(self, place: str, words: list[str]) -> Iterator[Problem | Skipped]:
        for word in words:
            option, _, value = word.removeprefix("--").partition("=")
            if not word.startswith("-"):
                yield from self._descriptor(place + word, word)
            elif option in ("conv", "deconv", *_OTHER_DRIVERS):
                self._driver = option
            elif option == "reset":
                self._options.clear()
            elif option == "batch":
                yield Skipped(place + word, "batch files are not followed; give that file as an argument")
            elif option not in _IGNORED and not re.fullmatch("-v[0-9]+", word):
                if not word.startswith("--") or "=" not in word:
                    raise refuse("benchdnn", "an option like --dt=f16", word)
                self._options[option] = value

    def _descriptor(self, name: str, text: str) -> Iterator[Problem | Skipped]:
        if self._driver != "conv":
            yield Skipped(name, TRANSPOSED if self._driver == "deconv" else f"--{self._driver} is not supported")
            return
        entries = _entries(text)
        if unread := [option for option, value in self._options.items() if value and option not in _READ]:
            yield Skipped(name, f"--{unread[0]} is not supported")
            return
        if batch := whole_number("--mb", self._options.get("mb") or "0"):
            entries["mb"] = batch
        channels_last = self._options.get("stag") in _CHANNELS_LAST
        for direction in (self._options.get("dir") or "FWD_D").upper().split(","):
            for types in (self._options.get("dt") or "f32").split(","):
                label = " ".join([name, *[direction] * ("dir" in self._options), *[types] * ("dt" in self._options)])
                dtype, *others = set(types.split(":"))
                if not direction.startswith(("FWD_", "BWD_")):
                    raise refuse("--dir", "FWD_D, FWD_B, FWD_I or a BWD direction", direction)
                if direction.startswith("BWD"):
                    yield Skipped(label, GRADIENTS)
                elif others or dtype not in _DTYPES:
                    yield Skipped(label, f"the data type {types} is not supported")
                else:
                    yield _problem(label, entries, _DTYPES[dtype], channels_last, bias=direction == "FWD_B")


def _entries(text: str) -> dict[str, int]:
    entries, position = {}, 0
    while entry := _ENTRY.match(text, position):
        entries[entry[1]], position = int(entry[2]), entry.end()
    if (rest := text[position:].lstrip("_")) and not rest.startswith("n"):
        raise refuse("benchdnn descriptor", "a key (g, mb, ic, oc, or like ih, kw) and its number", rest)
    return entries


def _problem(name: str, entries: dict[str, int], dtype: str, channels_last: bool, bias: bool) -> Problem:
    given = "".join(axis for axis in "dhw" if any(key + axis in entries for key in "iokspd"))
    spelled = {"": "hh", "h": "hh", "d": "ddd", "dh": "dhh", "dw": "dhw"}.get(given, given)
    if given == "dw":
        entries = entries | {"ih": 1, "kh": 1}
    axes = [_axis(entries, axis) for axis in spelled]
    if any(axis.size != entries[f"i{key}"] for axis, key in zip(axes, spelled, strict=True)):
        name += " (negative padding, run on a cropped input)"
    groups, channels, filters = _positive(entries, "g", 1), _positive(entries, "ic"), _positive(entries, "oc")
    op = Conv(
        [axis.stride for axis in axes],
        [(axis.before, axis.after) for axis in axes],
        [axis.dilation for axis in axes],
        groups,
        "channels_last" if channels_last else "channels_first",
    )
    x = join_layout(_positive(entries, "mb", 2), channels, tuple(axis.size for axis in axes), channels_last)
    w = join_layout(filters, channels // groups, tuple(axis.taps for axis in axes), channels_last)
    return filled(name, op, [x, w, (filters,)] if bias else [x, w], dtype)


def _axis(entries: dict[str, int], axis: str) -> Axis:
    size, taps, stride = (_positive(entries, key + axis, 1 if key == "s" else None) for key in "iks")
    dilation = entries.get(f"d{axis}", 0) + 1  # benchdnn counts the gaps
    span, before = (taps - 1) * dilation + 1, entries.get(f"p{axis}")
    if f"o{axis}" in entries:
        outputs = _positive(entries, f"o{axis}")
    else:
        before = before or 0
        outputs = (size - span + 2 * before) // stride + 1
        if outputs < 1:
            raise InvalidArgument(f"k{axis}: spans {span} cells; expected at most the padded size, {size + 2 * before}")
    total = (outputs - 1) * stride - size + span
    if before is None:
        before = int(total / 2)  # toward zero
    after = total - before
    # Cells that no window reaches may stay, unless there is a whole stride of them.
    size += min(before, 0) + (after if after <= -stride else 0)
    return Axis(size, taps, stride, dilation, max(before, 0), max(after, 0))


def _positive(entries: dict[str, int], key: str, default: int | None = None) -> int:
    value = entries.get(key, default)
    if value is None:
        raise InvalidArgument(f"benchdnn descriptor: expected the key {key}")
    return whole_number(key, str(value), 1)
