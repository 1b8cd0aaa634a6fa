"""A traced function as a formula. It is computed on its tensors' device, in parts that fit the memory."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._progress import progress_bar

from ...arrays.tiling import Box
from ...families.formula import Formula
from ...numerics.noise import Roundings
from ...numerics.spread import RUNS, Deviations, Spread
from .evaluation import Program
from .graph import Step, in_order
from .lowering import lowered
from .operators import work
from .settings import CAN_FORCE_IEEE
from .slicing import Cut, Part, halved, held, parts
from .torch_noise import TorchNoise

# A part holds this many elements at once. The limit is fixed, so that a report does not depend on the free memory.
_MOST_HELD = {"cpu": 1 << 25, "cuda": 1 << 28}
# Runs of this much work take a few seconds, and get a progress bar.
_LONG_WORK = {"cpu": 1 << 28, "cuda": 1 << 36}
# A box for trying mistakes is halved until it is this cheap, but keeps this many elements as evidence.
_CHEAP_WORK, _FEWEST_IN_A_BOX = 1 << 19, 256

# Each of these is computed in one go: some outputs, by position, or a part of one.
_Batch = dict[int, Part]


class Evaluation:
    """Computes all the outputs of a graph together, and keeps the results until each has been asked for."""

    def __init__(
        self, outputs: Sequence[Step], device: torch.device, is_lowered: bool = False, box: Box | None = None
    ) -> None:
        self.outputs, self.device, self.is_lowered, self._box = outputs, device, is_lowered, box
        self._exact: dict[object, list[Array]] = {}
        self._spreads: dict[object, list[Spread]] = {}

    @cached_property
    def primitives(self) -> list[Step]:
        return self._lowered(one_pass_variance=False)

    def exact(self, roundings: Roundings) -> list[Array]:
        if (key := roundings.inputs) not in self._exact:
            results: dict[int, Array] = {}
            for batch in self._batches(self.primitives):
                values = self._program(batch).run(self._noise(roundings, 0.0, (0,), torch.float64))
                for (position, part), value in zip(batch.items(), values, strict=True):
                    self._store(results, position, part, value.to(torch.uint8) if value.dtype == torch.bool else value)
            self._exact[key] = [results[position] for position in range(len(self.outputs))]
        return self._exact[key]

    def spread(self, roundings: Roundings, gain: float, seed: int) -> list[Spread]:
        if (key := (roundings, gain, seed)) in self._spreads:
            return self._spreads[key]
        exact = self.exact(replace(roundings, inputs=None))
        batches = self._batches(self._lowered(True) if roundings.one_pass_variance else self.primitives)
        sigmas: dict[int, Array] = {}
        freedoms = [math.inf] * len(self.outputs)
        with self._progress(len(batches) * RUNS) as advance:
            for number, batch in enumerate(batches):
                values = [self._fetch(exact[position], part) for position, part in batch.items()]
                runs = _Runs(self._program(batch), values, advance)
                found = runs.deviations(self._noise(roundings, gain, (seed, number), self._run_dtype))
                if self._run_dtype != torch.float64 and any(one.any_lost and one.is_float for one in found):
                    # Perhaps it was only float32's range that lost those values.
                    found = runs.deviations(self._noise(roundings, gain, (seed, number), torch.float64))
                for (position, part), deviations in zip(batch.items(), found, strict=True):
                    sigma, freedom = deviations.spread(gain)
                    self._store(sigmas, position, part, sigma if part.step.spec.dtype.itemsize == 8 else sigma.float())
                    freedoms[position] = min(freedoms[position], freedom)
        spreads = [Spread(sigmas[position], freedom) for position, freedom in enumerate(freedoms)]
        if len(spreads) > 1:
            self._spreads[key] = spreads
        return spreads

    def _lowered(self, one_pass_variance: bool) -> list[Step]:
        outputs = list(self.outputs) if self.is_lowered else lowered(self.outputs, one_pass_variance)
        if self._box is None:
            return outputs
        part = Part.whole(outputs[0])
        for axis, (side, length) in enumerate(zip(self._box, part.step.spec.shape, strict=False)):
            if length is not None and side.stop - side.start < length:
                part = part.cut(Cut(axis, side.start, side.stop - side.start))
        return [part.step]

    def _batches(self, outputs: list[Step]) -> list[_Batch]:
        most, wholes = _MOST_HELD[self.device.type], dict(enumerate(map(Part.whole, outputs)))
        if held(outputs) <= most:
            return [wholes]
        return [{position: part} for position, whole in wholes.items() for part in parts(whole, most)]

    def _program(self, batch: _Batch) -> Program:
        return Program([part.step for part in batch.values()], self.device)

    def _noise(self, roundings: Roundings, gain: float, seeds: tuple[int, ...], dtype: torch.dtype) -> TorchNoise:
        random = np.random.default_rng(seeds)
        generator = torch.Generator(self.device).manual_seed(int(random.integers(1 << 32)))
        return TorchNoise(roundings, gain, random, generator, dtype)

    @cached_property
    def _run_dtype(self) -> torch.dtype:
        """The errors of a 16-bit function are so far above float32's own that its noisy runs need no more."""
        dtypes = {spec.dtype for step in in_order(self.primitives) for spec in step.specs if spec}
        is_narrow = all(step.spec.dtype.is_floating_point and step.spec.dtype.itemsize < 4 for step in self.primitives)
        return torch.float32 if is_narrow and torch.float64 not in dtypes and CAN_FORCE_IEEE else torch.float64

    def _progress(self, total: int) -> contextlib.AbstractContextManager[Callable[..., None]]:
        if RUNS * total_work(self.primitives) < _LONG_WORK[self.device.type]:
            return contextlib.nullcontext(lambda: None)
        return progress_bar("Sampling rounding errors", total)

    def _store(self, results: dict[int, Array], position: int, part: Part, values: torch.Tensor) -> None:
        if part.box == Part.whole(self.primitives[position]).box:
            results[position] = np.atleast_1d(values.contiguous().cpu().numpy())
            return
        if position not in results:
            results[position] = torch.empty(
                self.primitives[position].spec.shape, dtype=values.dtype, device="cpu"
            ).numpy()
        torch.from_numpy(results[position][part.box]).copy_(values)

    def _fetch(self, whole: Array, part: Part) -> torch.Tensor:
        return torch.from_numpy(whole[part.box] if part.box else whole.reshape(())).to(self.device)


@dataclass(frozen=True, eq=False)
class _Runs:
    program: Program
    exact: list[torch.Tensor]
    advance: Callable[..., None]

    def deviations(self, noise: TorchNoise) -> list[Deviations]:
        found = [Deviations(torch, exact, exact.is_floating_point()) for exact in self.exact]
        for _ in range(RUNS):
            for deviations, exact, noisy in zip(found, self.exact, self.program.run(noise), strict=True):
                # A run in which rounding changes the output's length has no element to compare.
                deviations.add(noisy if noisy.shape == exact.shape else exact)
            self.advance()
        return found


@dataclass(frozen=True, eq=False)
class GraphFormula(Formula):
    evaluation: Evaluation
    position: int = 0

    def exact(self, roundings: Roundings) -> Array:
        return self.evaluation.exact(roundings)[self.position]

    def spread(self, roundings: Roundings, gain: float, seed: int) -> Spread:
        return self.evaluation.spread(roundings, gain, seed)[self.position]

    def near(self, index: Shape) -> Box:
        part = Part.whole(self.evaluation.primitives[self.position])
        while part.step.size >= 2 * _FEWEST_IN_A_BOX and total_work([part.step]) > _CHEAP_WORK:
            if (halves := halved(part, total_work)) is None:
                break
            part = halves[all(at >= side.start for at, side in zip(index, halves[1].box, strict=True))]
        return part.box or (slice(0, 1),)

    def within(self, box: Box) -> "GraphFormula":
        whole = self.evaluation
        return GraphFormula(Evaluation([whole.outputs[self.position]], whole.device, whole.is_lowered, box))

    @cached_property
    def work(self) -> int:
        # Python takes as long over a step as PyTorch does over this many elements.
        steps = in_order([self.evaluation.primitives[self.position]])
        return sum(work(step) + (1 << 15) for step in steps)


def total_work(outputs: Sequence[Step]) -> int:
    return sum(map(work, in_order(outputs)))
