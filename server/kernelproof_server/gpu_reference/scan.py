"""Launches scan.cu over an output, and reads what its blocks report."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOAT64, Array
from kernelproof._errors import DeviceError
from kernelproof._report import ErrorMap
from kernelproof._tensors import TensorSpec

from ..backend import Checkpoint
from ..cuda.accelerator import Accelerator
from ..cuda.program import ceil_div
from ..verify.marks import BINS, draw, most_telling
from ..verify.picking import spread
from ..verify.scan import WORST_COUNT
from ..verify.summary import ULP_EDGES, Summary
from .expected import Part
from .launches import DTYPES, THREADS, OutOfReach, data_fields, kernel_source, launch
from .symbols import Formula
from .views import View

_USUAL_RANK = 5  # lower ranks share its compiled code
_MOST_RANK = 8  # the bins of more axes do not fit in shared memory
_BLOCKS_PER_MULTIPROCESSOR = 5  # as many as run at once
# In the order of Field in tally.cuh.
_MAXIMA = ("max_ratio", "max_error", "max_relative", "max_ulps", "max_expected")
_COUNTS = ("finite", "mismatches", "nan_mismatches", "inf_mismatches", "signed_zeros", "zeros_fail")
_TALLY = np.dtype(
    [
        *((name, FLOAT64) for name in (*_MAXIMA, "error_sum", "signed_ulp_sum")),
        *((name, FLOAT64, 3) for name in ("error_squares", "expected_squares")),
        *((name, FLOAT64) for name in _COUNTS),
        ("beyond_edge", FLOAT64, len(ULP_EDGES)),
    ]
)
_ELEMENT = np.dtype([("ratio", FLOAT64), ("offset", FLOAT64), ("expected", FLOAT64)])
_BLOCK = np.dtype(
    [("tally", FLOAT64, _TALLY.itemsize // FLOAT64.itemsize), ("worst", _ELEMENT, WORST_COUNT), ("blind", _ELEMENT)]
)


@dataclass(frozen=True, eq=False)
class Readings:
    blocks: Array  # of _BLOCK
    peaks: Array  # the rows of the error map's grid, then a row for each axis
    marks: View
    expected: View | None

    @cached_property
    def tally(self) -> Any:
        """A _TALLY of all blocks."""
        maxima, sums = np.hsplit(self.blocks["tally"], [len(_MAXIMA)])
        return np.concatenate([maxima.max(axis=0), sums.sum(axis=0)]).view(_TALLY)[0]

    @cached_property
    def summary(self) -> Summary:
        tally = self.tally
        return Summary(
            count=self.marks.size,
            finite=self.count("finite"),
            mismatches=self.count("mismatches"),
            nan_mismatches=self.count("nan_mismatches"),
            inf_mismatches=self.count("inf_mismatches"),
            max_ratio=float(tally["max_ratio"]),
            max_error=float(tally["max_error"]),
            max_relative=float(tally["max_relative"]),
            max_ulps=float(tally["max_ulps"]),
            error_sum=float(tally["error_sum"]),
            signed_ulp_sum=float(tally["signed_ulp_sum"]),
            error_norm=_norm(tally["error_squares"], float(tally["max_error"])),
            expected_norm=_norm(tally["expected_squares"], float(tally["max_expected"])),
            beyond_edge=tuple(map(int, tally["beyond_edge"])),
        )

    @cached_property
    def worst(self) -> Array:
        """Of _ELEMENT, the worst first."""
        leaders = self.blocks["worst"][_worst_first(self.blocks["worst"][:, 0])[:WORST_COUNT]].ravel()
        return np.asarray(leaders[_worst_first(leaders)[: min(WORST_COUNT, self.marks.size)]])

    def blind(self, count: int) -> Array:
        """Of _ELEMENT, taken without regard to their errors."""
        return np.asarray(self.blocks["blind"][spread(len(self.blocks), count)])

    def count(self, name: str) -> int:
        return int(self.tally[name])

    def error_map(self, names: Sequence[str]) -> ErrorMap:
        """Of an output with no mismatch."""
        shares = _no_shares(self.marks)
        rows, columns = most_telling(shares)
        along = [self.peaks[BINS + axis, : len(share)] for axis, share in enumerate(shares)]
        grid = self.peaks[: len(shares[rows]) if rows != columns else 1, : len(shares[columns])]
        return draw(names, self.marks.shape, shares, along, grid)


def scan(
    formula: Formula,
    actual: View,
    parts: Iterable[Part],
    inputs: Sequence[View],
    keep_expected: bool,
    checkpoint: Checkpoint,
) -> Readings:
    """`inputs` are the formula's last operands, broadcast to the output's shape."""
    gpu, shape, rank = actual.gpu, actual.shape, max(actual.ndim, _USUAL_RANK)
    if rank > _MOST_RANK:
        raise OutOfReach
    peaks = gpu.allocate(TensorSpec((BINS + rank, BINS), np.dtype(np.uint32)), 0)
    marks = gpu.allocate(TensorSpec(shape, np.dtype(np.uint16)))
    expected = gpu.allocate(TensorSpec(shape, FLOAT64)) if keep_expected else None
    reports = []
    for first, stop, computed in parts:
        report = _new_report(gpu, stop - first)
        operands = (actual.tensor, *computed, *(view.tensor for view in inputs))
        fields = (
            *(field for tensor in operands for field in (*data_fields(tensor), *_padded(tensor.strides, rank, 0))),
            *(*_padded(shape, rank, 1), first, stop, *most_telling(_no_shares(actual)), *map(float, ULP_EDGES)),
            *(report.address, peaks.address, marks.address, expected.address if expected else 0, *formula.constants),
        )
        dtypes = sum(DTYPES.index(tensor.dtype) << 4 * slot for slot, tensor in enumerate(operands))
        checkpoint()
        launch(gpu, kernel_source("scan.cu", formula.text, RANK=rank, DTYPES=dtypes), "scan", report.shape[0], fields)
        reports.append(gpu.fetch(report))
    blocks = np.concatenate(reports).view(_BLOCK).ravel()
    if np.isnan(blocks["tally"][:, 0]).any():
        raise DeviceError("reference: the GPU left part of its scan undone")
    return Readings(blocks, gpu.fetch(peaks), View(gpu, marks), View(gpu, expected) if expected else None)


def _new_report(gpu: Accelerator, elements: int) -> CudaTensor:
    """Poisoned, so that a block that never reports cannot count as a pass."""
    blocks = min(ceil_div(elements, THREADS), _BLOCKS_PER_MULTIPROCESSOR * gpu.target.multiprocessors)
    return gpu.allocate(TensorSpec((blocks, _BLOCK.itemsize // FLOAT64.itemsize), FLOAT64), 0xFF)


def _padded(values: Sequence[int], length: int, filler: int) -> tuple[int, ...]:
    return (*values, *[filler] * (length - len(values)))


def _no_shares(view: View) -> list[Array]:
    return [np.zeros(min(size, BINS)) for size in view.shape]


def _worst_first(elements: Array) -> Array:
    return np.lexsort((elements["offset"], -elements["ratio"]))


def _norm(squares: Array, peak: float) -> float:
    """From sums of squares of values that were scaled by 2^600, 1 and 2^-600."""
    which = 0 if peak < 2.0**-300 else 1 if peak < 2.0**300 else 2
    return math.sqrt(squares[which]) * 2.0 ** (600 * (which - 1))
