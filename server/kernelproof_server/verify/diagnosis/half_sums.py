"""Recognises sums kept in 16 bits, by replaying the usual ways of keeping them.

Rounding errors are as good as a fingerprint: only a replay that rounds the same partial sums correlates with them.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelproof import _dtypes
from kernelproof._dtypes import Array, DType

from ...reference.sums import sums_of
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..findings import imprecise
from ..formats import format_of
from ..partial_sums import in_blocks, orders
from ..sample import Sample
from ..scan import spread
from ..sums import SumSubject

_BLOCKS = (16, 32, 8, 4, 2, 64, 128, 256, 512, 1024)
_SPLITS = (2, 4, 8, 3, 16, 32)
_LANES = (2, 4, 8, 16, 32)
_STEPPED = 600  # the most roundings that are replayed one by one


class _Scheme(NamedTuple):
    text: str
    dtype: DType
    order: int
    parts: Callable[[Array], Array]  # from (element, term) to the parts that are rounded
    running: bool  # the parts are added up in 16 bits too
    fused: bool = False  # a part is not rounded before it is added
    bias_first: bool = False


@dataclass(frozen=True, eq=False)
class HalfSums:
    subject: SumSubject
    sample: Sample

    def identify(self, surely: bool) -> Cause | None:
        """`surely` asks for a match that no other mistake could give by chance."""
        if not self._best:
            return None
        rank, scheme = self._best
        totals = self._replay(scheme, self._all)
        predicted = self._values(self._all, totals)
        bad = self.sample.bad
        exact = (predicted == self.sample.actual) | (np.isnan(predicted) & np.isnan(self.sample.actual))
        if exact[bad].mean() >= 0.9 and exact.mean() >= 0.9:
            bits = self.sample.evidence(exact).sum()
            if surely and bits < math.log2(rank + 1) + 6:
                return None
        elif not self._correlates(predicted):
            return None
        message = f"The output matches sums kept in {scheme.dtype.name}, {scheme.text}; they should be kept in float32."
        finding = imprecise("half_accumulate", message, accumulator=scheme.dtype.name, scheme=scheme.text)
        noise = self._noise(totals)
        gain = max(2 * noise.max(initial=0), 10 * np.sqrt(np.mean(noise**2)) if noise.max(initial=0) < 0.02 else 0)
        return Cause(finding, self._with_gain(max(gain, 3 * format_of(scheme.dtype).unit)))

    def allowance(self) -> Arithmetic | None:
        """For a kernel that is allowed 16-bit sums but matches no scheme: its own typical noise, if that is plausible."""
        if not self._dtypes:
            return None
        return self._with_gain(min(10 * self._typical_error, 4 * self._worst_noise(self._dtypes[0]).max(initial=0)))

    def _with_gain(self, gain: float) -> Arithmetic:
        return replace(self.subject.arithmetic, half_accumulate=float(gain))

    @cached_property
    def _all(self) -> Array:
        return np.arange(len(self.sample.actual))

    @cached_property
    def _terms(self) -> Array:
        return self.subject.reference.terms(self.sample.index)

    @cached_property
    def _rows(self) -> list[Array]:
        return orders(self._terms)

    @cached_property
    def _total(self) -> Array:
        return np.asarray(self._rows[0].sum(axis=1))

    @cached_property
    def _magnitude(self) -> Array:
        return self.subject.magnitude(self.sample.index, sums_of(self._terms))

    @cached_property
    def _typical_error(self) -> float:
        """As a share of the magnitude, at the upper quartile."""
        divisor = self.subject.reference.divisor_at(self.sample.index)
        shares = np.abs(self.sample.error) * (1 if divisor is None else divisor) / self._magnitude
        shares = shares[self.sample.typical & np.isfinite(shares)]
        return float(np.quantile(shares, 0.75)) if shares.size else 0.0

    def _noise(self, totals: Array) -> Array:
        shares = np.abs(totals - self._total) / self._magnitude
        return np.asarray(shares[np.isfinite(shares)])

    def _worst_noise(self, dtype: DType) -> Array:
        totals = self._rows[0].astype(dtype).cumsum(axis=1, dtype=dtype)[:, -1].astype(np.float64)
        return np.append(self._noise(totals), 2 * format_of(dtype).unit)

    @cached_property
    def _dtypes(self) -> list[DType]:
        """The accumulators whose noise is of about the size seen."""
        if self.subject.term_count < 2 or self.subject.arithmetic.compute.bits > 24:
            return []
        rough = self.subject.term_count * 2 * format_of(_dtypes.BFLOAT16).unit
        halves = [_dtypes.FLOAT16, _dtypes.BFLOAT16][:: -1 if self.subject.data.name == "bfloat16" else 1]
        if self._typical_error > rough:
            return []
        return [
            dtype
            for dtype in halves
            if self._typical_error <= 3 * np.quantile(self._worst_noise(dtype), 0.9) + 2 * format_of(dtype).unit
            and (self._typical_error > format_of(dtype).unit / 64 or self.subject.arithmetic.output.bits <= 11)
        ]

    @cached_property
    def _best(self) -> tuple[int, _Scheme] | None:
        schemes = [scheme for dtype in self._dtypes for scheme in self._schemes(dtype)]
        bad = np.flatnonzero(self.sample.bad)
        probe = bad[spread(len(bad), 16 if self.subject.term_count < 1 << 16 else 2)]
        misfits = []
        for rank, scheme in enumerate(schemes):
            misfits.append(self._misfit(scheme, probe))
            if misfits[-1] == 0 and len(probe) > 4:
                return rank, scheme
        finalists = []
        for rank in np.argsort(misfits, kind="stable")[:3].tolist():
            scheme = schemes[rank]
            steps = scheme.parts(self._rows[scheme.order][:1]).shape[1]
            for fused in (False, True) if steps <= _STEPPED else (False,):
                for first in (
                    (False, True) if self.subject.reference.bias_at(self.sample.index) is not None else (False,)
                ):
                    variant = scheme._replace(running=True, fused=fused, bias_first=first) if fused or first else scheme
                    finalists.append((self._misfit(variant, bad), rank, variant))
        return min(finalists, key=lambda entry: entry[:2])[1:] if finalists else None

    def _misfit(self, scheme: _Scheme, which: Array) -> float:
        predicted, actual = self._values(which, self._replay(scheme, which)), self.sample.actual[which]
        left = np.fmin(np.abs((predicted - actual) / self.sample.error[which]), 1.5)
        return float(np.where(predicted == actual, 0, left).mean())

    def _values(self, which: Array, totals: Array) -> Array:
        index = tuple(axis[which] for axis in self.sample.index)
        return self.sample.output.round(self.subject.values_of(index, totals))

    def _replay(self, scheme: _Scheme, which: Array) -> Array:
        parts, dtype = scheme.parts(self._rows[scheme.order][which]), scheme.dtype
        bias = self.subject.reference.bias_at(self.sample.index) if scheme.bias_first else None
        if bias is not None:
            parts = np.column_stack([bias[which], parts])
        if scheme.fused:
            total = np.zeros(len(parts), dtype)
            for part in parts.T:
                total = (total + part).astype(dtype)
        elif scheme.running:
            total = parts.astype(dtype).cumsum(axis=1, dtype=dtype)[:, -1]
        else:
            total = parts.astype(dtype).astype(np.float64).sum(axis=1)
        return np.asarray(total.astype(np.float64) - (0 if bias is None else bias[which]))

    def _correlates(self, predicted: Array) -> bool:
        """Among the mismatches, and with a common factor set aside, since many mistakes give one."""
        sample = self.sample
        usable = np.flatnonzero(sample.bad & np.isfinite(sample.error + predicted) & (self._magnitude > 0))
        usable = usable[np.unique(sample.expected[usable], return_index=True)[1]]
        if len(usable) < 10:
            return False
        expected = sample.expected[usable]
        seen, replayed = sample.error[usable], predicted[usable] - expected
        if not 0.3 < np.median(np.abs(replayed)) / np.median(np.abs(seen)) < 3:
            return False
        seen, replayed = (errors - np.median(errors / expected) * expected for errors in (seen, replayed))
        agree = np.abs(seen - replayed) < 0.6 * np.abs(seen)
        return bool(agree.mean() >= min(0.25 + 2.2 / math.sqrt(len(usable)), 0.9))

    def _schemes(self, dtype: DType) -> Iterator[_Scheme]:
        count, channels = self.subject.term_count, self._terms.shape[1]
        for order in range(len(self._rows)):
            yield _Scheme("term by term", dtype, order, np.asarray, True)
        yield _Scheme("with each product rounded", dtype, 0, np.asarray, False)
        yield _Scheme("added in pairs", dtype, 0, functools.partial(_pairwise, dtype=dtype), False)
        for order in range(len(self._rows)):
            unit = channels if order and channels > 1 else count // channels if channels > 1 else self._terms.shape[-1]
            sizes = [unit, *_BLOCKS, *(unit * block for block in _BLOCKS[:5] if not order)]
            cuts = [np.arange(0, count, size) for size in sizes]
            for step in (1, unit):
                for splits in _SPLITS:
                    even, extra = divmod(count // step, splits)
                    cuts.append(step * np.arange(0, count // step, even + (extra > 0)))
                    cuts.append(step * np.unique(np.arange(splits) * even + np.minimum(np.arange(splits), extra)))
                    cuts.append(step * np.unique(np.arange(splits) * (count // step) // splits))
            for starts in {starts.tobytes(): starts[starts < count] for starts in cuts}.values():
                if 1 < len(starts) < count:
                    parts = functools.partial(np.add.reduceat, indices=starts, axis=1)
                    yield _Scheme(f"in {len(starts)} parts", dtype, order, parts, True)
                    if len(starts) > 2:
                        yield _Scheme(f"in {len(starts)} parts", dtype, order, parts, False)
            for lanes in _LANES:
                if 2 * lanes <= count:
                    for inner in (dtype, _dtypes.FLOAT64):
                        parts = functools.partial(_in_lanes, lanes=lanes, dtype=inner)
                        yield _Scheme(f"in {lanes} interleaved lanes", dtype, order, parts, False)


def _in_lanes(rows: Array, lanes: int, dtype: DType) -> Array:
    return np.asarray(in_blocks(rows, lanes).astype(dtype).cumsum(axis=1, dtype=dtype)[:, -1], np.float64)


def _pairwise(rows: Array, dtype: DType) -> Array:
    rows = rows.astype(dtype)
    while rows.shape[1] > 1:
        pairs = in_blocks(rows, 2)
        rows = pairs[..., 0] + pairs[..., 1]
    return rows.astype(np.float64)
