"""Attention and its LSE, with fields for the mistakes that a kernel may make in them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array, DType

from ...arrays.tiling import TILE, Box, split, widen
from ...numerics.noise import Noise
from ..rows.formula import Read, RowFormula, unsettled

LARGEST_BLOCK = 256  # Kernels take at most this many keys at a time.


class Stale(NamedTuple):
    """An online softmax that does not rescale what it has added up when its maximum grows."""

    block: int
    total: bool
    output: bool


@dataclass(frozen=True, eq=False)
class Peaks:
    """The largest magnitudes in the inputs, in the layout bhsd. NaN wins. Each is found when it is first needed."""

    q: Array
    k: Array
    v: Array
    of_heads: dict[tuple[int, ...], tuple[Array, Array]] = field(default_factory=dict)

    def of_queries(self, rows: Box) -> Array:
        return _peak(self.q[rows], 3)

    def of_keys_and_channels(self, kv: tuple[slice, Array]) -> tuple[Array, Array]:
        """The channels are those of v."""
        batch, heads = kv
        if (key := (batch.start, batch.stop, *heads.tolist())) not in self.of_heads:
            box, own = (batch, slice(heads.min(), heads.max() + 1)), heads - heads.min()
            self.of_heads[key] = _peak(self.k[box], (2, 3))[:, own], _peak(self.v[box], 2)[:, own]
        return self.of_heads[key]


def _peak(tensor: Array, axis: int | tuple[int, ...]) -> Array:
    ends = tensor.max(axis, keepdims=True, initial=0), -tensor.min(axis, keepdims=True, initial=0)
    return widen(np.maximum(*ends))


@dataclass(frozen=True, eq=False)
class AttentionReference:
    """Its inputs are in the layout bhsd. Query i sees the keys from i + first_key to i + last_key."""

    q: Array
    k: Array
    v: Array
    mask: Array | None  # This is broadcast to the scores.
    peaks: Peaks
    scale: float
    softcap: float | None
    first_key: int | None
    last_key: int | None
    order: tuple[int, ...]  # The output has the axes of bhsd in this order. The LSE has only three.
    dtype: DType

    interleaved_heads: bool = False  # Query head h reads key head h % heads.
    inverted_mask: bool = False
    padding: int = 0  # This many keys of zeros are counted in each row's sum.
    summed: int | None = None  # Only this many of the keys are read.
    stale: Stale | None = None
    lse_factor: float = 1.0

    def formula(self) -> RowFormula:
        sizes = (*self.q.shape[:3], self.v.shape[3])
        shape, channels = tuple(sizes[axis] for axis in self.order), 1 if self._is_lse else sizes[3]
        cost = max(self.k.shape[2], self.q.shape[3], channels) / channels
        return RowFormula(self._compute, shape, self.dtype, self.order[:3], cost)

    @property
    def _is_lse(self) -> bool:
        return len(self.order) == 3

    def _compute(self, noise: Noise, box: Box) -> Read:
        batch, heads, queries = rows = tuple(box[axis] for axis in self.order[:3])
        kv, keys = (batch, self._kv_heads(heads)), self.keys_in_sight(queries)
        scores = self._masked(noise, self._scores(noise, self.q[rows], kv, keys), rows, keys)
        top = scores.max(-1, keepdims=True, initial=-np.inf)
        top = np.where(top == -np.inf, 0, top)
        powers = noise.function(np.exp, noise.result(scores - top))
        # A kernel may sum the very powers that its tensor cores take. Only the LSE is fine enough to show that.
        summed = noise.operand(powers) if self._is_lse else powers
        total = noise.sum(self._rescaled(summed, scores, top, self.stale and self.stale.total), -1)
        total = total + self.padding * np.exp(-top) if self.padding else total
        doubtful = self._scores_may_overflow(noise, rows, kv) & ~np.isnan(total)
        if self._is_lse:
            lse = noise.add(top, noise.function(np.log, total, noise.roundings.approximation)) * self.lse_factor
            return lambda _: unsettled(noise, lse, doubtful)[..., 0]

        powers = self._rescaled(powers, scores, top, self.stale and self.stale.output)
        weights = noise.operand(noise.result(powers / np.where(total == 0, 1, total)))
        out = noise.product(partial(self._times_v, noise, kv, keys), weights, None, weights.shape[-1])
        out = unsettled(noise, out, doubtful | self._values_may_overflow(noise, scores, kv, keys))
        return lambda part: out[..., part[3]].transpose(self.order)

    def _scores(self, noise: Noise, q: Array, kv: tuple[slice, Array], keys: slice) -> Array:
        def times_k(left: Array, _: None) -> Array:
            scores = np.empty((*left.shape[:3], keys.stop - keys.start))
            for columns, k in _blocks(self.k, kv, keys):
                scores[..., columns] = left @ noise.input(k).mT
            return scores

        # A kernel may scale q first, and round it for its tensor cores.
        scores = noise.product(times_k, noise.operand(noise.input(q) * self.scale), None, q.shape[-1])
        if self.softcap is None:
            return np.asarray(scores)
        tanh = noise.function(np.tanh, noise.result(scores / self.softcap), noise.roundings.approximation)
        return np.asarray(noise.result(tanh * self.softcap))

    def _times_v(self, noise: Noise, kv: tuple[slice, Array], keys: slice, weights: Array, _: None) -> Array:
        out = np.zeros((*weights.shape[:3], self.v.shape[3]))
        for columns, v in _blocks(self.v, kv, keys):
            out += weights[..., columns] @ noise.input(v)
        return out

    def _masked(self, noise: Noise, scores: Array, rows: Box, keys: slice) -> Array:
        if self.mask is not None and self.mask.dtype == bool:
            scores = np.where(self.mask[(*rows, keys)] != self.inverted_mask, scores, -np.inf)
        elif self.mask is not None:
            mask = widen(self.mask[(*rows, keys)])
            scores = np.where(mask == -np.inf, mask, noise.add(scores, mask))
        ahead = np.arange(keys.start, keys.stop) - np.arange(rows[2].start, rows[2].stop)[:, None]
        if self.last_key is not None:
            np.copyto(scores, -np.inf, where=ahead > self.last_key)
        if self.first_key is not None:
            np.copyto(scores, -np.inf, where=ahead < self.first_key)
        return scores

    def _rescaled(self, powers: Array, scores: Array, top: Array, is_stale: bool | None) -> Array:
        """If they are stale, the powers are each relative to the largest score up to the end of their own block."""
        if not (is_stale and self.stale):
            return powers
        count, block = scores.shape[-1], self.stale.block
        ends = np.minimum((np.arange(count) // block + 1) * block, count) - 1
        running = np.maximum.accumulate(scores, axis=-1)[..., ends]
        return np.asarray(np.where(powers > 0, powers * np.exp(top - running), powers))

    def _kv_heads(self, heads: slice) -> Array:
        numbers, count = np.arange(heads.start, heads.stop), self.k.shape[1]
        return np.asarray(numbers % count if self.interleaved_heads else numbers // (self.q.shape[1] // count))

    def keys_in_sight(self, queries: slice) -> slice:
        """Leaves out the keys that none of these queries sees. The first that is left starts a block."""
        stop = self.k.shape[2] if self.summed is None else self.summed
        stop = stop if self.last_key is None else min(max(queries.stop + self.last_key, 0), stop)
        start = 0 if self.first_key is None else min(max(queries.start + self.first_key, 0), stop)
        return slice(start - start % LARGEST_BLOCK, stop)

    def _scores_may_overflow(self, noise: Noise, rows: Box, kv: tuple[slice, Array]) -> Array:
        """Kernels differ on such scores even where they are masked, since some add the mask and some select."""
        largest = self.peaks.of_queries(rows) * self.peaks.of_keys_and_channels(kv)[0] * self.q.shape[3]
        return np.asarray(~(2 * max(abs(self.scale), 1) * largest < noise.roundings.compute.largest))

    def _values_may_overflow(self, noise: Noise, scores: Array, kv: tuple[slice, Array], keys: slice) -> Array:
        """Some kernels skip a masked infinity or NaN, and some multiply it by 0. A NaN in sight is always due."""
        doubtful = ~(self.peaks.of_keys_and_channels(kv)[1] * self.k.shape[2] < noise.roundings.compute.largest)
        for columns, v in _blocks(self.v, kv, keys) if doubtful.any() else ():
            doubtful = doubtful & ~((scores[..., columns] != -np.inf) @ np.isnan(v))
        return np.asarray(doubtful)


def _blocks(tensor: Array, kv: tuple[slice, Array], keys: slice) -> Iterator[tuple[slice, Array]]:
    """Yields some keys of k or v at a time, with their place among all of `keys`."""
    batch, heads = kv
    first, stop = heads.min(), heads.max() + 1
    per_key = (batch.stop - batch.start) * len(heads) * tensor.shape[3]
    for (columns,) in split((keys.stop - keys.start,), max(TILE // per_key, 1)):
        some = slice(keys.start + columns.start, keys.start + columns.stop)
        yield columns, tensor[batch, first:stop, some][:, heads - first]
