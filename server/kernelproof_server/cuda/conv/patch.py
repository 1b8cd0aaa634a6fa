"""Cuts an output plane into rectangles whose input patches fit in shared memory."""

from typing import NamedTuple

from kernelproof._ops.window import Axis

from ..program import ceil_div


class Cut(NamedTuple):
    """Of one axis, into equal pieces."""

    outputs: int  # in a piece
    cells: int  # of x, under a piece
    pieces: int


def cut_plane(h: Axis, w: Axis, most_pixels: int, most_cells: int, multiple: int = 1) -> tuple[Cut, Cut] | None:
    """The cheapest cut, of rows and of columns. Widths are multiples of `multiple`."""
    columns = [_cut(w, most_pixels >> shift, multiple) for shift in range(most_pixels.bit_length() - 3)]
    cuts = [(_cut(h, max(pixels // c.outputs, 1)), c) for c in columns for pixels in (most_pixels, most_pixels // 2)]
    return min(
        ((rows, c) for rows, c in cuts if rows.cells * c.cells <= most_cells),
        key=lambda cut: cut[0].pieces * cut[1].pieces * (4 * most_pixels + cut[0].cells * cut[1].cells),
        default=None,
    )


def _cut(axis: Axis, most: int, multiple: int = 1) -> Cut:
    pieces = ceil_div(axis.outputs, most)
    outputs = ceil_div(axis.outputs, pieces * multiple) * multiple
    return Cut(outputs, (outputs - 1) * axis.stride + axis.span, ceil_div(axis.outputs, outputs))
