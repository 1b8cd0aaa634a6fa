"""Tells the judge what a Softmax computes, and how its kernels go wrong."""

import math
from collections.abc import Iterator
from functools import cached_property

from ...compare import causes
from ...compare.findings import counted, wrong
from ...explain.sampled.rules import Variant
from ..rows.blocks import block_sizes, padded_lengths, whole_blocks
from ..rows.rules import RowRules
from .reference import SoftmaxReference


class SoftmaxRules(RowRules):
    @cached_property
    def reference(self) -> SoftmaxReference:
        op = self.signature.op
        return SoftmaxReference(self.input(0), op.axis, op.log, self.signature.outputs[0].dtype)

    def features(self) -> frozenset[str]:
        return frozenset({"sum", "approximable"} if self.reference.log else {"sum"})

    def variants(self) -> Iterator[Variant]:
        x, due, log = self.reference.x, self.reference.axis, self.reference.log
        length = x.shape[due]
        for format in filter(None, (self.roundings.compute, self.narrow)):
            message = f"The output matches exp(x) with no maximum subtracted, which leaves the range of {format.name}."
            yield self.variant(wrong("overflow", message), unshifted=format)
        for padded in padded_lengths(length):
            zeros = counted(padded - length, "zero")
            message = f"The output matches rows with {zeros} of padding in their sums; pad with -inf."
            yield self.variant(wrong("padding", message, count=padded - length), padding=padded - length)
        for kept in whole_blocks(length):
            which = f"the last {length - kept} of {length} values from each row's sum"
            yield self.variant(causes.dropped_terms(which, start=kept, stop=length), summed=kept)
        message = "A row that starts with a block of -inf is NaN: its running maximum is -inf, and -inf - -inf is NaN."
        for block in (1, *block_sizes(length)):
            yield self.variant(wrong("nan", message), first_block=block)
        yield self.variant(causes.parameter("log", not log, log), log=not log)
        for axis in (axis for axis in range(x.ndim) if axis != due):
            yield self.variant(causes.parameter("axis", axis, due), axis=axis)
        message = "The output matches powers of 2 in place of powers of e: the factor log2(e) is missing."
        yield self.variant(wrong("other_function", message), factor=math.log(2))

    def weak_inputs(self) -> Iterator[str]:
        yield from super().weak_inputs()
        if self.shape[self.reference.axis] == 1:
            yield "Each row has one value, so the answer does not depend on it."
