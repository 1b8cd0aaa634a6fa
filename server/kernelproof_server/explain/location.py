"""Says where the mismatches lie: a part never written, a pattern, a few scattered elements, or everywhere."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ..arrays.tiling import split, widen
from ..compare.findings import EVERYWHERE, counted, position, wrong
from ..compare.ratio_codes import AT_BOUND
from ..numerics.formats import is_float
from ..numerics.interval import bound_ratio
from .failure import Failure
from .input_range import InputRange
from .patterns import describe_positions, span
from .unwritten import filler, unwritten

_PART = 1 << 22  # elements that are masked at a time
_FLAT_WINDOW = 1 << 16  # of memory, searched for a period
_LARGE_ERROR = 16  # bounds; rounding is a likelier cause of smaller errors than a race is
_BY_CHANCE = -12  # A pattern is reported if the log2 of its odds of fitting by chance is below this.


@dataclass(frozen=True, eq=False)
class Location:
    failure: Failure
    inputs: InputRange

    def findings(self, cause_named: bool) -> list[Finding]:
        """Returns the findings that locate the mismatches. If their cause is named, only a pattern is reported."""
        if cause_named and self.count == self.codes.size:
            return []
        blank, region = unwritten(self.failure, self._span[0], self._hit), self._region()
        if cause_named and blank and "start" not in blank.details:
            blank = None
        in_order = (blank, region) if filler(self.failure) is not None or not region else (region, blank)
        found = [finding for finding in in_order if finding]
        if cause_named:
            return found
        tail = blank is not None and "start" in blank.details
        if by_input := self._by_input(beside_a_pattern=tail or region is not None):
            # A value that stands in for the results of certain inputs was written.
            return [*found, by_input] if tail else [by_input, *filter(None, [region])]
        scattered = self.codes.size >= 8 and self.count <= max(min(3, self.codes.size // 4), self.codes.size // 20)
        if scattered and not region and (self.count == 1 or not tail):
            found.insert(len(found) if tail or self.count > 3 else 0, self._isolated())
        if found:
            return found
        where = "all over the output" if self.count > 3 else f"from {self._first} on" if self.count > 1 else self._first
        message = f"No known mistake reproduces the errors in {self._share}, {where}.{self._where_tight}"
        return [wrong("region", message, pattern=EVERYWHERE, count=self.count)]

    def _by_input(self, beside_a_pattern: bool) -> Finding | None:
        """A wrong row or channel may have results or a broadcast input of its own, and those are not to blame."""
        shared = self.inputs.shared
        if shared and beside_a_pattern and (shared.quantity.is_result or "value" in shared.details):
            return None
        return self.inputs.finding()

    @property
    def _where_tight(self) -> str:
        shared = self.inputs.shared
        return f" They exceed the bound {shared.where}, and would not show elsewhere." if shared else ""

    @property
    def codes(self) -> Array:
        return self.failure.scan.codes

    @property
    def count(self) -> int:
        return self.failure.scan.stats.mismatches

    @property
    def _share(self) -> str:
        return f"{self.count:,} of {counted(self.codes.size, 'element')}"

    @property
    def _first(self) -> str:
        return position(np.unravel_index(self._span[0], self.codes.shape))

    @cached_property
    def _span(self) -> tuple[int, int]:
        """Returns the flat offsets of the first mismatch and of the element just past the last."""
        flat = self.codes.reshape(-1)
        parts = [part for (part,) in split(flat.shape, _PART) if flat[part].max() > AT_BOUND]
        first, last = parts[0], parts[-1]
        return first.start + span(flat[first] > AT_BOUND)[0], last.start + span(flat[last] > AT_BOUND)[1]

    @cached_property
    def _hit(self) -> list[Array]:
        """Marks, for each axis, the positions that hold a mismatch."""
        hit = [np.zeros(size, bool) for size in self.codes.shape]
        for box in split(self.codes.shape, _PART):
            rest = self.failure.mismatched(box)
            for positions, side in zip(hit, box, strict=True):
                positions[side] |= rest.reshape(len(rest), -1).any(axis=1) if rest.ndim > 1 else rest
                rest = np.asarray(rest.any(axis=0))
        return hit

    def _region(self) -> Finding | None:
        if self.count < 2 or self.count == self.codes.size:
            return None
        first, stop = self._span
        confined = self._confined_axes()
        parts = list(confined.values()) or self._flat_pattern() or self._border()
        if not parts:
            return None
        aligned = first >= 32 and first.bit_count() == 1 and stop - first > 1
        suffix = f"; the first is at offset {first:,}, a power of two" if aligned else ""
        message = f"The {self.count:,} mismatches lie only in {' and '.join(parts)}{suffix}."
        return wrong("region", message, pattern=parts, axes=list(confined), first_offset=first, count=self.count)

    def _confined_axes(self) -> dict[int, str]:
        names = self.failure.signature.axis_names
        filled = self.count / math.prod(int(np.count_nonzero(hit)) for hit in self._hit)
        confined = {}
        for axis, (name, hit) in enumerate(zip(names, self._hit, strict=True)):
            pattern = None if hit.all() else describe_positions(name, hit, self.failure.rules.group_size(axis))
            if pattern:
                by_chance = math.log2(pattern.rivals) + self.count * math.log2(pattern.share)
                dense = filled > 0.7 and self.count >= (2 if self.codes.size <= 64 else 4) and pattern.solid
                if by_chance < _BY_CHANCE or dense:
                    confined[axis] = pattern.text
        return confined

    def _flat_pattern(self) -> list[str]:
        first, stop = self._span
        size = self.codes.size
        if (
            2 * math.log2(size) + self.count * math.log2((stop - first) / size) < _BY_CHANCE
            or self.count == stop - first > 2
        ):
            return [f"flat offsets {first:,} to {stop - 1:,}"]
        if self.count > 0.7 * size:
            return []
        window = self.codes.reshape(-1)[:_FLAT_WINDOW] > AT_BOUND
        pattern = describe_positions("flat offset", window, 0, periodic_only=True) if window.any() else None
        if pattern and math.log2(pattern.rivals) + np.count_nonzero(window) * math.log2(pattern.share) < _BY_CHANCE:
            return [pattern.text]
        return []

    def _border(self) -> list[str]:
        if (inner := self.failure.rules.interior) is None:
            return []
        interior = self.codes[inner]
        unlikely = (1 - interior.size / self.codes.size) ** self.count < 2.0**-10
        return ["the border of the output"] if unlikely and interior.max(initial=0) <= AT_BOUND else []

    def _isolated(self) -> Finding:
        offsets = np.sort(self.failure.scan.picks)[:8]
        places = np.transpose(np.unravel_index(offsets, self.codes.shape))
        listed = ", ".join(map(position, places[:3])) + (", ..." if self.count > 3 else "")
        bit = self._flipped_bit()
        flipped = "" if bit is None else f", with bit {bit} flipped"
        subject = "One element is" if self.count == 1 else f"{self.count:,} scattered elements are"
        large = bit is not None or self.failure.scan.stats.max_bound_ratio > _LARGE_ERROR
        guess = ": a race or the hardware may be the cause" if large and not self.inputs.shared else ""
        message = f"{subject} wrong ({listed}){flipped}{guess}.{self._where_tight}"
        return wrong("isolated", message, count=self.count, indices=places, flipped_bit=bit)

    def _flipped_bit(self) -> int | None:
        bad = self.failure.sample.take(np.flatnonzero(self.failure.sample.bad))
        stored = self.failure.actual[bad.index]
        if self.count > 8 or not is_float(stored.dtype):
            return None
        unsigned = np.dtype(f"u{stored.itemsize}")
        masks = (1 << np.arange(8 * stored.itemsize, dtype=unsigned))[:, None].astype(unsigned)
        mended = widen((stored.view(unsigned) ^ masks).view(stored.dtype))
        interval = bad.interval.map(lambda part: np.broadcast_to(part, mended.shape))
        fits = (bound_ratio(interval, mended, bad.output) <= 1).all(axis=1)
        by_chance = np.prod(4 * bad.width / np.abs(bad.error))
        return int(fits.argmax()) if fits.any() and by_chance < 0.02 else None
