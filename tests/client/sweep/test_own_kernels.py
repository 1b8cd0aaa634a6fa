"""2,000 swept cases an op through our own kernels, in pieces that pytest-xdist can spread over the cores."""

import pytest

import kernelproof as kp
from kernelproof._ops.contraction import Contraction
from kernelproof_server import cpu

PIECES = range(8)
# Compiling takes longer than running, so a piece keeps to one dtype and shares its kernels with few others.
DTYPES = ["float16", "bfloat16", "float32", "float64"]
EPILOGUES = [None, None, None, None, "relu(y + a)", "silu(y) * a"]


def keywords_for(op, piece):
    dtype = DTYPES[piece % 4]
    if issubclass(op, Contraction):
        precisions = ["ieee", "tf32"] if dtype == "float32" else "ieee"
        return {"dtypes": dtype, "precision": precisions, "epilogue": EPILOGUES if piece > 3 else None}
    integer = ["int8", "uint8", "int32", "int64"][piece % 4]
    return {"dtypes": [dtype, integer] if integer in op._example()._dtypes else dtype}


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", cpu.KERNELS)
@pytest.mark.parametrize("piece", PIECES)
def test_our_kernels_pass(device, op, piece):
    with kp.Client(device=device) as node:
        result = kp.sweep(node.run, op, cases=250, seed=piece, **keywords_for(op, piece))
    assert result, str(result)
    assert result.ran == 250


@pytest.mark.gpu
def test_cupy_tensors():
    def relu(op, a):
        import cupy

        assert isinstance(a, cupy.ndarray)
        return kp.run(op, a)

    assert kp.sweep(relu, kp.Elementwise("relu"), cases=20, tensors="cupy")
