"""Says where the mismatches lie: a part never written, a pattern, a few scattered elements, or everywhere."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops import Conv, Pool
from kernelproof._report import Finding

from ...reference.tiling import widen
from ...reference.windows import in_layout
from ..band import bound_ratio
from ..findings import EVERYWHERE, axis_names, counted, position, wrong
from ..formats import is_float
from ..selection import same
from .failure import Failure
from .patterns import describe_positions, is_power_of_two, tail_block

_FLAT_WINDOW = 1 << 16  # of memory, searched for a period


@dataclass(frozen=True, eq=False)
class Location:
    failure: Failure

    def findings(self, cause_named: bool) -> list[Finding]:
        """Beside a named cause, only a pattern adds anything."""
        unwritten, region = self._unwritten(), self._region()
        scattered = self.count <= max(3 if self.mask.size > 2 * self.count else 1, self.mask.size // 20)
        isolated = self._isolated() if scattered and not region and not cause_named else None
        if cause_named and self.count == self.mask.size:
            return []
        tail_first = self._filler is not None or not region
        found = [finding for finding in ((unwritten, region) if tail_first else (region, unwritten)) if finding]
        if isolated and (self.count == 1 or not unwritten or "block" not in unwritten.details):
            found.insert(len(found) if unwritten and "block" in unwritten.details else 0, isolated)
        if found or cause_named:
            return found
        message = f"{self._share} are wrong, all over the output, and no known mistake reproduces them."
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

    @cached_property
    def _span(self) -> tuple[int, int]:
        """The flat offsets of the first mismatch and just past the last."""
        flat = self.mask.reshape(-1)
        for stop in range(flat.size, 0, -_FLAT_WINDOW):
            start = max(stop - _FLAT_WINDOW, 0)
            if flat[start:stop].any():
                break
        return int(flat.argmax()), start + int(np.flatnonzero(flat[start:stop])[-1]) + 1

    @cached_property
    def _hit(self) -> list[Array]:
        """For each axis, which positions hold a mismatch."""
        hit, rest = [], self.mask
        for _ in range(self.mask.ndim):
            hit.append(rest.reshape(len(rest), -1).any(axis=1))
            rest = rest.any(axis=0)
        return hit

    @cached_property
    def _filler(self) -> float | None:
        """The one value that all the mismatches hold, if there is one."""
        values = self.failure.sample.actual[self.failure.sample.bad]
        blank = values[0] == 0 or np.isnan(values[0])
        varied = len(np.unique(self.failure.sample.expected[self.failure.sample.bad])) > 1
        return float(values[0]) if same(values, values[:1]).all() and (blank or varied) else None

    def _unwritten(self) -> Finding | None:
        sample, actual, filler = self.failure.sample, self.failure.actual, self._filler
        unrelated = np.nan_to_num(np.abs(sample.error / sample.expected)[sample.bad], nan=np.inf)
        if filler is None and np.median(unrelated) < 0.25:
            return None
        holds = "stale values" if filler is None else f"{filler:g}"
        views = [("in memory", actual.size, self._span[0], self.count / (actual.size - self._span[0]), None)]
        for axis, (name, hit) in enumerate(zip(axis_names(self.failure.signature), self._hit, strict=True)):
            first = int(hit.argmax())
            views.append(
                (f"along {name}", len(hit), first, self.count / actual.size * len(hit) / (len(hit) - first), axis)
            )
        for where, size, first, density, along in views:
            block = tail_block(size, first)
            if filler is None:
                fits = density > 0.8 and size - first < block and (along is None or self.count > 1)
            else:
                tail = (
                    actual.reshape(-1)[first:]
                    if along is None
                    else actual[(slice(None),) * along + (slice(first, None),)]
                )
                fits = density > 0.2 and bool(same(widen(tail.flat[-4096:]), np.array(filler)).all())
                fits = fits and (density > 0.9 or bool(same(tail, np.array(filler)).all()))
            if first and fits:
                blocks = f", as if only whole blocks of {block} were done" if block > 1 else ""
                count = counted((size - first) * (actual.size // size), "element")
                message = f"The last {size - first:,} of {size:,} {where} ({count}) were never written and hold {holds}{blocks}."
                return wrong(
                    "unwritten", message, axis=along, start=first, count=self.count, block=block if blocks else None
                )
        if filler is None or (self.count < 2 and actual.size > 1) or (filler != 0 and self.count < 4):
            return None
        first_index = position(np.unravel_index(self._span[0], actual.shape))
        message = f"{self._share} hold {holds}, as if never written; the first is {first_index}."
        return wrong("unwritten", message, count=self.count, value=filler)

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
        signature, names = self.failure.signature, axis_names(self.failure.signature)
        filled = self.count / math.prod(int(np.count_nonzero(hit)) for hit in self._hit)
        confined = {}
        for axis, (name, hit) in enumerate(zip(names, self._hit, strict=True)):
            group = 0
            if name == "channel" and isinstance(signature.op, Conv) and 1 < signature.op.groups < len(hit):
                group = len(hit) // signature.op.groups
            pattern = None if hit.all() else describe_positions(name, hit, group)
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
        window = self.mask.reshape(-1)[:_FLAT_WINDOW]
        pattern = describe_positions("flat offset", window, 0, periodic_only=True) if window.any() else None
        if pattern and math.log2(pattern.rivals) + np.count_nonzero(window) * math.log2(pattern.share) < -12:
            return [pattern.text]
        return []

    def _border(self) -> list[str]:
        signature = self.failure.signature
        if not isinstance(signature.op, Conv | Pool):
            return []
        inner = []
        for axis in signature.geometry.axes:
            start, stop = -(-axis.before // axis.stride), (axis.size + axis.before - axis.span) // axis.stride + 1
            inner.append(slice(max(start, 1), max(min(stop, axis.outputs - 1), 0)) if axis.outputs > 2 else slice(None))
        interior = self.mask[in_layout(signature.geometry, (slice(None), slice(None), *inner))]
        unlikely = (1 - interior.size / self.mask.size) ** self.count < 2.0**-10
        return ["the border of the output"] if unlikely and not interior.any() else []

    def _isolated(self) -> Finding:
        offsets = np.sort(self.failure.scan.picks)[:8]
        places = np.transpose(np.unravel_index(offsets, self.mask.shape))
        listed = ", ".join(map(position, places[:3])) + (", ..." if self.count > 3 else "")
        bit = self._flipped_bit()
        flipped = "" if bit is None else f", with bit {bit} flipped"
        message = (
            f"{counted(self.count, 'scattered element')} {'is' if self.count == 1 else 'are'} wrong ({listed}){flipped}: "
            "a race or the hardware may be the cause."
        )
        return wrong("isolated", message, count=self.count, indices=places, flipped_bit=bit)

    def _flipped_bit(self) -> int | None:
        bad = self.failure.sample.take(np.flatnonzero(self.failure.sample.bad))
        stored = self.failure.actual[bad.index]
        if self.count > 8 or not is_float(stored.dtype) or not (np.abs(bad.error) > 1024 * bad.width).all():
            return None
        unsigned = np.dtype(f"u{stored.itemsize}")
        masks = (1 << np.arange(8 * stored.itemsize, dtype=unsigned))[:, None].astype(unsigned)
        mended = widen((stored.view(unsigned) ^ masks).view(stored.dtype))
        band = bad.band.map(lambda part: np.broadcast_to(part, mended.shape))
        fits = (bound_ratio(band, mended, bad.output) <= 1).all(axis=1)
        return int(fits.argmax()) if fits.any() else None
