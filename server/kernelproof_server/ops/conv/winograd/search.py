"""Recognises Winograd and FFT convolution, whose errors follow the magnitude of a whole tile or plane.

Each algorithm has errors of a known size. Beyond the quietest, size is not enough: the errors must also repeat with
the tile, or follow a replay of its roundings.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from ....arrays.quantiles import distinct, median
from ....compare.causes import Cause
from ....compare.error_model import errs_beyond
from ....compare.findings import imprecise
from ....explain.failure import Failure
from ....families.sum import SumExpectation
from ....numerics.formats import FLOAT32, TF32, Format
from ...windows.cells import channels_first
from ..reference import ConvReference
from .neighbourhood import Neighbourhood, TransformNoise
from .patch import Patch
from .replay import Winograd, can_replay
from .tiles import (
    QUIET,
    Tiling,
    WinogradTile,
    error_levels,
    find_tiling,
    has_few_channels,
    large_tiles,
    transformed_axes,
)

_CERTAIN = 1e-4  # a tiling's chance
_FAINT = 12  # roundings: hardly more than a direct sum is allowed, so little evidence is asked
_DECISIVE = 20  # in log likelihood. The model covers two mirrorings, so even sizes can beat it slightly on a Winograd.
_IN_TF32 = "The transformed operands are kept in TF32, as on a GPU unless torch.backends.cudnn.allow_tf32 is False."


class _Algorithm(NamedTuple):
    tile: WinogradTile
    narrow: Format | None  # in which the transformed operands are kept
    noise: float  # the most that the ninth decile of its errors is, as a share of the neighbourhood's magnitude

    @property
    def most(self) -> float:
        return self.noise * self.tile.tail


@dataclass(frozen=True, eq=False)
class TransformSearch:
    failure: Failure
    expectation: SumExpectation
    reference: ConvReference
    _models: dict[_Algorithm, Winograd] = field(default_factory=dict, init=False)
    _followed: dict[_Algorithm, bool] = field(default_factory=dict, init=False)

    def identify(self, allowed: bool = False) -> Cause | None:
        """Finds the algorithm behind the errors. If `allowed`, it needs no evidence, only errors that it can have."""
        algorithms = list(self._algorithms(allowed))
        if self.failure.blank or self._is_offset or not self._could_explain(algorithms):
            return None
        sample = self.failure.sample
        if sample.repeating and (replayed := next(filter(self._equals_replay, algorithms), None)):
            return self._cause(replayed, Tiling.none(self.reference.geometry))  # such errors have no usual pattern
        if self._patch.one_way(self.expectation.epilogue is not None) or self._patch.proportional:
            return None
        if self._patch.spares_most(self._beyond_rounding):
            return None
        hidden = sample.output.bits < 24  # by the output's rounding, wherever a sum is not small
        if not allowed and np.count_nonzero(np.abs(self._patch.shares) > 0) < min(8, self._patch.shares.size):
            # A transform errs nearly everywhere, if faintly.
            algorithms = [algorithm for algorithm in algorithms if hidden and algorithm[:2] == (QUIET, None)]
        faint = self._beyond_rounding <= _FAINT * self._wide_unit * (8 if hidden else 1)
        shares = np.abs(self._patch.shares)
        level, middle = _ninth_decile(shares), median(shares[shares > 0]) or np.inf
        sized = [algorithm for algorithm in algorithms if level <= algorithm.noise <= 8192 * middle]
        fits = [(algorithm, self._tiling(algorithm.tile)) for algorithm in sized]
        for algorithm, tiling in sorted(fits, key=lambda fit: (fit[0].narrow is not None, fit[1].chance > _CERTAIN)):
            if algorithm.noise > 2048 * middle and tiling.chance > _CERTAIN:
                continue  # most errors are far too small for it, so the large ones are a fault
            if self._beyond_rounding <= algorithm.most / 3 and self._shows(algorithm, tiling, faint, allowed):
                if algorithm.narrow and not self._follows_replay(algorithm):  # a small plane can show the wrong tile
                    algorithm, tiling = next((fit for fit in fits if self._follows_replay(fit[0])), (algorithm, tiling))
                return self._cause(algorithm, tiling)
        return None

    def likely_in_16_bits(self, large_tile: bool) -> Cause | None:
        """Finds an allowed Winograd in the data's own type whose roundings could well give every mismatch."""
        data, sample = self.expectation.data, self.failure.sample
        if data.bits >= 24 or not large_tiles(self.failure.signature.geometry) or self.failure.blank:
            return None
        for algorithm in self._in_narrow_type(data)[: 1 + large_tile]:
            parts = (sample.mismatches(count) for count in (3, len(sample.bad)))
            if (model := self._model(algorithm)) and not any(
                errs_beyond(self.expectation, self.failure.actual, part.index, model.likely_error).any()
                for part in parts
            ):
                return self._cause(algorithm, Tiling.none(self.reference.geometry))
        return None

    def _algorithms(self, allowed: bool) -> Iterator[_Algorithm]:
        """Yields the algorithms that this Conv may have used, the quietest first."""
        # A data gradient's own stride rules Winograd out, though the Conv that stands for it has none.
        geometry, data = self.failure.signature.geometry, self.expectation.data
        if not allowed and all(axis.taps == 1 < axis.stride for axis in geometry.axes):
            return  # no library transforms a strided pointwise Conv
        tiles = large_tiles(geometry)
        yield from (self._algorithm(tile, None, self._wide_unit) for tile in (QUIET, *tiles))
        common = self.failure.scan.stats.mismatches > self.failure.actual.size / 500  # as a narrow type makes them
        if data.bits <= 24 and tiles and (common or (allowed and self.expectation.arithmetic.tf32)):
            yield from self._in_narrow_type(TF32 if data == FLOAT32 else data)

    def _in_narrow_type(self, narrow: Format) -> list[_Algorithm]:
        geometry = self.reference.geometry
        tiles = QUIET, *large_tiles(geometry)[: 1 + can_replay(geometry)]  # a ceiling alone is too high for the largest
        return [self._algorithm(tile, narrow, 1.4 * narrow.unit) for tile in tiles]

    def _algorithm(self, tile: WinogradTile, narrow: Format | None, rounding: float) -> _Algorithm:
        rank = len(transformed_axes(self.reference.geometry))
        return _Algorithm(tile, narrow, rounding * QUIET.noise * (tile.noise / QUIET.noise) ** (rank / 2))

    @property
    def _wide_unit(self) -> float:
        """Returns the relative error of one rounding in the compute type, and of summing over the channels."""
        geometry = self.reference.geometry
        return self.expectation.arithmetic.compute.unit * (2 + math.sqrt(geometry.channels // geometry.groups) / 2)

    @property
    def _is_offset(self) -> bool:
        """Returns whether all mismatches err to one side, among sums of both signs."""
        sample = self.failure.sample
        errors, signs = sample.error[sample.bad], np.sign(sample.expected[sample.bad])
        both_sides = min(np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)) >= 10
        return bool(both_sides and abs(np.sign(errors).mean()) == 1 and distinct(sample.expected) >= 24)

    def _could_explain(self, algorithms: list[_Algorithm]) -> bool:
        """Tests the sample's errors for size alone, which spares most failures the cost of a patch."""
        sample = self.failure.sample
        finite = np.isfinite(sample.error)
        if not self.reference.x.size or not self.reference.w.size or not finite[sample.bad].any():
            return False
        squares = np.square(sample.sums(self.expectation).norm[finite])
        scale = np.maximum(math.sqrt(squares.mean()), np.abs(sample.expected))
        if not 0 < scale[finite].min() < np.inf:
            return True
        shares = (np.abs(sample.error) - sample.width) / scale
        typical, of_mismatches = median(shares[sample.typical & finite]), median(shares[sample.bad & finite])
        return any(typical <= each.noise and of_mismatches <= 8 * each.most for each in algorithms)

    @cached_property
    def _patch(self) -> Patch:
        batches = channels_first(self.reference.geometry, self.failure.probe.index)[0]
        return Patch.of(self.expectation, self.reference, self.failure.actual, int(batches[0]))

    @cached_property
    def _levels(self) -> tuple[tuple[Array, ...], Array]:
        return error_levels(self._patch.unbordered)

    def _tiling(self, tile: WinogradTile) -> Tiling:
        geometry = self.reference.geometry
        return Tiling.none(geometry) if tile == QUIET else find_tiling(geometry, tile, *self._levels)

    def _gain(self, algorithm: _Algorithm, tiling: Tiling) -> float:
        """Returns a ceiling from the kernel's own noise. What stands out beneath it is found after the next scan."""
        shares = np.abs(self._patch.shares)
        sizes = (np.resize(profile, size) for profile, size in zip(tiling.profiles, shares.shape[2:], strict=True))
        evened = shares / functools.reduce(np.multiply.outer, sizes)
        least = 2 * algorithm.noise  # the patch may miss the largest values of x
        return max(2 * algorithm.tile.tail * _ninth_decile(evened[evened > 0]), least)

    @cached_property
    def _beyond_rounding(self) -> float:
        """Returns the ninth decile of the errors that the output's rounding does not hide."""
        shares = np.abs(self._patch.shares)
        return _ninth_decile(shares[shares > 0])

    def _shows(self, algorithm: _Algorithm, tiling: Tiling, faint: bool, allowed: bool) -> bool:
        if algorithm.tile != QUIET and self._patch.unevenness < (2.1 if tiling.chance < _CERTAIN else 2.8):
            return False  # a large tile's errors differ in size from place to place
        few_places = self._patch.shares[0, 0].size < 64 or self._patch.shares.size < 400
        if algorithm.narrow is None and faint:
            hard_to_see = few_places or self.failure.sample.output.bits < 24 or self.failure.scan.stats.mismatches <= 8
            return allowed or algorithm.tile == QUIET or tiling.chance < 0.05 or hard_to_see
        if allowed and algorithm.narrow == TF32 and not self.expectation.arithmetic.tf32:
            return False
        if allowed and (
            algorithm.tile == QUIET or (few_places and not (algorithm.narrow and algorithm.tile.cells > 6))
        ):
            return True
        if allowed:
            return tiling.chance < 0.02 or self._follows_replay(algorithm)
        return self._follows_replay(algorithm) or (tiling.chance < _CERTAIN and not self._fits_noise_better(algorithm))

    def _fits_noise_better(self, algorithm: _Algorithm) -> bool:
        """Returns whether plain noise fits the errors' sizes better. On uneven data, it too can show a tiling."""
        sample, model = self.failure.sample, self._model(algorithm)
        part = sample.take(np.flatnonzero(sample.typical & np.isfinite(sample.error) & (sample.expected != 0)))
        if model is None or self.expectation.epilogue is not None or len(part.actual) < 16:
            return False
        errors, rounding = np.abs(part.error), part.output.ulp(part.expected, 0.3)
        own, *noises = (
            _log_likelihood(errors, sizes, rounding)
            for sizes in (model.likely_error(part.index), np.ones_like(errors), np.abs(part.expected))
        )
        return max(noises) > own + _DECISIVE

    def _model(self, algorithm: _Algorithm) -> Winograd | None:
        if algorithm.narrow is None or not can_replay(self.reference.geometry):
            return None
        if algorithm not in self._models:
            few, tile = self.failure.sample.mismatches(24), algorithm.tile.cells - 2
            models = [Winograd(self.reference, tile, algorithm.narrow, passes=passes) for passes in (0, 1, -1)]
            replays = self.expectation.values_of(few.index, np.array([model.replay(few.index) for model in models]))
            self._models[algorithm] = models[np.abs(few.output.round(replays) - few.actual).sum(axis=1).argmin()]
        return self._models[algorithm]

    def _equals_replay(self, algorithm: _Algorithm) -> bool:
        part, model = self.failure.sample.mismatches(24), self._model(algorithm)
        if model is None or distinct(part.actual) < 2:
            return False
        predicted = part.output.round(self.expectation.values_of(part.index, model.replay(part.index)))
        return bool(np.mean(predicted == part.actual) > 0.9)

    def _follows_replay(self, algorithm: _Algorithm) -> bool:
        if algorithm not in self._followed:
            self._followed[algorithm] = self._agrees_with_replay(algorithm)
        return self._followed[algorithm]

    def _agrees_with_replay(self, algorithm: _Algorithm) -> bool:
        sample, model = self.failure.sample, self._model(algorithm)
        if model is None:
            return False
        for part in (sample.mismatches(12), sample.mismatches(96)):  # the first decides most failures
            predicted = self.expectation.values_of(part.index, model.replay(part.index)) - part.expected
            agree = (predicted * part.error > 0) & (np.abs(predicted) > np.abs(part.error) / 16)
            if agree.mean() < 0.55:
                return False
            ratios, both_ways = predicted / part.error, abs(np.sign(part.error).mean()) < 0.8
            if both_ways and distinct(part.error) >= 12 and ((ratios > 0.4) & (ratios < 2.5)).all():
                return True
        count, close = len(np.unique(part.error)), np.abs(predicted - part.error) < np.abs(part.error) / 4
        varied = both_ways and 0.2 < median(np.abs(ratios)) < 2
        if varied and agree.mean() > 0.5 + 2.2 / math.sqrt(count):
            return True
        return count >= 4 and (close.mean() > 0.9 or self._equals_replay(algorithm))

    def _cause(self, algorithm: _Algorithm, tiling: Tiling) -> Cause:
        name = "Winograd or FFT convolution" if algorithm[:2] == (QUIET, None) else "Winograd convolution"
        if tiling.chance < _CERTAIN:
            name += f" with tiles of {max(map(len, tiling.profiles))}"
        if algorithm.narrow:
            name += f" in {algorithm.narrow.name}"
        message = (
            f"The errors are those of {name}, and follow the size of the neighbouring values; libraries pick such "
            "algorithms unasked (cuDNN, and PyTorch without oneDNN from batch 16)."
        )
        neighbourhood = Neighbourhood(self.reference, slice(0, None), len(self.reference.w))
        uneven = has_few_channels(self.reference.geometry)
        room = 3 if uneven else 1
        noise = TransformNoise(
            neighbourhood, room * self._gain(algorithm, tiling), room * algorithm.most, tiling.profiles, uneven
        )
        arithmetic = replace(self.expectation.arithmetic, transform=noise)
        if model := self._model(algorithm):
            error_model = replace(model, tile_known=tiling.chance < _CERTAIN or self._follows_replay(algorithm))
            arithmetic = replace(
                arithmetic, replay=lambda index, _: iter([model.replay(index)]), error_model=error_model
            )
        also = imprecise("tf32", _IN_TF32) if algorithm.narrow == TF32 and not arithmetic.tf32 else None
        return Cause(imprecise("transform", message, algorithm=name), arithmetic, also)


def _log_likelihood(errors: Array, sizes: Array, rounding: Array) -> float:
    """Returns the log likelihood that the errors are a common multiple of those sizes, plus a rounding."""
    scales = np.hypot(sizes * np.mean(errors / sizes), rounding)
    return float(-np.sum(np.log(scales) + errors / scales))  # Laplace's distribution forgives a few outliers.


def _ninth_decile(values: Array) -> float:
    """Returns the ninth decile, but no more than the third largest value, since one or two may be faults."""
    known = values[~np.isnan(values)]
    rank = max(min(int(0.9 * known.size), known.size - 3), 0)
    return float(np.partition(known, rank)[rank]) if known.size else 0.0
