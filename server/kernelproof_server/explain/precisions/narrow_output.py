"""Recognises results in a narrower type than is due, or results of inputs that were cast down."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...compare import causes
from ...compare.causes import Cause
from ...families.selection import TermSelection
from ...numerics.arithmetic import Arithmetic
from ...numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Format, format_of
from .fast_math import fast_math
from .rounding import Rounding

_NEARLY_ALL, _MOST = 0.97, 0.6  # the shares of the mismatches that it must explain before known mistakes, and after


class NarrowOutput(Rounding):
    kind = "narrow_output"

    def reproduced(self) -> Cause | None:
        narrow = self._closest(_NEARLY_ALL)
        # A function that is good to 11 bits can be the very same as one rounded to float16.
        fast = fast_math(self.failure, proven=True) if narrow and not self.allowed else None
        if not narrow or not fast:
            return narrow
        return fast if "fast_math" in self.failure.allow else narrow._replace(also=fast.finding)

    def resembled(self) -> Cause | None:
        narrow = self._closest(_MOST)
        # Sums that are kept in 16 bits have short values too.
        sums = self.failure.precisions["half_accumulate"]
        return None if narrow and not (self.allowed or self.arithmetic.half_accumulate) and sums.resembled() else narrow

    def _closest(self, share: float) -> Cause | None:
        sample, signature = self.few.sample, self.failure.signature
        due, data = format_of(signature.outputs[0].dtype), format_of(signature.data_dtype)
        if (
            max(due.bits, data.bits) <= BFLOAT16.bits
            or not sample.actual[sample.bad & np.isfinite(sample.actual)].any()
        ):
            return None  # Zeros and infinities show no precision.
        best, fewest = None, len(sample.bad) + 1
        biased = self.products is not None and self.products.has_bias
        for narrow, how, way in self._narrower(due, data):
            for arithmetic in (way, replace(way, bias_too=False)) if biased and way.operands else (way,):
                if share > _MOST and sample.few_distinct and arithmetic.output != narrow:
                    continue  # So few values fit by chance, and known mistakes go first.
                if fewest and self.explains(arithmetic, share) and (left := self.left_under(arithmetic)) < fewest:
                    finding = causes.narrow_output(narrow, due if due.bits > narrow.bits else data, how)
                    best, fewest = Cause(finding, arithmetic), left
        return best

    def _narrower(self, due: Format, data: Format) -> Iterator[tuple[Format, str, Arithmetic]]:
        sample, arithmetic = self.few.sample, self.arithmetic
        for narrow in (BFLOAT16, FLOAT16, FLOAT32):
            if narrow.bits >= due.bits:
                if narrow.bits < data.bits and self._inputs_may_be_cast(narrow):  # as under autocast
                    yield narrow, "computed from inputs cast down to it", replace(arithmetic, operands=narrow.round)
                continue
            stored = (narrow.round(sample.actual) == sample.actual) | np.isnan(sample.actual)
            if self.few.lone:  # on integer data, nearly any value is short
                stored &= ~sample.bad | (narrow.round(sample.expected) == sample.actual)
            if stored[sample.bad].mean() >= 0.8 and stored.mean() >= 0.9 and sample.actual[stored].any():
                cheaper = replace(arithmetic, compute=FLOAT32, storage=narrow, output=narrow)
                yield narrow, "cast up afterwards", cheaper
                if narrow.bits < data.bits:
                    yield narrow, "computed from inputs cast down to it", replace(cheaper, operands=narrow.round)
            elif narrow.bits < data.bits and self._inputs_may_be_cast(narrow):
                yield narrow, "computed from inputs cast down to it", replace(arithmetic, operands=narrow.round)

    def _inputs_may_be_cast(self, narrow: Format) -> bool:
        """Returns whether the errors could come from inputs that were cast down to `narrow`."""
        if not self.few.widespread or isinstance(self.few.expectation, TermSelection):
            return False  # A selection's result would be narrow too.
        if self.arithmetic.noisy or self.arithmetic.fast_math:  # so wide a bound admits any operands
            return False
        if self.few.scan.stats.mismatches == 1 < self.few.actual.size:
            return False
        if narrow == FLOAT16 and self.arithmetic.output != FLOAT16:
            return self.products is None  # In a sum of products with a wide result, float16 operands are TF32.
        return self.error_in_terms < 2 * narrow.unit
