"""Recognises gradients that were computed by Winograd's algorithm or an FFT.

A weight gradient's errors then follow the energy of x and dy, whatever the tap's own terms are. Winograd's are also
several times larger at a corner of the filter than inside it, and that pattern is the evidence for all but faint ones.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.quantiles import median
from ...arrays.tiling import Where, positions, split, widen
from ...cancellation import checkpoint
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...explain.precisions.precision import Precision
from ...families.terms import Terms
from ...numerics.arithmetic import Arithmetic
from ..conv.reference import ConvReference
from ..conv.winograd.neighbourhood import CELL, local_energy
from ..conv.winograd.patch import excess
from ..conv.winograd.precision import Transform
from ..conv.winograd.tiles import transformed_axes
from ..windows.cells import channels_first, channels_first_view, in_layout
from .data import DataGradient
from .mistakes import sum_of
from .weights import WeightGradient

_PATCH_SIDE = 16  # The errors are measured on this many filters and channels.
_FFT_ROUNDINGS = 32  # No error of an FFT is larger, as a share of the energy.
_FAINT_ROUNDINGS = 32  # Times the root of the terms' count, this is the most for cuDNN's 3x3 Winograd in float32.
_LOUDEST = 2.0**-5  # No tap's rms error is larger. That of cuDNN's 5x5 Winograd is 2^-8 at worst.
_CONTRASTS = 2, 256  # A corner errs this much more than the inner taps: 5 times for cuDNN's 3x3, and 20 for its 5x5.
_FEWEST_ERRORS = 32  # Fewer than this show no pattern.
_TAIL = 16  # A tap's largest error may be this many times its rms error.


class DataTransform(Transform):
    """A library transforms a data gradient as the Conv that it is."""

    def as_conv(self, reference: Terms) -> ConvReference | None:
        assert isinstance(reference, DataGradient)
        return reference.as_conv()


@dataclass(frozen=True, eq=False)
class _Noise:
    """Gives the error that a transformed weight gradient is allowed."""

    reference: WeightGradient
    energies: Array  # These are (filter, channel).
    gains: Array  # There is one for each tap.
    uneven: bool = True

    def __call__(self, where: Where, total: Array) -> Array:
        per_axis = tuple(positions(where, axis) for axis in range(len(where)))
        filters, channels, *taps = channels_first(self.reference.geometry, per_axis)
        # On data of one sign, the transforms' roundings add up, but the mean is amplified far less than the rest.
        return np.asarray(self.gains[tuple(taps)] * (self.energies[filters, channels] + np.abs(total) / CELL))


class WeightTransform(Precision):
    kind = "transform"

    def resembled(self) -> Cause | None:
        return self._cause(evidence=True)

    def allowance(self) -> Arithmetic | None:
        cause = self._cause(evidence=False)
        return cause.arithmetic if cause else None

    def _cause(self, evidence: bool) -> Cause | None:
        if self._measured is None:
            return None
        noise, shares, worst = self._measured
        geometry, unit = noise.reference.geometry, self.arithmetic.compute.unit
        levels = np.sqrt(np.mean(shares**2, axis=(0, 1)))
        faint = _FAINT_ROUNDINGS * unit * math.sqrt(noise.reference.term_count)
        shows_nothing = not evidence or np.count_nonzero(shares) < _FEWEST_ERRORS
        axes = transformed_axes(geometry)
        if worst <= _FFT_ROUNDINGS * unit and not (axes and _is_worst_at_a_corner(levels, axes)):
            name, gains = "a Winograd or FFT", np.full(levels.shape, _FFT_ROUNDINGS * unit)
        elif axes and shows_nothing and worst <= faint:
            name, gains = "a Winograd", np.full(levels.shape, faint)
        elif axes and _is_worst_at_a_corner(levels, axes) and levels.max() <= _LOUDEST:
            # The output's rounding may hide a quiet tap's errors, and so make it look quieter still.
            name, gains = "a Winograd", np.maximum(_TAIL * np.maximum(levels, levels.max() / _TAIL), faint)
        else:
            return None
        message = (
            f"The errors are those of {name} weight gradient, and follow the energy of x and dy; "
            "cuDNN picks such algorithms unasked."
        )
        arithmetic = replace(self.arithmetic, transform=replace(noise, gains=gains))
        return Cause(imprecise("transform", message, algorithm=name.removeprefix("a ")), arithmetic)

    @cached_property
    def _measured(self) -> tuple[_Noise, Array, float] | None:
        """Returns the noise with gains of 1, a patch's errors as shares of it, and the sample's largest share."""
        failure, expectation = self.failure, sum_of(self.failure)
        reference, sample = expectation.reference, failure.sample
        assert isinstance(reference, WeightGradient)
        geometry, sums = reference.geometry, sample.sums(expectation)
        taps = tuple(axis.taps for axis in geometry.axes)
        if failure.blank or max(taps) == 1 or any(axis.stride > 1 for axis in geometry.axes) or not reference.x.size:
            return None
        beyond = np.abs(excess(expectation, sample.index, sums, sample.actual)[0])
        if not median(beyond[sample.bad]) <= _TAIL * _LOUDEST * np.nanmax(sums.norm + np.abs(sums.total) / CELL):
            return None  # This spares a gross failure the pass over x and dy.
        noise = _Noise(reference, _energies(reference), np.ones(taps))
        per_group, depth = geometry.out_channels // geometry.groups, min(noise.energies.shape[1], _PATCH_SIDE)
        most = _PATCH_SIDE**2 // depth
        filters = min(geometry.out_channels, most if most < per_group else most - most % per_group)
        box = in_layout(geometry, tuple(slice(0, size) for size in (filters, depth, *taps)))
        patch = expectation.sums(box)
        errors = excess(expectation, box, patch, widen(failure.actual[box]))[0]
        shares = channels_first_view(geometry, np.nan_to_num(errors / noise(box, patch.total), posinf=1, neginf=-1))
        erring, signs = shares != 0, np.sign(channels_first_view(geometry, patch.total))
        if np.count_nonzero(erring) >= _FEWEST_ERRORS and abs(signs[erring].mean()) < 0.5:
            directions = np.sign(shares[erring])
            if max(abs(directions.mean()), abs(np.mean(directions * signs[erring]))) > 0.85:
                return None  # An offset or a common factor is most of the error.
        return noise, shares, float(np.nanmax(beyond / noise(sample.index, sums.total), initial=0))


def _is_worst_at_a_corner(levels: Array, axes: list[int]) -> bool:
    """`levels` holds each tap's rms error, and `axes` are the transformed ones."""
    ends = ([0, size - 1] if axis in axes else list(range(size)) for axis, size in enumerate(levels.shape))
    inner = levels[tuple(slice(1, -1) if axis in axes else slice(None) for axis in range(levels.ndim))]
    corner, inside = levels[np.ix_(*ends)].max(), math.sqrt(np.mean(inner**2))
    return bool(corner > levels.max() / 2 and _CONTRASTS[0] * inside < corner < _CONTRASTS[1] * inside)


def _energies(reference: WeightGradient) -> Array:
    """Returns, as (filter, channel), the norm that a sum would have if x and dy were as large as is typical nearby."""
    geometry = reference.geometry
    x, dy = (channels_first_view(geometry, tensor) for tensor in (reference.x, reference.dy))
    radii, groups = [1 + axis.span // CELL for axis in geometry.axes], geometry.groups
    blocks = tuple(-(-size // CELL) for size in dy.shape[2:])
    under = [
        np.minimum(np.arange(count), (axis.size - 1) // CELL) for count, axis in zip(blocks, geometry.axes, strict=True)
    ]
    squares = np.zeros((groups, geometry.out_channels // groups, geometry.channels // groups))
    for image in range(len(x)):
        of_x = _by_block(x[image], radii)[np.ix_(np.arange(x.shape[1]), *under)].reshape(groups, -1, math.prod(blocks))
        of_dy = _by_block(dy[image], [0] * len(radii)).reshape(groups, -1, math.prod(blocks))
        squares += of_dy @ of_x.swapaxes(1, 2)
    return np.asarray(np.sqrt(squares * dy[0, 0].size / math.prod(blocks))).reshape(geometry.out_channels, -1)


def _by_block(image: Array, radii: list[int]) -> Array:
    checkpoint()
    parts = split(image.shape[:1], (1 << 17) // image[0].size)
    return np.concatenate([local_energy(image[None, some], radii)[0] for (some,) in parts])
