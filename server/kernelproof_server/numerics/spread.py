"""Measures how far a formula's noisy runs lie from its exact one. It works on any library's arrays."""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from .noise import Values

RUNS = 16
_WITNESSES = 1021  # This many elements show how alike the errors are. A prime is in step with no row.


class Spread(NamedTuple):
    sigma: Values  # It is infinite where the runs disagree on an integer, or on whether the value is finite.
    freedom: float  # The errors vary as this many independent ones would. A common factor makes it 1.


class Deviations:
    """Collects the runs of one output."""

    def __init__(self, library: ModuleType, exact: Values, is_float: bool) -> None:
        self._xp, self._exact, self.is_float = library, exact, is_float
        self._root: Values = 0.0  # This is the root of the summed squares, which themselves could overflow.
        self._lost: Values = 0
        self._witnesses: list[Array] = []

    def add(self, noisy: Values) -> None:
        xp, exact = self._xp, self._exact
        if not self.is_float:
            self._lost = self._lost + RUNS * (noisy != exact)
            return
        deviation = noisy - exact
        if not math.isfinite(deviation.sum()):
            same = (noisy == exact) | (xp.isnan(noisy) & xp.isnan(exact))
            # A few runs may leave a function's domain, but a special value that any run avoids is in doubt.
            self._lost = self._lost + (~xp.isfinite(deviation) & ~same) * xp.where(xp.isfinite(exact), 1, RUNS)
            deviation = xp.nan_to_num(deviation, nan=0.0, posinf=0.0, neginf=0.0)
        self._root = xp.hypot(self._root, deviation) if self._witnesses else abs(deviation)
        flat = deviation.reshape(-1)
        stride = (len(flat) // _WITNESSES) | 1
        self._witnesses.append(np.array(flat[::stride].tolist()))

    @property
    def any_lost(self) -> bool:
        return not isinstance(self._lost, int) and bool(self._lost.any())

    def spread(self, gain: float) -> Spread:
        xp = self._xp
        sigma = self._root / (gain * math.sqrt(RUNS)) if self.is_float else xp.zeros_like(self._lost, dtype=xp.float32)
        if self.any_lost:
            sigma = xp.where(2 * self._lost > RUNS, math.inf, sigma)
        return Spread(sigma, _freedom(np.array(self._witnesses, ndmin=2)))


def _freedom(deviations: Array) -> float:
    """Estimates the degrees of freedom n: the mean square of n independent unit errors has a variance of 2 / n."""
    root = np.hypot.reduce(deviations, axis=0) / math.sqrt(RUNS)
    if not root.any():
        return 1.0
    variance = np.square(deviations[:, root > 0] / root[root > 0]).mean(axis=1).var()
    return float(np.clip(2 / max(variance, 1e-9), 1, np.count_nonzero(root)))
