"""Data and faults for the tests of expressions, under either reference."""

from typing import NamedTuple

import numpy as np
from numpy import inf, nan

import kernelproof as kp

SIZES = (1000, 40_000)  # a large tile is first compared in float32


class Fork(NamedTuple):
    """One element that has several right answers. Its floats are given in `dtype`, and its integers in int32."""

    expression: str
    inputs: tuple
    right: tuple
    wrong: tuple
    dtype: str = "float16"


FORKS = [
    Fork("a * a * b", (512.0, 2.0**-10), (256, inf), (300, 12345, 0, -inf, nan)),
    Fork("a * b * c", (2.0**100, 2.0**-100, 2.0**100), (2.0**100, inf), (2.0**110, nan), "float32"),
    Fork("a * rsqrt(a * a + 1)", (512.0,), (1, 0), (0.5, 2, inf)),
    Fork("exp(a) / (1 + exp(a))", (12.0,), (1, 0, inf, nan), (0.5, 2, 12345)),
    Fork("tanh(a * a * b)", (512.0, 2.0**-20), (0.2449, 1), (0.5, -1)),
    Fork("(a - b) * c", (301.0, 300.0, 300.0), (300, inf, -inf, nan), (12345, 0)),
    Fork("a * a * (b * b - 1)", (512.0, 1.0), (0, nan), (12345,)),
    Fork("b / (a * a)", (2.0**-13, 2.0**-20), (64, inf), (100, 12345)),
    Fork("a * b", (2.0**-10, 2**17), (128, inf), (12345,)),
    Fork("a * 131072", (2.0**-10,), (128, inf), (12345,)),
    Fork("gelu(a)", (2.0**126,), (2.0**126, inf, nan), (2.0**127,), "float32"),
    Fork("cosh(a)", (89.0,), (2.2448064e38, inf), (3e38,), "float32"),
    Fork("where(a + b > 1, 10, 20)", (1.0, 2.0**-12), (10, 20), (15, 0)),
    Fork("where(a + b > 1, 10, 20)", (1.0, 2.0**-9), (10,), (20,)),
    Fork("floor(a - b)", (3.0, 2.0**-12), (2, 3), (2.5,)),
    Fork("sign(a + b - 1)", (1.0, 2.0**-12), (1, 0, -1), (0.5, nan)),
    Fork("sign(a)", (nan,), (0, nan), (1,)),
]


def passing(verify, case, size):
    """The answers that pass as the last of `size` elements, whose others are right and meet no fork."""
    op = kp.Elementwise(case.expression)
    inputs = [np.ones(size, np.int32 if isinstance(value, int) else case.dtype) for value in case.inputs]
    actual = kp.Client("local", device="cpu").run(op, *inputs)
    for tensor, value in zip(inputs, case.inputs, strict=True):
        tensor[-1] = value
    answers = [np.append(actual[:-1], actual.dtype.type(answer)) for answer in (*case.right, *case.wrong)]
    reports = [verify(op, *inputs, actual=answer) for answer in answers]
    return [str(answer) for answer, report in zip((*case.right, *case.wrong), reports, strict=True) if report]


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
