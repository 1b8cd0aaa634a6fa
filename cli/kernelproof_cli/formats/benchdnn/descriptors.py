"""The shapes in benchdnn's descriptors: keys and numbers for a sliding window, and MxK:KxN for a matrix product."""

import re
from typing import NamedTuple

from kernelproof import InvalidArgument
from kernelproof._arguments import Shape, refuse
from kernelproof._ops.window import Axis

from ..lines import Unsupported, whole_number

_KEY = r"(?:g|mb|ic|oc|[iokspd][dhw])"
_ENTRY = re.compile(rf"_*({_KEY})(-?[0-9]{{1,18}})")
_DIMENSIONS = r"[0-9]{1,18}(?:x[0-9]{1,18})+"
_MATRICES = re.compile(rf"({_DIMENSIONS}(?::{_DIMENSIONS}){{1,2}})_*(?:n.*)?")
START = re.compile(rf"_*{_KEY}-?[0-9]|[0-9]+x[0-9]")


class Window(NamedTuple):
    """A descriptor of conv, deconv or pool. A deconv has the axes of the conv from its output to its input."""

    entries: dict[str, int]
    axes: tuple[Axis, ...]
    cropped: bool  # benchdnn's padding was negative, so the axes leave out cells that no window reads.

    def count(self, key: str, default: int | None = None) -> int:
        return _positive(self.entries, key, default)


def entries_of(text: str) -> dict[str, int]:
    entries, position = {}, 0
    while entry := _ENTRY.match(text, position):
        entries[entry[1]], position = int(entry[2]), entry.end()
    if (rest := text[position:].lstrip("_")) and not rest.startswith("n"):
        raise refuse("benchdnn descriptor", "a key (g, mb, ic, oc, or like ih, kw) and its number", rest)
    return entries


def window_of(text: str, transposed: bool = False) -> Window:
    entries = entries_of(text)
    # An axis that has only default values counts as left out.
    defaults = {"i": (0,), "o": (0,), "k": (0,), "d": (0,), "s": (1,), "p": (0, -1)}
    given = "".join(
        axis for axis in "dhw" if any(entries.get(key + axis, usual[0]) not in usual for key, usual in defaults.items())
    )
    spelled = {"": "hh", "h": "hh", "d": "ddd", "dh": "dhh", "dw": "dhw"}.get(given, given)
    if given == "dw":
        entries = entries | {"ih": 1, "kh": 1}
    axes, crops = zip(*(_axis(entries, axis, transposed) for axis in spelled), strict=True)
    return Window(entries, axes, any(crops))


def matrices_of(text: str) -> list[Shape]:
    """The shapes of x and w, and that of y if it is given."""
    if not (found := _MATRICES.fullmatch(text)):
        raise refuse("benchdnn descriptor", "two shapes, like 10x30:30x20", text)
    shapes = [tuple(map(int, shape.split("x"))) for shape in found[1].split(":")]
    if len({len(shape) for shape in shapes}) > 1:
        raise refuse("benchdnn descriptor", "shapes with the same number of axes", found[1])
    return shapes


def _axis(entries: dict[str, int], axis: str, transposed: bool) -> tuple[Axis, bool]:
    size, taps, stride = (_positive(entries, key + axis, 1 if key == "s" else None) for key in "iks")
    dilation = whole_number(f"d{axis}", str(entries.get(f"d{axis}", 0))) + 1  # benchdnn counts the gaps
    span, before = (taps - 1) * dilation + 1, entries.get(f"p{axis}")
    if entries.get(f"o{axis}"):
        outputs = _positive(entries, f"o{axis}")
    else:
        before = before or 0
        outputs = (
            (size - 1) * stride + span - 2 * before if transposed else _divide(size - span + 2 * before, stride) + 1
        )
        if outputs < 1:
            raise InvalidArgument(f"k{axis}: a span of {span} cells with a padding of {before} leaves no output")
    if transposed:
        size, outputs = outputs, size
    total = (outputs - 1) * stride - size + span
    if before is None:
        before = _divide(total, 2)
    after = total - before
    # Cells that no window reaches may stay, unless there is a whole stride of them.
    kept = size + min(before, 0) + (after if after <= -stride else 0)
    if kept < 1:
        raise Unsupported("every window holds only padding")
    return Axis(kept, taps, stride, dilation, max(before, 0), max(after, 0)), kept != size


def _divide(dividend: int, divisor: int) -> int:
    """Rounds toward zero, as C does."""
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


def _positive(entries: dict[str, int], key: str, default: int | None = None) -> int:
    value = entries.get(key, default)
    if value is None:
        raise InvalidArgument(f"benchdnn descriptor: expected the key {key}")
    return whole_number(key, str(value), 1)
