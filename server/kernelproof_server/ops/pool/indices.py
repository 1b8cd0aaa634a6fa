"""Checks a Pool's indices by their properties, so that any choice among ties is accepted, and explains wrong ones."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...arrays.halves import sortable
from ...arrays.picking import same, spread
from ...arrays.tiling import Box, in_parallel, positions
from ...compare.findings import position, wrong
from ..windows import cells as windows
from ..windows.cells import channels_first, channels_first_view
from .reference import PoolReference

_ROW_CELLS = 1 << 18  # that are read to find another numbering


class PoolIndices(NamedTuple):
    pointed: Array  # the pooled value of the cell that each index names; that of cell 0 if it names none
    right: Array  # it names a cell of its window, and one that holds the window's result


def check_pool_indices(reference: PoolReference, indices: Array) -> PoolIndices:
    geometry = reference.geometry
    x = channels_first_view(geometry, reference.x)
    checked = PoolIndices(np.empty(indices.shape, x.dtype), np.empty(indices.shape, bool))

    def check(box: Box) -> None:
        batch, channel, *outputs = channels_first(geometry, tuple(positions(box, axis) for axis in range(len(box))))
        cells, right = windows.pointed_cells(geometry.axes, outputs, indices[box])
        pointed = x[(batch, channel, *cells)]
        checked.pointed[box] = np.abs(pointed) if reference.kind == "absmax" else pointed
        checked.right[box] = right & same(sortable(checked.pointed[box]), sortable(reference.selected(box)))

    in_parallel(check, reference.boxes())
    return checked


def explain_pool_indices(reference: PoolReference, indices: Array, checked: PoolIndices) -> Finding:
    bad, area = np.flatnonzero(~checked.right), math.prod(axis.size for axis in reference.geometry.axes)
    convention, first = _pool_convention(reference, indices, bad), np.unravel_index(bad[0], indices.shape)
    fault = "does not point at the result of its window" if 0 <= indices[first] < area else "is out of range"
    message = f"{len(bad):,} of the indices are wrong: {indices[first]} at {position(first)} {fault}"
    message += f"; {convention}." if convention else "."
    return wrong("indices", message, index=first, count=len(bad), convention=convention)


def _pool_convention(reference: PoolReference, indices: Array, bad: Array) -> str | None:
    """Finds another numbering of the cells under which a sample of the indices is right."""
    geometry = reference.geometry
    if reference.term_count > _ROW_CELLS:
        return None
    size = max(min(_ROW_CELLS // reference.term_count, 64), 1)
    offsets = np.union1d(bad[spread(len(bad), size)], spread(indices.size, size))
    index = np.unravel_index(offsets, indices.shape)
    terms, _, real = reference.factors(index)
    winners = (same(terms, reference.select(terms).reshape(-1, *[1] * (terms.ndim - 1))) & real)[:, 0]
    element, *taps = np.nonzero(winners)
    batch, channel, *outputs = channels_first(geometry, index)
    batch, channel, axes = batch[element], channel[element], geometry.axes
    cells = [
        windows.cells(axis, out, skip_padding=True)[element, tap]
        for axis, out, tap in zip(axes, outputs, taps, strict=True)
    ]
    sizes = [axis.size for axis in axes]
    plane, area = np.ravel_multi_index(cells, sizes), math.prod(sizes)
    padded = [axis.size + axis.before + axis.after for axis in axes]
    conventions = {
        "they are offsets within the window": np.ravel_multi_index(taps, [axis.taps for axis in axes]),
        "they are offsets into the whole of x, as in ONNX": (batch * geometry.channels + channel) * area + plane,
        "they are offsets within one batch item": channel * area + plane,
        "they are channels-last offsets into x": (batch * area + plane) * geometry.channels + channel,
        "they are channels-last offsets within one batch item": plane * geometry.channels + channel,
        "they count the padding": np.ravel_multi_index(
            [c + axis.before for c, axis in zip(cells, axes, strict=True)], padded
        ),
        "they are column-major": np.ravel_multi_index(cells[::-1], sizes[::-1]),
        "they count from 1": plane + 1,
    }
    given = indices[index][element]
    fitting = (name for name, named in conventions.items() if len(np.unique(element[named == given])) == len(offsets))
    return next(fitting, None)
