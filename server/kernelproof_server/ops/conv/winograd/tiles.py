"""Looks for Winograd's tiles in a Conv's errors, which are largest at a tile's ends, alike along each axis."""

from typing import NamedTuple

import numpy as np
from scipy import special

from kernelproof._dtypes import Array
from kernelproof._ops.window import Geometry

from ....arrays.quantiles import median


class WinogradTile(NamedTuple):
    cells: int  # of x, along one axis
    noise: float  # in two dimensions, the most that the ninth decile of the errors is, in roundings
    contrast: float  # about how much the errors differ between positions along one axis
    tail: float = 24  # the most that the largest error is, over that decile
    cudnn: tuple[float, ...] = ()  # the profile of cuDNN's kernel with this tile, measured on normal data


QUIET = WinogradTile(4, 2.5, 2, tail=8)  # F(2,3). An FFT errs no more.
_TILES = (WinogradTile(6, 12, 4, cudnn=(1, 0.45, 0.33, 0.33)), WinogradTile(8, 24, 5))
_CUDNN_FIVE_TAPS = WinogradTile(13, 8192, 12, cudnn=(0.5, 0.18, 0.09, 0.07, 0.09, 0.14, 0.24, 0.46, 1))


class Tiling(NamedTuple):
    profiles: tuple[Array, ...]  # for each spatial axis, the errors' size at each position in a tile, 1 at the worst
    chance: float  # that errors which know no tiles would show these as clearly

    @classmethod
    def none(cls, geometry: Geometry) -> "Tiling":
        return cls((np.ones(1),) * len(geometry.axes), 1.0)


def has_few_channels(geometry: Geometry) -> bool:
    """Returns whether a group has too few channels to even out the errors of one tile and the next."""
    return geometry.channels // geometry.groups <= 3


def transformed_axes(geometry: Geometry) -> list[int]:
    """Returns the axes that Winograd's algorithm transforms, or none if it does not apply."""
    if any(axis.stride > 1 or axis.dilation > 1 for axis in geometry.axes):
        return []
    return [number for number, axis in enumerate(geometry.axes) if axis.taps > 2]


def large_tiles(geometry: Geometry) -> list[WinogradTile]:
    """Returns the tiles larger than F(2,3) that this Conv's Winograd may have, the quietest first."""
    taps = max((geometry.axes[axis].taps for axis in transformed_axes(geometry)), default=None)
    return [tile for tile in _TILES if taps and taps < tile.cells] + [_CUDNN_FIVE_TAPS] * (taps == 5)


def error_levels(shares: Array) -> tuple[tuple[Array, ...], Array]:
    """Returns places in a plane and the log of the errors' size at each, given errors as (batch, filter, *outputs).

    Planes share their data, so the evidence lies in the places, however many planes there are.
    """
    roots = np.sqrt(np.abs(shares)).reshape(-1, *shares.shape[2:])  # a root tames the tail, and keeps the zeros
    known = ~np.isnan(roots)
    roots[~known] = 0
    spatial = tuple(range(1, roots.ndim))
    means = roots.sum(axis=spatial, keepdims=True) / known.sum(axis=spatial, keepdims=True)
    planes = (known & (means > 0)).sum(axis=0)
    places = np.nonzero(planes)
    sizes = np.divide(roots, means, out=roots, where=means > 0).sum(axis=0)[places] / planes[places]
    return places, 2 * np.log(sizes + 1 / 8)


def find_tiling(geometry: Geometry, tile: WinogradTile, places: tuple[Array, ...], levels: Array) -> Tiling:
    """Returns the clearer of cuDNN's profile and the best-fitting one. Few places can show only the first."""
    axes, none = transformed_axes(geometry), Tiling.none(geometry)
    period = tile.cells + 1 - max(geometry.axes[axis].taps for axis in axes)
    found = [(1.0, np.ones(1))]
    if len(tile.cudnn) == period and len(levels):
        found.append((_chance_of(np.array(tile.cudnn), [places[axis] for axis in axes], levels), np.array(tile.cudnn)))
    found += _fitted(tile.contrast, period, [places[axis] % period for axis in axes], levels)
    chance, profile = min(found, key=lambda each: each[0])
    return Tiling(tuple(profile if axis in axes else flat for axis, flat in enumerate(none.profiles)), chance)


def _chance_of(profile: Array, places: list[Array], levels: Array) -> float:
    """Returns the chance of so good a fit by Chernoff's bound, which holds even if rounding hides most errors."""
    parts = [np.log(profile)[positions % len(profile)] for positions in places]
    due = np.sum(parts, axis=0)
    inner = np.all([(positions > 0) & (positions < positions.max()) for positions in places], axis=0)
    # A fault in a row, or at the border, also lies at a tile's end.
    slopes = [_slope(part, levels) for part in parts if np.ptp(part) > 0.5]
    if max(positions.max() for positions in places) > len(profile) and np.count_nonzero(inner) >= 16:
        slopes.append(_slope(due[inner], levels[inner]))
    if not slopes or not min(slopes) > max(_slope(due, levels) / 8, 0):
        return 1.0
    weights, due = levels - median(levels), due - due.mean()
    values, counts = np.unique(due, return_counts=True)
    tilts = np.outer((1, 2, 4), weights[weights != 0] * (weights @ due) / (weights @ weights) / np.var(due))
    generating = np.log(np.exp(np.minimum(tilts[..., None] * values, 600)) @ counts / len(due))
    exponent = max((tilts @ due[weights != 0] - generating.sum(axis=1)).max(), 0)
    return float(np.exp(-exponent) / np.sqrt(1 + 4 * np.pi * exponent))  # the bound overstates a tail by that much


def _slope(cause: Array, effect: Array) -> float:
    centred = cause - cause.mean()
    return float(centred @ effect / (centred @ centred + 1e-9))


def _fitted(contrast: float, period: int, phases: list[Array], levels: Array) -> list[tuple[float, Array]]:
    """Fits one profile to all the transformed axes, by least squares, and weighs it by an F test."""
    seen = max(int(phase.max(initial=0)) for phase in phases) + 1
    if not 1 < seen < len(levels):
        return []
    design = np.sum([np.eye(seen)[phase] for phase in phases], axis=0)
    effects = np.linalg.solve(design.T @ design + 1e-9 * np.eye(seen), design.T @ levels)
    parts = [effects[phase] - effects[phase].mean() for phase in phases]
    on_every_axis = all(part @ levels >= 0.4 * (part @ part) - 1e-9 for part in parts)
    spread = effects.max() - effects.min()
    peak = effects.max() - median(effects) > spread / 3  # and not a dip, as relative noise has over padding
    worst_at_an_end = peak and effects.argmax() in (0, seen - 1)
    every_other = seen > 3 and np.abs(effects[2:] - effects[:-2]).max() < spread / 4
    if not (on_every_axis and worst_at_an_end and max(1.2, contrast / 4) < np.exp(spread) < contrast**2) or every_other:
        return []
    left = min(np.var(levels - design @ effects) / np.var(levels), 1)
    profile = np.concatenate([np.maximum(np.exp(effects - effects.max()), 1 / contrast), np.ones(period - seen)])
    return [(float(special.betainc((len(levels) - seen) / 2, (seen - 1) / 2, left)), profile)]
