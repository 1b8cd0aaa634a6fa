"""Recognises Winograd and FFT convolution, whose errors follow the magnitude of a whole tile or plane."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...reference.conv import ConvReference
from ...reference.sums import sums_of
from ...reference.tiling import widen
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..findings import imprecise
from ..formats import FLOAT32, TF32, Format
from ..sums import SumSubject
from . import winograd
from .failure import Failure

# The most error of each algorithm, in roundings of the neighbourhood's magnitude: at the ninth decile, and ever.
_SMALL_TILES = (6, 24)
_LARGE_TILES = (48, 256)
_IN_TF32 = "The transformed operands are kept in TF32, as on a GPU unless torch.backends.cudnn.allow_tf32 is False."


@dataclass(frozen=True, eq=False)
class Transforms:
    failure: Failure
    subject: SumSubject
    reference: ConvReference

    def identify(self) -> Cause | None:
        for how, most in self._algorithms() if self._plausible else ():
            sample = self.failure.sample
            # The mismatches speak for the neighbourhoods that matter where typical ones are nearly empty.
            middle, upper = np.quantile(np.nan_to_num(self._shares[sample.bad], posinf=most), (0.5, 0.85))
            seen = max(24 * self._level(0.9), max(16 * middle, 6 * upper) * self._common)
            gain = min(max(seen, most / 10), most)
            if np.mean(self._shares[sample.bad] > gain) <= 0.25:
                in_tf32 = how.endswith(TF32.name) and not self.subject.arithmetic.tf32
                arithmetic = replace(self.subject.arithmetic, transform=gain)
                return Cause(_finding(how), arithmetic, imprecise("tf32", _IN_TF32) if in_tf32 else None)
        return None

    def allowance(self) -> Arithmetic | None:
        """For a kernel that may use a transform but shows no fingerprint: its own noise, if a transform can have it."""
        arithmetic = self.subject.arithmetic
        narrow = self._narrow if self.subject.data.bits < 24 or arithmetic.tf32 else None
        unit = narrow.unit if narrow else self._wide_unit
        if not self._plausible or self._level(0.9) > _LARGE_TILES[0] * unit:
            return None
        gain = max(128 * self._level(0.3), _LARGE_TILES[1] * self._wide_unit / 8)
        return replace(arithmetic, transform=min(gain, _LARGE_TILES[1] * unit))

    def _algorithms(self) -> Iterator[tuple[str, float]]:
        """Those that the typical errors fit, each with the most error that it can have."""
        level, unit, narrow = self._level(0.9), self._wide_unit, self._narrow
        if level <= _SMALL_TILES[0] * unit and self._fits_quiet_transform():
            yield "Winograd or FFT convolution", _LARGE_TILES[1] * unit
        geometry = self.reference.geometry
        period = winograd.error_period(geometry, self.failure.scan.marks)
        plain = all(axis.stride == axis.dilation == 1 for axis in geometry.axes)
        # The mismatches must be the tail of errors that all elements have, and not a fault on top of them.
        in_the_tail = np.median(self._shares[self.failure.sample.bad]) <= 16 * level
        if plain and in_the_tail and max(axis.taps for axis in geometry.axes) > 2:
            # With no period to go by, the less there is to see, or the fainter it is, the more is let through.
            inconclusive = self.failure.actual.size < 4096 or self.failure.scan.stats.max_bound_ratio < 4
            faint = min((48 if inconclusive else 12) * unit, 192 * self.subject.arithmetic.compute.unit)
            if level <= (4 * _LARGE_TILES[0] * unit if period else faint):
                yield "Winograd convolution", max(_LARGE_TILES[1] * unit, 32 * level)
        if narrow is None or max(axis.taps for axis in geometry.axes) < 2:
            return
        if (
            period == 4
            and in_the_tail
            and self.failure.actual.size >= 1024
            and narrow.unit / 4 <= level <= _LARGE_TILES[0] * narrow.unit
        ):
            yield f"Winograd convolution in {narrow.name}", _LARGE_TILES[1] * narrow.unit
        for tile, (typical, most) in ((2, _SMALL_TILES), (4, _LARGE_TILES)):
            if level <= typical * narrow.unit and self._follows_replay(tile, narrow):
                yield f"Winograd F({tile},3) in {narrow.name}", most * narrow.unit

    @property
    def _common(self) -> bool:
        return self.failure.scan.stats.mismatches > max(1, self.failure.actual.size / 200)

    def _fits_quiet_transform(self) -> bool:
        """Its errors are hardly above a direct sum's: if they break the bound only rarely, it is at small sums."""
        if np.median(self._shares[self.failure.sample.bad]) > _SMALL_TILES[1] * self._wide_unit:
            return False
        hidden_by_rounding = self.failure.sample.output.bits < 24 and self.failure.scan.stats.mismatches > 1
        if self._common or hidden_by_rounding:
            return True
        if not self._level(0.97):
            return False
        index = self.failure.sample.mismatches(8).index
        own = self.subject.magnitude(index, sums_of(self.reference.terms(index)))
        return bool(np.median(own / self.subject.neighbourhood.at(index)) < 0.5)

    @cached_property
    def _plausible(self) -> bool:
        """Checked before the neighbourhoods are computed, which reads all of x."""
        sample, x, w = self.failure.sample, self.reference.x, self.reference.w
        if not x.size or not w.size:
            return False
        errors = np.abs(sample.error[sample.bad & np.isfinite(sample.error)])
        typical_sum = math.sqrt(self.subject.term_count) * _glimpse(x) * _glimpse(w)
        scale = max(np.abs(sample.expected).max(initial=0, where=np.isfinite(sample.expected)), typical_sum)
        # Only a kernel that errs nearly everywhere can be keeping its transforms in a narrow type.
        dense = self._narrow and sample.bad[sample.typical].mean() > 0.01
        unit = self._narrow.unit / 8 if self._narrow and dense else self._wide_unit * 8
        return bool(errors.size and (not scale or np.median(errors) <= _LARGE_TILES[1] * unit * scale))

    @property
    def _wide_unit(self) -> float:
        """The rounding in the compute type that summing over the channels adds up to."""
        channels = self.reference.geometry.channels // self.reference.geometry.groups
        return self.subject.arithmetic.compute.unit * (2 + math.sqrt(channels) / 2)

    @property
    def _narrow(self) -> Format | None:
        data = self.subject.data
        return TF32 if data == FLOAT32 else data if data.bits < 24 else None

    @cached_property
    def _scale(self) -> Array:
        return self.subject.neighbourhood.at(self.failure.sample.index)

    @cached_property
    def _shares(self) -> Array:
        """Each error beyond the output's rounding, as a share of the neighbourhood's magnitude."""
        sample = self.failure.sample
        allowed = sample.output.ulp(sample.expected, 0.5) if sample.output.bits >= 24 else sample.width
        beyond = np.maximum(np.abs(sample.error) - allowed, 0)
        if self.subject.epilogue is None:
            return np.asarray(beyond / np.maximum(self._scale, np.abs(sample.expected)))
        sums = sums_of(self.reference.terms(sample.index))
        slope = np.abs(np.nan_to_num(self.subject.slope(sample.index, sums), nan=1))
        return np.asarray(beyond / slope / np.maximum(self._scale, np.abs(sums.total)))

    def _level(self, quantile: float) -> float:
        shares = self._shares[self.failure.sample.typical & np.isfinite(self._shares)]
        return float(np.quantile(shares, quantile)) if shares.size else 0.0

    def _follows_replay(self, tile: int, narrow: Format) -> bool:
        sample = self.failure.sample
        totals = winograd.replay(self.reference, sample.index, tile, narrow)
        if totals is None:
            return False
        predicted = self.subject.values_of(sample.index, totals) - sample.expected
        would_fail = sample.typical & (np.abs(predicted) > 2 * sample.width)
        if np.count_nonzero(would_fail & ~sample.bad) > 0.4 * np.count_nonzero(would_fail):
            return False
        predicted, error = predicted[sample.bad], sample.error[sample.bad]
        agree = (predicted * error > 0) & (np.abs(predicted) > np.abs(error) / 16)
        count, close = len(np.unique(error)), np.abs(predicted - error) < np.abs(error) / 4
        varied = abs(np.sign(error).mean()) < 0.8 and 0.2 < np.median(np.abs(predicted / error)) < 2
        return bool((varied and agree.mean() > 0.5 + 2.2 / math.sqrt(count)) or (count >= 4 and close.mean() > 0.9))


def _finding(algorithm: str) -> Finding:
    message = (
        f"The errors are those of {algorithm}, and follow the size of the neighbouring values; libraries pick such "
        "algorithms unasked (cuDNN, and PyTorch without oneDNN from batch 16)."
    )
    return imprecise("transform", message, algorithm=algorithm)


def _glimpse(tensor: Array) -> float:
    """The largest magnitude among a few thousand elements."""
    values = widen(tensor.flat[:: max(tensor.size // 4096, 1) | 1])
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
