"""Matmuls from libraries. Each source yields a name, an output, and the cheaper arithmetic that it may use."""

import contextlib

import kernelproof as kp
from kernelproof._tensors import as_array

from .cases import FLOAT32


def pytorch_on_cpu(case):
    for output in _pytorch(case, "cpu"):
        yield "PyTorch's CPU", output, ()


def cublas(case):
    with _cublas_may_use(tf32=False, narrow_splits=False):
        yield from (("cuBLAS", output, ()) for output in _pytorch(case, "cuda"))
    name, kind = ("TF32", "tf32") if case.dtype == FLOAT32 else ("16-bit split K", "half_accumulate")
    with _cublas_may_use(tf32=True, narrow_splits=True):
        yield from ((f"cuBLAS, free to use {name}", output, (kind,)) for output in _pytorch(case, "cuda"))


def triton(case):
    from .triton_kernels import matmul

    tensors = _tensors(case, "cuda")
    yield "Triton", as_array("output", matmul(*tensors, precision="ieee")), ()
    if case.dtype == FLOAT32:
        yield "Triton, with its default of TF32", as_array("output", matmul(*tensors, precision="tf32")), ("tf32",)


def own_kernels(case):
    yield "kernelproof", kp.run(case.op, *case.inputs), ()


SOURCES = {"torch": pytorch_on_cpu, "cuda": cublas, "triton": triton, "kernelproof": own_kernels}


def _tensors(case, device):
    from .pytorch import to_torch

    x, w, bias = (None if tensor is None else to_torch(tensor, case.dtype, device) for tensor in case.inputs)
    return x.mT if case.op.transpose_x else x, w.mT if case.op.transpose_w else w, bias


def _pytorch(case, device):
    """Yields the product, and with a bias also the fused call, which may take another kernel."""
    x, w, bias = _tensors(case, device)
    yield as_array("output", x @ w if bias is None else x @ w + bias)
    if bias is not None and x.ndim == w.ndim:
        yield as_array("output", bias.addmm(x, w) if x.ndim == 2 else bias.baddbmm(x, w))


@contextlib.contextmanager
def _cublas_may_use(tf32, narrow_splits):
    import torch

    switches = torch.backends.cuda.matmul
    wanted = {"allow_tf32": tf32}
    wanted |= {f"allow_{dtype}_reduced_precision_reduction": narrow_splits for dtype in ("fp16", "bf16")}
    before = {name: getattr(switches, name) for name in wanted}
    try:
        for name, value in wanted.items():
            setattr(switches, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(switches, name, value)
