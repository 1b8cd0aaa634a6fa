"""Correct kernels pass under every keyword, for every op: ours and PyTorch's, on the CPU and on a GPU."""

import pytest

import kernelproof as kp
from kernelproof._ops import OPS
from kernelproof._tensors import outputs_in
from kernelproof_server import cpu
from tests.ops.record import record_of

KEYWORDS = {
    "all": {"strided": True, "out": True, "inplace": True, "resolved": False},
    "strided": {"strided": True},
    "rows": {"strided": "rows"},
    "out": {"out": True},
    "inplace": {"inplace": True},
    "unresolved": {"resolved": False},
}
# The quick tests give the keywords all at once, and the slow ones each alone.
EACH = [pytest.param(given, id=name, marks=[pytest.mark.slow] * (name != "all")) for name, given in KEYWORDS.items()]
OURS = {name: op for name, op in OPS.items() if op in cpu.KERNELS}
GPU = pytest.mark.gpu


def obeying(compute, keywords, convert=lambda array: array):
    """A kernel that takes an op in any form, fills `out`, and writes over its first input where it may."""

    def kernel(op, *inputs, out=None):
        resolved = op.resolve(*(None if tensor is None else tuple(tensor.shape) for tensor in inputs))
        answer = tuple(map(convert, outputs_in(compute(resolved, *inputs))))
        for target, values in zip(() if out is None else outputs_in(out), answer, strict=False):
            target[...] = values
        if keywords.get("inplace") and (inputs[0].shape, inputs[0].dtype) == (answer[0].shape, answer[0].dtype):
            inputs[0][...] = answer[0]
            return inputs[0], *answer[1:]
        return answer

    return kernel


def to_cuda(tensors):
    if tensors == "cupy":
        import cupy

        return cupy.asarray
    import torch

    return lambda array: (
        torch.tensor(array.reshape(-1).view("uint8")).view(getattr(torch, array.dtype.name)).reshape(array.shape).cuda()
    )


@pytest.mark.parametrize("keywords", EACH)
@pytest.mark.parametrize("op", OURS.values(), ids=OURS)
def test_our_kernels_on_the_cpu(op, keywords):
    with kp.Client("local", device="cpu") as node:
        kp.sweep(obeying(node.run, keywords), op, cases=8, **keywords).assert_passed()


@GPU
@pytest.mark.parametrize("keywords", EACH)
@pytest.mark.parametrize("tensors", [pytest.param("torch", marks=pytest.mark.torch), "cupy"])
@pytest.mark.parametrize("op", OURS.values(), ids=OURS)
def test_our_kernels_on_a_gpu(op, tensors, keywords):
    with kp.Client("local", device="cuda") as node:
        kernel = obeying(node.run, keywords, to_cuda(tensors))
        dtypes = ["float16", "float32"] if tensors == "cupy" else None  # Not every CuPy can copy bfloat16.
        kp.sweep(kernel, op, cases=30, tensors=tensors, device="cuda", dtypes=dtypes, **keywords).assert_passed()


@pytest.mark.torch
@pytest.mark.parametrize("keywords", EACH)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_pytorchs_kernels(op, device, keywords):
    """In float64, PyTorch takes none of the shortcuts that would need an allowance."""
    kernel = obeying(record_of(op).in_pytorch, keywords)
    options = {"tensors": "torch", "device": device, "dtypes": "float64", "specials": False, "deterministic": False}
    kp.sweep(kernel, op, cases=8 if device == "cpu" else 30, **options, **keywords).assert_passed()


@GPU
@pytest.mark.slow
@pytest.mark.parametrize("op", [kp.Elementwise("relu"), kp.Pool("max", 2), kp.TopK(2), kp.Conv], ids=str)
def test_our_kernels_on_large_cases(op):
    """This takes about 40 GiB of host memory."""
    with kp.Client("local", device="cuda") as node:
        result = kp.sweep(node.run, op, cases=1, tensors="cupy", dtypes="float16", large=True, reference="gpu")
    result.assert_passed()
    assert result.ran == 4
