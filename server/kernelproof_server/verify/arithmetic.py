"""The arithmetic that a kernel is assumed to use. The cheaper kinds are off unless found or allowed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from kernelproof._dtypes import Array
from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..reference.tiling import Index, Where, widen
from .band import Band
from .formats import FLOAT16, FLOAT32, Format, format_of

# Given some elements and their terms: their sums in the kernel's main order, then in those of a border or a tail.
Replay = Callable[[Index, Array], Iterator[Array]]
SAME_REPLAY = 1 / 64  # of its error: how far from a replay the kernel that it stands for can be


class Reach(Protocol):
    """What an algorithm's roundings can do to chosen sums, worked out from their own operands."""

    def replay(self, index: Index) -> Array: ...

    def likely_error(self, index: Index) -> Array: ...

    def possible_error(self, index: Index) -> Array: ...

    def at_its_noisiest(self) -> "Reach": ...


@dataclass(frozen=True)
class Arithmetic:
    compute: Format
    storage: Format  # a result may be rounded to it between named steps
    output: Format
    tf32: bool = False
    truncation: bool = False
    fast_math: bool = False
    narrow_steps: bool = False
    overflowing_steps: bool = False  # narrow steps may also overflow, which no `allow` accepts
    flushed_subnormals: bool = False
    half_accumulate: float = 0.0  # error allowed, as a share of a sum's own magnitude
    transform: Callable[[Where, Array], Array] | None = None  # error allowed in the sums there, given their totals
    replay: Replay | None = None
    reach: Reach | None = None
    operands: Callable[[Array], Array] | None = None  # a rounding that the inputs go through first
    bias_too: bool = True  # a Conv's bias goes through it as well

    @property
    def noisy(self) -> bool:
        """Whether its bound on a sum follows the kernel's own noise, which hides any finer rounding."""
        return bool(self.half_accumulate or self.transform)

    def load(self, values: Array) -> Array:
        return widen(values) if self.operands is None else self.operands(widen(values))

    def between_steps(self, band: Band, storage: Format) -> Band:
        """A result that a further step will read, perhaps after a trip through memory."""
        if self.compute.bits < 53:
            band = band.or_after(self.compute.round)
        if storage != self.compute:
            band = band.or_after(storage.round)
        return self._cheaply_stored(band, storage).or_flushed(self.compute)

    def as_output(self, band: Band) -> Band:
        """A final result. Its rounding to nearest is counted when it is compared."""
        if self.output.bits < self.storage.bits < self.compute.bits:  # cast down from the type that is due
            band = band.or_after(self.storage.round)
        return self._cheaply_stored(band, self.output)

    def _cheaply_stored(self, band: Band, format: Format) -> Band:
        if self.truncation:
            band = band.or_after(format.truncate)
        return band.or_flushed(FLOAT16) if self.flushed_subnormals else band


def default_arithmetic(signature: Signature[Any], output: Format, allow_tf32: bool) -> Arithmetic:
    compute, promised = format_of(signature.compute_dtype), format_of(signature.outputs[0].dtype)
    op = signature.op
    tf32 = (
        isinstance(op, Conv) and format_of(signature.data_dtype) == FLOAT32 and (op.precision == "tf32" or allow_tf32)
    )
    return Arithmetic(compute, compute if promised.holds(compute) else promised, output, tf32)
