"""The CUDA kernels of Reduce, Softmax and the norms."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof import LayerNorm, Reduce, RMSNorm, Softmax
from tests.support.kernels import HOPPER, check_kernels, compile_all, normal, plans, signature

# The kernel that is chosen, the op, the shape of x, and the dtypes of the inputs.
CASES = [
    ("registers", Softmax(), (67, 128), ["bfloat16"]),
    ("registers", Softmax(log=True), (131, 3), ["float16"]),
    ("registers", Softmax(), (5, 1), ["float32"]),
    ("registers", Softmax(), (3, 50257), ["float16"]),
    ("registers", Softmax(log=True), (9, 1001), ["float64"]),
    ("registers", LayerNorm(), (3, 11, 768), ["float32"] * 3),
    ("registers", LayerNorm(), (37, 197), ["bfloat16", "float32", "bfloat16"]),
    ("registers", LayerNorm(0.1), (3, 5120), ["float16", None, "float32"]),
    ("registers", RMSNorm(), (9, 2048), ["bfloat16"] * 2),
    ("registers", RMSNorm(), (300, 21), ["float32"]),
    ("cluster", Softmax(), (2, 65_544), ["bfloat16"]),
    ("cluster", Softmax(log=True), (3, 32_769), ["float32"]),
    ("cluster", LayerNorm(), (3, 65_539), ["float16"] * 3),
    ("pieces", LayerNorm(), (600_000,), ["float64"] * 2),
    ("cluster", RMSNorm(), (2, 131_072), ["float32"] * 2),
    ("plain", Softmax(1), (3, 37, 45), ["float16"]),
    ("plain", Softmax(0, log=True), (3001, 3), ["float32"]),
    ("plain", Softmax(1), (5, 2, 70), ["float64"]),
    ("pooled", Reduce("sum", -1), (67, 131), ["bfloat16"]),
    ("pooled", Reduce("mean", (0, 2, 3)), (30, 5, 7, 9), ["float16"]),
    ("pooled", Reduce("mean"), (301, 1003), ["float64"]),
    ("pooled", Reduce("max", (0, 2), keepdims=True), (4, 3, 50, 2), ["bfloat16"]),
    ("pooled", Reduce("min", 0), (1031, 40), ["int64"]),
    ("pooled", Reduce("argmax", 1), (3, 700, 6), ["float16"]),
    ("pooled", Reduce("argmin"), (301, 1003), ["uint8"]),
    ("plain", Reduce("sum", (0, 2)), (40, 3, 50), ["int8"]),
    ("plain", Reduce("mean", 1), (3, 0), ["float32"]),
    ("plain", Reduce("argmax", 1), (300, 1), ["float32"]),
    ("plain", Reduce("max"), (), ["int32"]),
]
IDS = [f"{kernel} {type(op).__name__} {shape} {dtypes[0]}" for kernel, op, shape, dtypes in CASES]


def inputs_of(shape, dtypes):
    def fill(seed, dtype):
        own = shape[-1:] if seed else shape
        if "int" in dtype:
            return kp.Fill("integers", own, dtype, seed=seed, high=100)
        return kp.Fill("normal", own, dtype, seed=seed, mean=0.5, std=2)

    return [dtype and fill(seed, dtype) for seed, dtype in enumerate(dtypes)]


def test_the_cases_reach_every_kernel():
    chosen = [next(iter(plans(signature(op, *inputs_of(*given)), HOPPER))) for _, op, *given in CASES]
    assert chosen == [case[0] for case in CASES]


@pytest.mark.nvrtc
def test_every_kernel_compiles():
    problems = [(op, *inputs_of(*given)) for _, op, *given in CASES[6:26:6]]
    assert compile_all(problems) == {"registers", "cluster", "pieces", "pooled", "plain"}


@pytest.mark.gpu
@pytest.mark.parametrize(("op", "shape", "dtypes"), [case[1:] for case in CASES], ids=IDS)
def test_every_kernel_is_right(op, shape, dtypes):
    assert "plain" in check_kernels(op, *inputs_of(shape, dtypes))


@pytest.mark.gpu
@pytest.mark.parametrize("op", [Softmax(), LayerNorm(), RMSNorm(), Reduce("mean", 1)], ids=str)
@pytest.mark.parametrize(("dtype", "out_dtype"), [("bfloat16", "float32"), ("float32", "float16")])
def test_the_output_may_have_another_dtype(op, dtype, out_dtype):
    outputs = check_kernels(op, normal((5, 1003), dtype, 0), out_dtype=out_dtype)
    assert {values.dtype.name for (values,) in outputs.values()} == {out_dtype}


@pytest.mark.gpu
@pytest.mark.parametrize("op", [Softmax(), Softmax(log=True), LayerNorm(), RMSNorm(), Reduce("argmax", 1)], ids=str)
def test_special_values_and_large_means(op):
    x = normal((8, 9001), "float32", 0).array()
    x[0, :8500], x[1], x[2, 9000], x[3, 5], x[4] = -np.inf, -np.inf, np.nan, np.inf, 0.1
    x[5] += 1000
    x[6] -= 1000
    assert len(check_kernels(op, x)) >= 2


@pytest.mark.gpu
@pytest.mark.parametrize("op_type", [Reduce, Softmax, LayerNorm, RMSNorm])
def test_a_sweep_passes(op_type):
    result = kp.sweep(kp.Client("local", device="cuda").run, op_type, cases=40)
    assert result, str(result)
