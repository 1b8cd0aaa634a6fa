"""Recognises Winograd and FFT convolution, whose errors follow the magnitude of a whole tile or plane."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array

from ...reference.conv import ConvReference
from ...reference.windows import channels_first, channels_first_view, in_layout
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..findings import imprecise
from ..formats import FLOAT32, TF32, Format
from ..sums import SumSubject
from .failure import Failure

# F(2, 3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": input, filter and output.
_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]], float)
_FILTER = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]], float)

_STEPS_PER_OCTAVE = 16  # of a mark


@dataclass(frozen=True, eq=False)
class Transforms:
    failure: Failure
    subject: SumSubject
    reference: ConvReference

    def identify(self) -> Cause | None:
        arithmetic, sample = self.subject.arithmetic, self.failure.sample
        if not self._plausible:
            return None
        unit, few = arithmetic.compute.unit, sample.bad.size < 64 and self.failure.actual.size < 256
        quiet = (12 + 2 * math.sqrt(self.subject.term_count)) * unit
        narrow = self._narrow_format
        if self._level <= quiet:
            how = "a Winograd or FFT"
        elif self._level <= 64 * max(quiet, narrow.unit if narrow else 0) and self._period:
            how = f"a Winograd (errors repeat every {self._period} outputs)"
        elif few and self._level <= 8 * quiet:
            how = "a Winograd or FFT"
        elif narrow and self._level <= 8 * narrow.unit and self._follows_small_tiles(narrow):
            how = f"a Winograd F(2,3), {narrow.name},"
        else:
            return None
        allowance = self.allowance()
        if allowance is None or sample.under(self.subject.under(allowance)).bad.sum() > 0.25 * sample.bad.sum():
            return None
        message = (
            f"The errors are those of {how} algorithm, and follow the size of the neighbouring values; libraries pick "
            "these unasked (cuDNN, and PyTorch without oneDNN from batch 16)."
        )
        return Cause(imprecise("transform", message, period=self._period), allowance)

    def allowance(self) -> Arithmetic | None:
        """A multiple of the kernel's own typical noise, up to what a transform can have."""
        arithmetic = self.subject.arithmetic
        if not self._plausible:
            return None
        narrow = self._narrow_format if self.subject.data.bits < 24 or arithmetic.tf32 or self._period else None
        limit = 4096 * arithmetic.compute.unit if narrow is None else (256 if self._period else 24) * narrow.unit
        floor = (512 if self._period or self._uneven else 64) * arithmetic.compute.unit
        return replace(arithmetic, transform=min(max(16 * self._level, floor), limit))

    @cached_property
    def _plausible(self) -> bool:
        """Checked before the neighbourhoods are computed, which reads all of x."""
        sample = self.failure.sample
        if not self.reference.x.size or max(axis.taps for axis in self.reference.geometry.axes) < 2:
            return False
        finite = sample.typical & np.isfinite(sample.error)
        limit = (
            4096 * self.subject.arithmetic.compute.unit
            if self._narrow_format is None
            else 64 * self._narrow_format.unit
        )
        return bool(
            finite.any()
            and np.median(np.abs(sample.error[finite]))
            <= limit * np.abs(sample.expected[finite]).max() + self._least_scale
        )

    @property
    def _least_scale(self) -> float:
        """Where the right answer is all zeros, it gives no scale to compare with."""
        return math.inf if not self.failure.sample.expected[self.failure.sample.typical].any() else 0.0

    @property
    def _narrow_format(self) -> Format | None:
        data = self.subject.data
        return TF32 if data == FLOAT32 else data if data.bits < 24 else None

    @cached_property
    def _scale(self) -> Array:
        sample = self.failure.sample
        return np.asarray(np.fmax(self.subject.neighbourhood.at(sample.index), np.abs(sample.expected)))

    @cached_property
    def _uneven(self) -> bool:
        """Whether some neighbourhoods are so much larger than others that typical errors say little of theirs."""
        return bool(self._scale.max() > 4 * np.median(self._scale))

    @cached_property
    def _level(self) -> float:
        """The error beyond the output's rounding, as a share of the neighbourhood's magnitude, at the ninth decile."""
        sample = self.failure.sample
        shares = np.maximum(np.abs(sample.error) - sample.output.ulp(sample.expected, 0.5), 0) / self._scale
        shares = shares[sample.typical & np.isfinite(shares)]
        return float(np.quantile(shares, 0.9)) if shares.size else 0.0

    @cached_property
    def _period(self) -> int | None:
        """Winograd's larger tiles err more at some positions than at others, alike along each transformed axis."""
        geometry = self.reference.geometry
        marks = channels_first_view(geometry, self.failure.scan.marks)[:8, :64]
        marks = marks[(slice(None), slice(None), *[slice(240 if marks.ndim == 3 else 24)] * (marks.ndim - 2))]
        marks = np.minimum(marks, 0x7000)
        axes = [n for n, axis in enumerate(geometry.axes, 2) if axis.taps > 1 and axis.outputs >= 4]
        for period in (4, 6, 3):
            contrasts = [_contrast(marks, axis, period) for axis in axes[-2:] if marks.shape[axis] >= period]
            if contrasts and all(0.4 < contrast < 4 for contrast in contrasts):
                return period
        return None

    def _follows_small_tiles(self, narrow: Format) -> bool:
        """F(2, 3) errs evenly, so it is told from noise by replaying the rounding of its transformed operands."""
        geometry, sample = self.reference.geometry, self.failure.sample
        if any(axis.taps not in (1, 3) or axis.stride > 1 or axis.dilation > 1 for axis in geometry.axes):
            return False
        batch, filters, *outputs = channels_first(geometry, sample.index)
        tiles = tuple(axis._replace(taps=4, stride=2) if axis.taps == 3 else axis for axis in geometry.axes)
        starts = [
            output // 2 if axis.taps == 3 else output for axis, output in zip(geometry.axes, outputs, strict=True)
        ]
        reader = replace(self.reference, geometry=geometry._replace(axes=tiles))
        x, w, _ = reader.operands(in_layout(geometry, (batch, filters, *starts)))
        wide = [
            (n, output % 2) for n, (axis, output) in enumerate(zip(tiles, outputs, strict=True), 2) if axis.taps == 4
        ]
        for axis, _ in wide:
            x, w = (
                np.moveaxis(np.tensordot(part, matrix, (axis, 1)), -1, axis)
                for part, matrix in ((x, _INPUT), (w, _FILTER))
            )
        products = (narrow.round(np.ascontiguousarray(x)) * narrow.round(np.ascontiguousarray(w))).sum(
            axis=1, keepdims=True
        )
        for axis, phase in wide:
            shape = [len(phase) if n == 0 else 4 if n == axis else 1 for n in range(products.ndim)]
            products = products * _OUTPUT[phase].reshape(shape)
        predicted = self.subject.values_of(sample.index, products.reshape(len(batch), -1).sum(axis=1)) - sample.expected
        usable = np.isfinite(predicted + sample.error) & (predicted != 0)
        agree = np.count_nonzero(np.sign(predicted[usable]) == np.sign(sample.error[usable]))
        count = len(np.unique(sample.expected[usable]))
        return bool(count >= 16 and agree / np.count_nonzero(usable) > 0.5 + 1.9 / math.sqrt(count))


def _contrast(marks: Array, axis: int, period: int) -> float:
    """In octaves, between the typical errors at the best and worst positions of a period; 0 if it may be chance."""
    others = tuple(other for other in range(marks.ndim) if other != axis)
    phases = np.arange(marks.shape[axis]) % period
    counts = np.bincount(phases, np.count_nonzero(marks, axis=others))
    means = np.bincount(phases, marks.sum(axis=others, dtype=np.int64)) / counts / _STEPS_PER_OCTAVE
    contrast = float(means.max() - means.min())
    return contrast if contrast * math.sqrt(counts.min()) > 9 else 0.0
