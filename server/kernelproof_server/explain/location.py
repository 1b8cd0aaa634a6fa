"""Says where the mismatches lie: a part never written, a pattern, a few scattered elements, or everywhere."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ..arrays.tiling import widen
from ..compare.findings import EVERYWHERE, counted, position, wrong
from ..numerics.formats import is_float
from ..numerics.interval import bound_ratio
from .failure import Failure
from .patterns import describe_positions, is_power_of_two, span
from .unwritten import filler, unwritten

_FLAT_WINDOW = 1 << 16  # of memory, searched for a period


@dataclass(frozen=True, eq=False)
class Location:
    failure: Failure

    def findings(self, cause_named: bool) -> list[Finding]:
        """Beside a named cause, only a pattern adds anything."""
        if cause_named and self.count == self.mask.size:
            return []
        blank, region = unwritten(self.failure, self._span[0], self._hit), self._region()
        if cause_named and blank and "start" not in blank.details:
            blank = None
        in_order = (blank, region) if filler(self.failure) is not None or not region else (region, blank)
        found = [finding for finding in in_order if finding]
        tail = blank is not None and "start" in blank.details
        scattered = self.mask.size >= 8 and self.count <= max(min(3, self.mask.size // 4), self.mask.size // 20)
        if scattered and not region and not cause_named and (self.count == 1 or not tail):
            found.insert(len(found) if tail else 0, self._isolated())
        if found or cause_named:
            return found
        where = "all over the output" if self.count > 3 else f"from {self._first} on" if self.count > 1 else self._first
        message = f"No known mistake reproduces the errors in {self._share}, {where}."
        return [wrong("region", message, pattern=EVERYWHERE, count=self.count)]

    @property
    def mask(self) -> Array:
        return self.failure.mismatched

    @property
    def count(self) -> int:
        return self.failure.scan.stats.mismatches

    @property
    def _share(self) -> str:
        return f"{self.count:,} of {counted(self.mask.size, 'element')}"

    @property
    def _first(self) -> str:
        return position(np.unravel_index(self._span[0], self.mask.shape))

    @cached_property
    def _span(self) -> tuple[int, int]:
        """The flat offsets of the first mismatch and just past the last."""
        return span(self.mask.reshape(-1))

    @cached_property
    def _hit(self) -> list[Array]:
        """For each axis, which positions hold a mismatch."""
        hit, rest = [], self.mask
        while rest.ndim > 1:
            hit.append(np.asarray(rest.reshape(len(rest), -1).any(axis=1)))
            rest = np.asarray(rest.any(axis=0))
        return [*hit, rest]

    def _region(self) -> Finding | None:
        if self.count < 2 or self.count == self.mask.size:
            return None
        first, stop = self._span
        confined = self._confined_axes()
        parts = list(confined.values()) or self._flat_pattern() or self._border()
        aligned = first >= 32 and is_power_of_two(first) and stop - first > 1
        if not parts:
            return None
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
                dense = filled > 0.7 and self.count >= (2 if self.mask.size <= 64 else 4) and pattern.solid
                if by_chance < -12 or dense:
                    confined[axis] = pattern.text
        return confined

    def _flat_pattern(self) -> list[str]:
        first, stop = self._span
        size = self.mask.size
        if 2 * math.log2(size) + self.count * math.log2((stop - first) / size) < -12 or self.count == stop - first > 2:
            return [f"flat offsets {first:,} to {stop - 1:,}"]
        if self.count > 0.7 * size:
            return []
        window = self.mask.reshape(-1)[:_FLAT_WINDOW]
        pattern = describe_positions("flat offset", window, 0, periodic_only=True) if window.any() else None
        if pattern and math.log2(pattern.rivals) + np.count_nonzero(window) * math.log2(pattern.share) < -12:
            return [pattern.text]
        return []

    def _border(self) -> list[str]:
        if (inner := self.failure.rules.interior) is None:
            return []
        interior = self.mask[inner]
        unlikely = (1 - interior.size / self.mask.size) ** self.count < 2.0**-10
        return ["the border of the output"] if unlikely and not interior.any() else []

    def _isolated(self) -> Finding:
        offsets = np.sort(self.failure.scan.picks)[:8]
        places = np.transpose(np.unravel_index(offsets, self.mask.shape))
        listed = ", ".join(map(position, places[:3])) + (", ..." if self.count > 3 else "")
        bit = self._flipped_bit()
        flipped = "" if bit is None else f", with bit {bit} flipped"
        expectation = "One element is" if self.count == 1 else f"{self.count:,} scattered elements are"
        message = f"{expectation} wrong ({listed}){flipped}: a race or the hardware may be the cause."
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
