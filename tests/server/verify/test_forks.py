"""Verdicts where a step may go either of two ways: overflows, comparisons, `where` and roundings to whole numbers."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from kernelproof._dtypes import FLOATS, PROMOTED, round_to
from kernelproof_server.families import map as elementwise
from kernelproof_server.numerics import paths
from tests.support.expressions import FORKS, SIZES, kinds, normal, notes, passing

CPU = kp.Client("local", device="cpu")


@pytest.mark.parametrize("size", [1, SIZES[1]])
@pytest.mark.parametrize("case", FORKS, ids=lambda case: case.expression)
def test_each_side_of_a_fork_passes_and_nothing_else(case, size):
    assert passing(kp.verify, case, size) == list(map(str, case.right))


def test_an_overflow_leaves_the_bound_limited():
    a, b = 300 + normal(1000, dtype=np.float16), np.float16([0.001])
    report = CPU.check(kp.Elementwise("a * a * b"), a, b)
    assert (report.verdict, notes(report)) == ("pass", {})
    assert report.stats.resolution < 0.002


def test_a_sum_may_overflow_before_its_epilogue():
    op, x = kp.Conv(epilogue="y / 1024"), np.full((1, 2, 1), 256, np.float16)
    verdicts = [bool(kp.verify(op, x, x, actual=np.float16([[[y]]]))) for y in (128, np.inf, 129, 12345, np.nan)]
    assert verdicts == [True, True, False, False, False]


def test_a_fork_inside_a_table_is_followed(monkeypatch):
    monkeypatch.setattr(elementwise, "_WORTH_A_TABLE", 0)
    op, a, b = kp.Elementwise("exp(a) * b"), np.float16([12, 1]), np.float16([2.0**-10, 1])
    verdicts = [bool(kp.verify(op, a, b, actual=np.float16([y, np.e]))) for y in (159, np.inf, 1000)]
    assert verdicts == [True, True, False]


def test_an_element_with_too_many_paths_is_held_to_all_at_once(monkeypatch):
    monkeypatch.setattr(paths, "_MOST_PATHS", 2)
    op = kp.Elementwise("(a + 0.0001 > 1) + (a + 0.0002 > 1)")
    verdicts = [bool(kp.verify(op, np.float16([1]), actual=np.float16([y]))) for y in (2, 0, 3)]
    assert verdicts == [True, True, False]


@pytest.mark.jax
@pytest.mark.parametrize("expression", ["a / b / c", "a / (b / c)", "(a > 0) * (b / (c - c))"])
def test_the_rewrites_of_xla_pass(expression):
    import jax

    inputs = [200 * normal(2000, dtype=np.float16, seed=seed) for seed in range(3)]
    actual = jax.jit(eval(f"lambda a, b, c: {expression}"))(*inputs)
    assert kp.verify(kp.Elementwise(expression), *inputs, actual=np.array(actual))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_nan_in_the_branch_not_taken_does_not_spread(dtype):
    op, a = kp.Elementwise("where(a > 0, sqrt(a), a)"), normal(500, dtype=dtype)
    with np.errstate(invalid="ignore"):
        assert kp.verify(op, a, actual=np.where(a > 0, np.sqrt(a), a))
        assert kp.verify(op, a, actual=np.sqrt(a)).verdict == "wrong"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_comparison_gives_booleans(dtype, size):
    op, a, b = kp.Elementwise("a <= b"), normal(size, dtype=dtype), normal(size, dtype=dtype, seed=1)
    a[:20], b[20] = b[:20], np.nan
    with np.errstate(invalid="ignore"):
        right, strict = a <= b, a < b
    np.testing.assert_array_equal(CPU.run(op, a, b), right, strict=True)
    assert kp.verify(op, a, b, actual=right)
    assert kp.verify(op, a, b, actual=right.astype(np.uint8))
    assert kp.verify(op, a, b, actual=right.astype(dtype), out_dtype=dtype)
    assert kinds(kp.verify(op, a, b, actual=right.astype(dtype))) == ["dtype"]
    assert kp.verify(op, a, b, actual=strict).findings[0].details["expression"] == "a < b"
    right[20] = True
    assert kp.verify(op, a, b, actual=right).verdict == "wrong"


@pytest.mark.torch
@pytest.mark.parametrize(
    ("expression", "dtypes"),
    [
        ("where(b < 0.5, a, 0)", ("float16", "float32")),
        ("where(a, b, c)", ("bool", "bfloat16", "float16")),
        ("(a > 0) * b", ("float64", "float16")),
        ("a * 0.5", ("int8",)),
        ("a / b", ("int32", "uint8")),
        ("sqrt(a)", ("int64",)),
        ("a > b", ("int32", "int64")),
        ("a == b", ("int32", "float16")),
    ],
)
def test_the_output_has_the_dtype_that_pytorch_gives(expression, dtypes):
    import torch

    torch.manual_seed(0)
    inputs = [(torch.rand(200) * 5).floor().to(getattr(torch, dtype)) for dtype in dtypes]
    op, actual = kp.Elementwise(expression), eval(expression, vars(torch) | dict(zip("abc", inputs, strict=False)))
    assert CPU.run(op, *inputs).dtype.name == str(actual.dtype).removeprefix("torch.")
    assert kp.verify(op, *inputs, actual=actual)
    assert not kp.verify(op, *inputs, actual=actual.roll(1))


def test_large_integers_are_compared_exactly():
    op, a = kp.Elementwise("a > b"), np.int32([2**30 + 1])
    assert CPU.run(op, a, a - 1).all()
    assert not kp.verify(op, a, a - 1, actual=np.array([False]))
    assert kp.verify(op, np.int64([2**60 + 1]), np.int64([2**60]), actual=np.array([True]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("integer", PROMOTED, ids=str)
def test_a_cast_from_integers_is_exact(integer, dtype):
    op, a = kp.Elementwise("a"), np.append(np.arange(5000), 2**24 + 1).astype(integer)
    right = round_to(a.astype(float), dtype)
    np.testing.assert_array_equal(CPU.run(op, a, out_dtype=dtype), right, strict=True)
    assert kp.verify(op, a, actual=right, out_dtype=dtype)
    right.view(f"u{dtype.itemsize}")[2049] += 1
    assert not kp.verify(op, a, actual=right, out_dtype=dtype)


@pytest.mark.parametrize("out_dtype", ["int32", "bool"])
def test_a_cast_to_integers_is_refused(out_dtype):
    with pytest.raises(kp.InvalidArgument, match="out_dtype: expected a dtype among float32"):
        CPU.run(kp.Elementwise("a"), normal(3), out_dtype=out_dtype)


@pytest.mark.parametrize(
    ("expression", "mistake"),
    [
        ("round(a)", "sign(a) * floor(abs(a) + 0.5)"),
        ("trunc(a)", "floor(a)"),
        ("sign(a)", "where(a < 0.0, -1.0, 1.0)"),
        ("hardsigmoid(a)", "clip(0.2 * a + 0.5, 0.0, 1.0)"),
        ("where(a > 0, a, 2)", "where(a >= 0.0, a, 2.0)"),
        ("where(a > 0, a, 2)", "where(a > 0.0, 2.0, a)"),
    ],
)
def test_a_lookalike_is_named(expression, mistake):
    a = (np.rint(16 * normal(2000)) / 4).astype(bfloat16)
    report = kp.verify(kp.Elementwise(expression), a, actual=CPU.run(kp.Elementwise(mistake), a))
    assert (report.verdict, report.findings[0].details["expression"]) == ("wrong", mistake)
