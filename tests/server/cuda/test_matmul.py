import itertools

import numpy as np
import pytest

import kernelproof as kp
from tests.support.kernels import AMPERE, HOPPER, check_kernels, compile_all, normal, plans, signature

# These are the shapes of x and w before any transpose, then that of the bias.
SHAPES = {
    "many tiles": ((1400, 136), (136, 3400), (3400,)),
    "shared w": ((3, 56, 72), (72, 40), (56, 1)),
    "shared x": ((136, 72), (3, 72, 264), (3, 1, 264)),
    "batch": ((2, 3, 24, 200), (2, 3, 200, 104), (104,)),
    "broadcast": ((2, 1, 16, 24), (3, 24, 8), (2, 1, 16, 8)),
    "long sums": ((24, 9000), (9000, 56), (56,)),
    "odd sizes": ((2, 13, 37), (2, 37, 11), ()),
    "odd columns": ((72, 64), (64, 51), (51,)),
    "one row": ((96,), (2, 96, 40), (40,)),
    "one column": ((2, 40, 96), (96,), (40,)),
    "dot product": ((70_000,), (70_000,), None),
    "one term": ((16, 1), (1, 24), None),
    "no terms": ((2, 5, 0), (2, 0, 7), (7,)),
}
ARITHMETIC = [("float16", "ieee"), ("float32", "tf32"), ("float64", "ieee")]
TRANSPOSES = list(itertools.product((False, True), repeat=2))


def problem(name, dtype="float16", transposes=(False, False), **options):
    *operands, bias = SHAPES[name]
    x, w = ((*shape[:-2], *shape[:-3:-1]) if flag else shape for shape, flag in zip(operands, transposes, strict=True))
    bias = None if bias is None else normal(bias, dtype, 3)
    return kp.Matmul(*transposes, **options), normal(x, dtype, 1), normal(w, dtype, 2), bias


def entries(program):
    return [launch.entry for launch in program.launches]


def test_ieee_float32_never_reaches_narrower_arithmetic():
    reached = {kernel for name in SHAPES for kernel in plans(signature(*problem(name, "float32")), HOPPER)}
    assert reached == {"dmma", "fma", "plain"}


@pytest.mark.parametrize("name", ["many tiles", "batch"])
def test_the_usual_orders_need_no_strided_copy(name):
    for transposes in [(False, False), (False, name != "batch")]:
        assert "densify" not in entries(plans(signature(*problem(name, transposes=transposes)), AMPERE)["mma"])


@pytest.mark.nvrtc
def test_the_kernels_compile():
    problems = [problem("broadcast", transposes=(True, False)), problem("long sums", "bfloat16", (False, True))]
    assert compile_all(problems, [HOPPER]) >= {"wgmma", "mma", "plain"}


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC)
@pytest.mark.parametrize("name", SHAPES)
def test_every_kernel_in_every_order(name, dtype, precision):
    for transposes in TRANSPOSES:
        assert "plain" in check_kernels(*problem(name, dtype, transposes, precision=precision))


@pytest.mark.gpu
@pytest.mark.parametrize("transposes", [(False, False), (False, True)])
@pytest.mark.parametrize("name", ["shared w", "broadcast", "long sums"])
def test_a_bias_beside_six_extras(name, transposes):
    op, *inputs = problem(name, "bfloat16", transposes, epilogue="relu(y + a) * b + c + d + e * f")
    shape = signature(kp.Matmul(*transposes), *inputs).outputs[0].shape
    shapes = [shape, shape[-1:], (*shape[:-1], 1), (), (shape[0], *[1] * (len(shape) - 1))]
    extras = [normal(own, "float32", seed) for seed, own in enumerate(shapes, 4)]
    assert "plain" in check_kernels(op, *inputs, *extras, np.arange(shape[-1]) % 3 == 0, out_dtype="float32")


@pytest.mark.gpu
@pytest.mark.parametrize("transposes", TRANSPOSES)
def test_an_infinity_stays_in_its_own_row_and_matrix(transposes):
    op, x, w, bias = problem("batch", transposes=transposes)
    x, w = x.array(), w.array()
    x[0, 1, -1, -1], w[1, 0, 0, 0] = np.inf, np.nan
    assert "plain" in check_kernels(op, x, w, bias)
