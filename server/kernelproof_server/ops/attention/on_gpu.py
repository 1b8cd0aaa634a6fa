"""Attention's GPU reference: two of Matmul's products, a few rows of scores at a time, and a floor under its sigma."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._dtypes import FLOAT64, Array
from kernelproof._report import Element
from kernelproof._tensors import TensorSpec

from ...arrays.tiling import Box, extent, split, widen
from ...families.sampled import Sampled
from ...gpu_reference import reference
from ...gpu_reference.estimates import Estimate, Estimated, rounding_variance, sum_variance
from ...gpu_reference.launches import data_fields, from_corner, launch, op_source
from ...gpu_reference.reference import Part
from ...gpu_reference.sampled import SampledReference
from ...gpu_reference.views import View
from ...numerics.everywhere import everywhere
from ...numerics.noise import Roundings
from ..matmul.on_gpu import launch_products
from .reference import AttentionReference
from .rules import AttentionRules

_LARGEST = 2.0**30  # With inputs and a scale below this, no score or sum of values comes near float32's range.
_FAR = 1 << 62  # No key lies this far from its query.
_STATISTICS = 4  # as in reference.cu


class _Estimator(NamedTuple):
    """It gives no ceiling, since the CPU samples a part of the output anyway."""

    is_lse: bool

    def __call__(self, tracer: Any, roundings: Roundings) -> Estimate:
        top, total, norm, seen = (tracer.operand() for _ in range(_STATISTICS))
        unit, of_total = roundings.compute.unit, 1 + sum_variance(total, norm)
        if self.is_lse:
            logarithm = np.log(total)
            value = top + logarithm
            variance = unit**2 * (np.square(value) + 2 * np.square(top) + 5 * np.square(logarithm) + of_total)
            variance += rounding_variance(norm / total, roundings.operands)
        else:
            divisor = np.where(total == 0, 1, total)
            value, size = tracer.operand() / divisor, tracer.operand() / divisor
            variance = unit**2 * (seen * np.square(size) + (seen / 4 + of_total) * np.square(value))
            variance += rounding_variance(size, roundings.operands)
        return Estimate(value, np.where(np.isfinite(top), variance, np.inf), np.zeros(()))


class AttentionOnGpu(SampledReference):
    def supported(self) -> bool:
        attention = self._attention
        if abs(attention.scale) >= _LARGEST or attention.k.shape[2] > reference.PART:
            return False
        return all(everywhere(self.rules.input(slot), _is_moderate) for slot in range(3))

    def estimator(self) -> _Estimator:
        return _Estimator(len(self._attention.order) == 3)

    def confirms(self, expectation: Estimated, values: Array, worst: Element) -> bool:
        """Equal weights round alike, which the floor does not know. So the CPU makes its runs around the worst."""
        box, floor = expectation.formula.near(worst.index), expectation.floor
        part = Sampled.of(expectation.formula.within(box), floor.roundings, expectation.arithmetic)
        # Zeros must fail even under the wider bound of the whole output.
        wider = replace(part, sigma=widen(part.sigma) * (2 * floor.sigmas / part.sigmas))
        return part.fit(values[box]).passes and not wider.zeros_would_pass

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, attention = self.gpu, self._attention
        order, (batch, heads, queries, _) = attention.order, attention.q.shape
        _, kv_heads, keys, channels = attention.v.shape
        # The rows are cut in the output's order, with the heads as (key head, head of its group).
        sizes = ((batch,), (kv_heads, heads // kv_heads), (queries,))
        boxes = split(sum((sizes[axis] for axis in order[:3]), ()), max(reference.PART // max(keys, channels), 1))
        most = math.prod(extent(boxes[0]))
        scores, sums, statistics = (
            gpu.allocate(TensorSpec((count, most * width), FLOAT64))
            for count, width in ((2, keys), (2, channels), (_STATISTICS, 1))
        )
        first = 0
        for box in boxes:
            rows = box if order[1] == 1 else (box[0], *box[2:], box[1])
            self._launch(rows, scores, sums, statistics)
            operands = [self._as_output(address, rows, 0) for address in _addresses(statistics)]
            if len(order) > 3:
                operands += [self._as_output(address, rows, channels) for address in _addresses(sums)]
            stop = first + math.prod(extent(box)) * (channels if len(order) > 3 else 1)
            yield Part(first, stop, tuple(operands))
            first = stop

    @property
    def _attention(self) -> AttentionReference:
        return cast(AttentionRules, self.rules).reference

    def _launch(self, rows: Box, scores: CudaTensor, sums: CudaTensor, statistics: CudaTensor) -> None:
        """Computes the rows in a box of (batch, key head, head of its group, query)."""
        gpu, attention, (batch, kv_heads, _, queries) = self.gpu, self._attention, rows
        heads, keys = self._heads(rows), attention.keys_in_sight(queries)
        keys = keys if keys.stop > keys.start else slice(0, 1)  # All are masked, and any one shows that.
        *matrices, length = extent(rows)
        q = cast(View, attention.q).sliced((batch, heads, queries))
        q = _in_groups(q, matrices, q.strides[1] * matrices[2], q.strides[1])
        k, v = (cast(View, tensor).sliced((batch, kv_heads, keys)) for tensor in (attention.k, attention.v))
        k, v = (_in_groups(tensor, matrices, tensor.strides[1], 0) for tensor in (k, v))
        launch_products(gpu, q, k, _addresses(scores))

        mask = None if attention.mask is None else cast(View, attention.mask).sliced((batch, heads, queries, keys))
        shift, count = queries.start - keys.start, keys.stop - keys.start
        fields = (
            *(scores.address, heads.stop - heads.start, length, count),
            -_FAR if attention.first_key is None else attention.first_key + shift,
            _FAR if attention.last_key is None else attention.last_key + shift,
            *(float(attention.scale), float(attention.softcap or 0)),
            *((0,) * 6 if mask is None else (*data_fields(mask), *mask.strides)),
            *_addresses(statistics),
        )
        launch(gpu, op_source("attention"), "powers", math.prod(extent(rows)), fields)
        if len(attention.order) > 3:
            shape = (*matrices, length, count)
            powers = replace(scores, shape=shape, strides=dense_strides(shape))
            launch_products(gpu, powers, View(gpu, v).transpose((0, 1, 2, 4, 3)).tensor, _addresses(sums))

    def _heads(self, rows: Box) -> slice:
        group, (_, kv_heads, within, _) = self._attention.q.shape[1] // self._attention.k.shape[1], rows
        return slice(kv_heads.start * group + within.start, (kv_heads.stop - 1) * group + within.stop)

    def _as_output(self, address: int, rows: Box, channels: int) -> CudaTensor:
        """Indexes like the whole output some values that lie as (*rows, channel), or one for each row."""
        box, order = (rows[0], self._heads(rows), rows[3]), self._attention.order
        strides = (*(stride * max(channels, 1) for stride in dense_strides(extent(box))), int(channels > 0))
        tensor = CudaTensor(self.input(0).tensor.device, address, self.rules.shape, strides, FLOAT64, None)
        tensor = from_corner(tensor, [-side.start for side in box])
        return replace(tensor, strides=tuple(strides[axis] for axis in order))


def _in_groups(tensor: CudaTensor, matrices: list[int], group_stride: int, head_stride: int) -> CudaTensor:
    """Views (batch, head, token, channel) as (batch, key head, head of its group, token, channel)."""
    strides = (tensor.strides[0], group_stride, head_stride, *tensor.strides[2:])
    return replace(tensor, shape=(*matrices, *tensor.shape[2:]), strides=strides)


def _addresses(buffers: CudaTensor) -> list[int]:
    return [from_corner(buffers, [number]).address for number in range(buffers.shape[0])]


def _is_moderate(values: Array) -> Array:
    moderate: Array = np.abs(values) < _LARGEST
    return moderate
