"""ConvTranspose, and the gradients of both convolutions. Here x, w and y are those of the Conv in the geometry."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, Array, DType, round_to
from kernelproof._ops.grad import direction_of
from kernelproof._ops.window import Geometry
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .conv import conv, conv_copies
from .elementwise import apply_expression
from .pieces import PIECE, pieces
from .scatter import Totals
from .windows import as_planes, window_cells

_TERMS = 1024  # One product by BLAS sums at most this many, and the products are added in float64.
_SIDE = PIECE // _TERMS  # With this many rows, an operand of such a product is one piece.


def conv_transpose(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    y, w, bias, *extras = inputs
    assert y is not None
    assert w is not None
    dtype = signature.compute_dtype
    x = outputs[0] if signature.tree is None else np.empty(outputs[0].shape, dtype)
    _compute_x(signature.geometry, dtype, x, w, y, checkpoint, bias)
    if signature.tree is not None:
        apply_expression(signature.tree, [x, *extras], outputs[0], dtype, checkpoint)


def conv_transpose_copies(signature: Signature[Any]) -> int:
    """The bytes of the running sums, and of the output before an epilogue."""
    before_epilogue = 0 if signature.tree is None else signature.compute_dtype.itemsize
    return signature.outputs[0].size * (FLOAT64.itemsize + before_epilogue)


def conv_grad(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    direction = direction_of(signature.op)
    if direction is None:
        assert inputs[0] is not None
        _sum_channels(inputs[0], outputs[0], signature.geometry.channels_last, checkpoint)
        return
    x, w, y = (outputs[0] if slot is None else inputs[slot] for slot in (direction.x, direction.w, direction.y))
    assert x is not None
    assert w is not None
    assert y is not None
    if direction.computes == "y":
        conv(signature, [x, w, None], outputs, checkpoint)
    else:
        compute = _compute_x if direction.computes == "x" else _compute_w
        compute(signature.geometry, signature.compute_dtype, x, w, y, checkpoint)


def conv_grad_copies(signature: Signature[Any]) -> int:
    direction = direction_of(signature.op)
    if direction is None or direction.computes == "w":
        return 0
    return conv_copies(signature) if direction.computes == "y" else conv_transpose_copies(signature)


def _compute_x(
    geometry: Geometry, dtype: DType, x: Array, w: Array, y: Array, checkpoint: Checkpoint, bias: Array | None = None
) -> None:
    """Each cell of y is spread over its own window, so the holes of a stride are never multiplied."""
    destination = _image_groups(x, geometry)
    totals = Totals(destination)
    if y.size:
        weights, sources = _filter_groups(w, geometry), _image_groups(y, geometry)
        groups, filters, channels, tap_count = weights.shape
        for group, channel, taps in pieces((groups, channels, tap_count), _SIDE):
            for (terms,) in pieces((filters,), _TERMS):
                part = weights[group, terms, channel, taps].astype(dtype)
                rows = part.reshape(*part.shape[:2], -1).swapaxes(1, 2)
                most_cells = PIECE // (len(rows) * max(rows.shape[1:]))
                for images, cells in pieces((geometry.batch, sources.shape[3]), most_cells):
                    checkpoint()
                    offsets, padded = window_cells(geometry.axes, cells, taps)
                    shares = rows @ sources[images, group, terms, cells].astype(dtype)
                    shares = shares.reshape(*shares.shape[:2], -1, *padded.T.shape)
                    totals.add((images, group, channel), offsets.T, np.where(padded.T, 0, shares))
    for piece, sums in totals.in_pieces(checkpoint):
        if bias is not None:
            sums += bias.reshape(geometry.groups, -1, 1)[piece[1:3]].astype(FLOAT64)
        destination[piece] = round_to(sums.astype(dtype), x.dtype)


def _compute_w(geometry: Geometry, dtype: DType, x: Array, w: Array, y: Array, checkpoint: Checkpoint) -> None:
    """The product of y with the gathered windows of x, summed over the images and their cells."""
    if not x.size or not y.size:
        w[...] = 0
        return
    destination = _filter_groups(w, geometry)
    planes, sources = _image_groups(x, geometry), _image_groups(y, geometry)
    groups, filter_count, channels, tap_count = destination.shape
    for group, channel, taps in pieces((groups, channels, tap_count), _SIDE):
        for (filters,) in pieces((filter_count,), _SIDE // (group.stop - group.start)):
            block = destination[group, filters, channel, taps]
            total = np.zeros(block.shape, FLOAT64)
            for images, cells in pieces((geometry.batch, sources.shape[3]), _TERMS):
                checkpoint()
                offsets, padded = window_cells(geometry.axes, cells, taps)
                windows = planes[images, group, channel][..., offsets.T].astype(dtype, copy=False)
                windows[..., padded.T] = 0
                rows = _terms_last(sources[images, group, filters, cells].astype(dtype))
                total += (rows @ _terms_last(windows).swapaxes(1, 2)).reshape(block.shape)
            block[...] = round_to(total.astype(dtype), w.dtype)


def _sum_channels(dy: Array, sums: Array, channels_last: bool, checkpoint: Checkpoint) -> None:
    if not dy.size:
        sums[...] = 0
        return
    planes = as_planes(dy, channels_last)
    for (channels,) in pieces(sums.shape, _SIDE):
        total = np.zeros(channels.stop - channels.start, FLOAT64)
        for images, cells in pieces((len(planes), planes.shape[2]), PIECE // total.size):
            checkpoint()
            total += planes[images, channels, cells].astype(FLOAT64).sum((0, 2))
        sums[channels] = round_to(total, sums.dtype)


def _image_groups(tensor: Array, geometry: Geometry) -> Array:
    """A view of x or y that is indexed by image, group, channel and cell."""
    planes = as_planes(tensor, geometry.channels_last)
    return planes.reshape(len(planes), geometry.groups, -1, planes.shape[2])


def _filter_groups(w: Array, geometry: Geometry) -> Array:
    """A view of w that is indexed by group, filter, channel and tap."""
    planes = as_planes(w, geometry.channels_last)
    return planes.reshape(geometry.groups, -1, *planes.shape[1:])


def _terms_last(part: Array) -> Array:
    """Turns a part that is indexed by image, group, rows and cell into a matrix for each group, of rows by terms."""
    return np.moveaxis(part, 0, -2).reshape(part.shape[1], -1, part.shape[0] * part.shape[-1])
