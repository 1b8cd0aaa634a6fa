"""Launches scan.cu over an output, and reads what its blocks report."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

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
from .launches import THREADS, OutOfReach, data_fields, kernel_source, launch
from .symbols import Formula
from .views import View

_USUAL_RANK = 5  # lower ranks share its compiled code
_MOST_RANK = 8  # the bins of more axes do not fit in shared memory
_BLOCKS_PER_MULTIPROCESSOR = 8
_MAXIMA = ("max_ratio", "max_error", "max_relative", "max_ulps", "max_expected")
_COUNTS = ("finite", "mismatches", "nan_mismatches", "inf_mismatches", "signed_zeros", "zeros_fail")
_ELEMENT = np.dtype([("ratio", FLOAT64), ("offset", FLOAT64), ("expected", FLOAT64)])
_BLOCK = np.dtype(
    [
        *((name, FLOAT64) for name in (*_MAXIMA, *_COUNTS, "error_sum", "signed_ulp_sum")),
        *((name, FLOAT64, 3) for name in ("error_squares", "expected_squares")),
        ("beyond_edge", FLOAT64, len(ULP_EDGES)),
        ("worst", _ELEMENT, WORST_COUNT),
        ("blind", _ELEMENT),
    ]
)


@dataclass(frozen=True, eq=False)
class Readings:
    blocks: Array  # of _BLOCK
    peaks: Array  # the rows of the error map's grid, then a row for each axis
    marks: View
    expected: View | None

    @cached_property
    def summary(self) -> Summary:
        peak = {name: float(self.blocks[name].max()) for name in _MAXIMA}
        return Summary(
            count=self.marks.size,
            finite=self.count("finite"),
            mismatches=self.count("mismatches"),
            nan_mismatches=self.count("nan_mismatches"),
            inf_mismatches=self.count("inf_mismatches"),
            max_ratio=peak["max_ratio"],
            max_error=peak["max_error"],
            max_relative=peak["max_relative"],
            max_ulps=peak["max_ulps"],
            error_sum=float(self.blocks["error_sum"].sum()),
            signed_ulp_sum=float(self.blocks["signed_ulp_sum"].sum()),
            error_norm=_norm(self.blocks["error_squares"], peak["max_error"]),
            expected_norm=_norm(self.blocks["expected_squares"], peak["max_expected"]),
            beyond_edge=tuple(map(int, self.blocks["beyond_edge"].sum(axis=0))),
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
        return int(self.blocks[name].sum())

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
    code = kernel_source("scan.cu", formula.text, RANK=rank)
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
        checkpoint()
        launch(gpu, code, "scan", report.shape[0], fields)
        reports.append(gpu.fetch(report).view(_BLOCK).ravel())
    blocks = np.concatenate(reports)
    if np.isnan(blocks["finite"]).any():
        raise DeviceError("reference: the GPU left part of its scan undone")
    return Readings(blocks, gpu.fetch(peaks), View(gpu, marks), View(gpu, expected) if expected else None)


def _new_report(gpu: Accelerator, elements: int) -> CudaTensor:
    """Poisoned, so that a block that never reports cannot count as a pass."""
    blocks = min(ceil_div(elements, 8 * THREADS), _BLOCKS_PER_MULTIPROCESSOR * gpu.target.multiprocessors)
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
    return math.sqrt(squares[:, which].sum()) * 2.0 ** (600 * (which - 1))
