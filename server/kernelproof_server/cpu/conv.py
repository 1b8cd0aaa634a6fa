"""Conv as a matrix product of the filters with gathered windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import Array, round_to
from kernelproof._ops.window import Geometry
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .elementwise import apply_expression
from .pieces import PIECE, pieces
from .windows import as_planes, window_cells

_TERMS_A_PRODUCT = 1024


def conv(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    geometry, dtype = signature.geometry, signature.compute_dtype
    x, w, bias, *extras = inputs
    assert x is not None
    assert w is not None
    y = outputs[0] if signature.tree is None else np.empty(outputs[0].shape, dtype)
    grouped_y = _split_groups(as_planes(y, geometry.channels_last), geometry.groups)
    batch, groups, filters, positions = grouped_y.shape
    terms = min(math.prod(w.shape[1:]), _TERMS_A_PRODUCT)
    products = _Products(geometry, x, w.astype(dtype, copy=False), checkpoint) if x.size else None
    for images, group, cells in pieces((batch, groups, positions), PIECE // max(terms, filters)):
        checkpoint()
        destination = grouped_y[images, group, :, cells]
        total = np.zeros(destination.shape, dtype)
        if products:
            products.add_to(total, images, group, cells)
        if bias is not None:
            total += bias.reshape(groups, filters, 1)[group].astype(dtype)
        destination[...] = round_to(total, y.dtype)
    if signature.tree is not None:
        apply_expression(signature.tree, [y, *extras], outputs[0], dtype, checkpoint)


def conv_copies(signature: Signature[Any]) -> int:
    """The bytes of x transposed, of w widened, transposed and sliced, of a cell's sums, and of y before an epilogue."""
    x, w, dtype = signature.input(0), signature.specs["w"], signature.compute_dtype
    transposed, filters = signature.geometry.channels_last, w.shape[0]
    of_w = w.size * ((w.dtype != dtype) + transposed) + min(w.size, filters * _TERMS_A_PRODUCT)
    before_epilogue = 0 if signature.tree is None else signature.outputs[0].size
    return x.nbytes * transposed + dtype.itemsize * (of_w + 8 * filters + before_epilogue)


class _Products:
    def __init__(self, geometry: Geometry, x: Array, w: Array, checkpoint: Checkpoint) -> None:
        self._axes, self._checkpoint = geometry.axes, checkpoint
        self._x = _split_groups(np.ascontiguousarray(as_planes(x, geometry.channels_last)), geometry.groups)
        planes = np.ascontiguousarray(as_planes(w, geometry.channels_last))
        self._w = planes.reshape(geometry.groups, -1, *planes.shape[1:])

    def add_to(self, total: Array, images: slice, group: slice, cells: slice) -> None:
        known_taps = None
        for channels, taps in pieces(self._w.shape[2:], _TERMS_A_PRODUCT):
            self._checkpoint()
            if taps != known_taps:
                known_taps, (offsets, padded) = taps, window_cells(self._axes, cells, taps)
            windows = np.take(self._x[images, group, channels], offsets.T, axis=-1).astype(total.dtype, copy=False)
            windows[..., padded.T] = 0
            weights = self._w[group, :, channels, taps]
            total += weights.reshape(*weights.shape[:2], -1) @ windows.reshape(*total.shape[:2], -1, total.shape[3])


def _split_groups(planes: Array, groups: int) -> Array:
    return planes.reshape(planes.shape[0], groups, -1, planes.shape[2])
