"""Finds mistakes that keep the right values, but scale them all alike or store them in the wrong places."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT16, Array
from kernelproof._report import Finding

from ..arrays.quantiles import distinct, median
from ..arrays.tiling import Index, widen
from ..compare import causes
from ..compare.findings import wrong
from ..compare.sample import Sample
from ..families.selection import TermSelection
from ..numerics.formats import format_of
from ..numerics.interval import Interval, bound_ratio
from ..numerics.sums import LONG_SUM
from .failure import Failure, Hypothesis

_LONGEST_SHIFT = 1 << 14  # how far from its place a shifted value is looked for
_MOST_PERMUTED_AXES = 5
_LIKE_NCHW8C = "with each block innermost, as in nChw8c"

BLOCKS = (4, 8, 16, 32, 64)
# The bits of each of these types are mistaken for those of the other.
SAME_SIZE = {
    np.dtype(one): np.dtype(other)
    for pair in ((FLOAT16, BFLOAT16), (np.int8, np.uint8))
    for one, other in (pair, pair[::-1])
}

# A placement gives the flat offset to which each element's value went, negative if it fell off the end.
Placement = Callable[[Index], Array]


def with_scale(failure: Failure, mistakes: Iterable[Hypothesis]) -> Iterator[Hypothesis]:
    """Adds a common factor to the mistakes. It goes last on values of one sign, where many mistakes resemble it."""
    expectation, sample = failure.expectation, failure.sample
    both_signs = abs(np.sign(sample.expected).mean()) < 0.5 and not sample.few_distinct
    first = (both_signs and expectation.expression is None) or isinstance(expectation, TermSelection)
    scales = _scale_mistakes(failure) if failure.widespread else iter(())
    yield from itertools.chain(scales, mistakes) if first else itertools.chain(mistakes, scales)


def _scale_mistakes(failure: Failure) -> Iterator[Hypothesis]:
    sample, few = failure.sample, failure.sample.mismatches(7)
    if (
        few.near(few.expected * median(few.actual / few.expected)).mean() < 0.5
        and len(few.actual) == 7
        and not sample.one_way
    ):
        return
    usable = np.isfinite(sample.error) & (np.abs(sample.expected) > 8 * sample.width)
    for part in (usable & (sample.typical | ~sample.bad), usable & sample.bad):
        if not part.any() or not (part & sample.bad).any():
            continue
        ratios, uncertainties = (sample.actual / sample.expected)[part], (sample.width / np.abs(sample.expected))[part]
        sharp = uncertainties <= 4 * median(uncertainties)
        witnesses = distinct(sample.expected[part][sharp])
        factor, uncertainty = median(ratios[sharp]), median(uncertainties) / math.sqrt(witnesses)
        for digits in range(1, 16):  # the shortest number that fits; each digit is a choice among ten
            short = float(f"{factor:.{digits}g}")
            if abs(short - factor) <= uncertainty * abs(factor) and short != 1:
                break
        significant = len(f"{short - 1:.{digits}g}".strip("-0.")) if abs(short - 1) < 0.1 else digits
        many = np.count_nonzero(part) >= 4 or failure.expectation.term_count > LONG_SUM  # Long sums come in few.
        plain = significant == 1 and abs(short - 1) > 0.005  # any lone value is some factor times the right one
        # The elements that pass say nothing for a factor that is too faint to fail them.
        faint = np.count_nonzero(part & sample.bad) < min(4, np.count_nonzero(part) / 2)
        if short not in (0, 1) and not faint and math.isfinite(short) and (many or plain or witnesses > 2):
            yield Hypothesis(causes.scale(short), _scaled(short), 1 / 4 if many else 4 * 10.0**significant)


def layout_mistake(failure: Failure) -> Finding | None:
    """Looks for the sample's expected values at other places in the output, so nothing is recomputed."""
    sample, probe = failure.sample, failure.sample.mismatches(6)
    due = sample.expected[sample.bad & np.isfinite(sample.expected)]
    if not due.size or np.ptp(due) <= 16 * median(probe.width) or (np.abs(probe.error) < 4 * probe.width).all():
        return None
    candidates = [*_permutations(failure), *_shifts(failure, probe), *_packings(failure)]
    offsets = np.array([place(probe.index) for _, place, _ in candidates]).reshape(-1, len(probe.actual))
    inside = (offsets >= 0) & (offsets < failure.actual.size)
    distance = np.abs(widen(failure.actual.flat[offsets * inside]) - probe.expected)
    far = inside & (distance > 4 * probe.width + 0.1 * np.abs(probe.error))
    for finding, place, rivals in itertools.compress(candidates, far.mean(axis=1) <= 0.2):
        targets = place(sample.index)
        found, inside = _found(failure.actual, sample, targets)
        # A value that has moved is out of place where it landed; an equal value that belongs there shows nothing.
        telling = found & inside & (targets != np.ravel_multi_index(sample.index, failure.actual.shape))
        telling &= (sample.expected != 0) & failure.mismatched(np.unravel_index(targets * inside, failure.actual.shape))
        enough = (
            sample.evidence(telling).sum() >= 8 + math.log2(rivals) and len(np.unique(sample.expected[telling])) > 1
        )
        if enough and found.mean() >= 0.99 and min(inside.mean(), inside[sample.bad].mean()) >= 0.4:
            return finding
    return None


def encoding_mistake(failure: Failure) -> Finding | None:
    """Finds that the output's bits are the right values in another encoding."""
    sample, stored = failure.sample, failure.actual[failure.sample.index]
    readings = {"with their bytes swapped": stored.byteswap()} if stored.itemsize > 1 else {}
    if (other := SAME_SIZE.get(stored.dtype)) is not None:
        readings[f"as the bits of {other.name}, not of {stored.dtype.name}"] = stored.view(other)
    for how, read in readings.items():
        coarser = min(format_of(read.dtype), sample.output, key=lambda each: each.bits)
        right = bound_ratio(sample.interval, widen(read), coarser) <= 2
        closer = ~(np.abs(widen(read) - sample.expected) > np.abs(sample.error) / 4)[sample.bad]
        if right.mean() > 0.95 and closer.mean() > 0.9 and sample.evidence(right).sum() >= 8:
            return wrong("layout", f"The right values are stored {how}.")
    return None


def _packings(failure: Failure) -> Iterator[tuple[Finding, Placement, float]]:
    """Yields the ways in which accelerators pack a tensor: in blocks of an axis, in pairs, or with padded rows."""
    shape, names = failure.actual.shape, failure.signature.axis_names
    for axis, block in blockings(shape):
        message = f"The right values are stored in blocks of {block} along {names[axis]}, {_LIKE_NCHW8C}."
        yield wrong("layout", message, axis=axis, block=block), _in_blocks(shape, axis, block), 16
    if failure.actual.itemsize < 4:
        finding = wrong("layout", "The right values are stored with the two of each pair swapped.")
        yield finding, lambda index: np.ravel_multi_index(index, shape) ^ 1, 1
    rounded_up = (-(-shape[-1] // block) * block for block in (*BLOCKS, 128))
    for pitch in {*rounded_up, *shape[-2:]} - {shape[-1]} if len(shape) > 1 else ():
        message = f"The right values are stored with {pitch} elements from one row to the next, not {shape[-1]}."
        yield wrong("layout", message, pitch=pitch), _with_pitch(shape, pitch), 8


def blockings(shape: Shape) -> Iterator[tuple[int, int]]:
    """Yields each axis and block size for which moving the blocks innermost changes the order."""
    for axis, block in itertools.product(range(len(shape) - 1), BLOCKS):
        if shape[axis] > block and not shape[axis] % block and math.prod(shape[axis + 1 :]) > 1:
            yield axis, block


def _in_blocks(shape: Shape, axis: int, block: int) -> Placement:
    blocked = (*shape[:axis], shape[axis] // block, *shape[axis + 1 :], block)
    return lambda index: np.ravel_multi_index(
        (*index[:axis], index[axis] // block, *index[axis + 1 :], index[axis] % block), blocked
    )


def _with_pitch(shape: Shape, pitch: int) -> Placement:
    return lambda index: np.ravel_multi_index(index[:-1], shape[:-1]) * pitch + index[-1]


def _scaled(factor: float) -> Callable[[Sample], Interval]:
    return lambda sample: sample.interval.scaled(factor).widened(abs(factor) * sample.output.ulp(sample.expected, 0.5))


def _found(actual: Array, sample: Sample, offsets: Array) -> tuple[Array, Array]:
    inside = (offsets >= 0) & (offsets < actual.size)
    there = widen(actual.flat[offsets * inside])
    matches = bound_ratio(sample.interval, there, sample.output) <= 2
    matches |= np.abs(there - sample.expected) < 0.05 * min(
        median(np.abs(sample.error[sample.bad])), float(np.std(sample.expected))
    )
    return matches | ~inside, inside


def _permutations(failure: Failure) -> Iterator[tuple[Finding, Placement, float]]:
    shape, names = failure.actual.shape, failure.signature.axis_names
    natural, long = tuple(range(len(shape))), [axis for axis, size in enumerate(shape) if size > 1]
    named = failure.rules.layouts
    orders = [*named]
    for permuted in itertools.permutations(long) if len(long) <= _MOST_PERMUTED_AXES else ():
        moves = dict(zip(long, permuted, strict=True))
        orders.append(tuple(moves.get(axis, axis) for axis in natural))
    for order in dict.fromkeys(orders):
        if order != natural:
            how = named.get(order) or f"with the axes in the order ({', '.join(names[axis] for axis in order)})"
            finding = wrong("layout", f"The right values are stored {how}.", permutation=order)
            yield finding, _stored_as(order, shape), 1 if order in named else len(orders)
    for order, layout in named.items():
        finding = wrong(
            "layout", f"The right values were converted from {layout} needlessly.", permutation=np.argsort(order)
        )
        yield finding, _read_as(order, shape), 1
    for axis in long:
        yield (
            wrong("layout", f"The right values are reversed along {names[axis]}.", axis=axis),
            _moved(shape, axis, -1, -1),
            8,
        )


def _stored_as(order: tuple[int, ...], shape: Shape) -> Placement:
    return lambda index: np.ravel_multi_index([index[axis] for axis in order], [shape[axis] for axis in order])


def _read_as(order: tuple[int, ...], shape: Shape) -> Placement:
    def place(index: Index) -> Array:
        seen = np.unravel_index(np.ravel_multi_index(index, shape), [shape[axis] for axis in order])
        return np.asarray(np.ravel_multi_index([seen[axis] for axis in np.argsort(order)], shape))

    return place


def _moved(shape: Shape, axis: int, sign: int, step: int) -> Placement:
    def place(index: Index) -> Array:
        target = index[axis] * sign + (step if sign > 0 else shape[axis] - 1)
        offsets = np.ravel_multi_index(index, shape) + (target - index[axis]) * math.prod(shape[axis + 1 :])
        return np.where((target >= 0) & (target < shape[axis]), offsets, -1)

    return place


def _shifts(failure: Failure, probe: Sample) -> Iterator[tuple[Finding, Placement, float]]:
    actual, names = failure.actual, failure.signature.axis_names
    shape = actual.shape
    for axis, step in itertools.product(range(len(shape)), (1, -1, 2, -2)):
        if shape[axis] > abs(step):
            message = f"The right values are shifted by {step:+d} along {names[axis]}."
            yield wrong("layout", message, axis=axis, offset=step), _moved(shape, axis, 1, step), 4 * len(shape)
    steps, flat = [], actual.reshape(-1) if actual.flags.c_contiguous else actual.flat
    for offset, value, width in zip(np.ravel_multi_index(probe.index, shape), probe.expected, probe.width, strict=True):
        distance = min(_LONGEST_SHIFT, max(actual.size // 64, 256))
        start = max(offset - distance, 0)
        steps.append(
            np.flatnonzero(np.abs(widen(flat[start : offset + distance]) - value) <= 2 * width) + start - offset
        )
    values, votes = np.unique(np.concatenate(steps), return_counts=True)
    for step in filter(None, values[np.lexsort((np.abs(values), -votes))[:2]].tolist()):
        finding = wrong("layout", f"The right values are shifted by {step:+d} in memory.", offset=step)
        yield finding, lambda index, step=step: np.ravel_multi_index(index, shape) + step, 4 * _LONGEST_SHIFT  # type: ignore[misc]
