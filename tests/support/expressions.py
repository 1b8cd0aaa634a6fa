"""Data and faults for the tests of expressions, under either reference."""

import numpy as np

SIZES = (1000, 40_000)  # a large tile is first compared in float32


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def kinds(report):
    return [finding.kind for finding in report.findings if finding.severity != "note"]


def notes(report):
    return {finding.kind: finding.details for finding in report.findings if finding.severity == "note"}


def with_zero_region(dtype):
    """A Conv's x and w. The first six rows and columns of its sums have only zero terms."""
    x, w = normal(1, 4, 12, 12, dtype=dtype), normal(3, 4, 3, 3, dtype=dtype, seed=1)
    x[..., :8, :8] = 0
    return x, w


def ties_away(values, dtype):
    """Rounded to nearest, with ties away from zero."""
    values, nearest = values.astype(float), values.astype(dtype)
    beyond = np.nextafter(nearest, np.copysign(np.inf, values).astype(dtype))
    return np.where(beyond.astype(float) - values == values - nearest.astype(float), beyond, nearest)
