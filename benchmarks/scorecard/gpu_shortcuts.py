"""Cheaper arithmetic on a real GPU: cuDNN told which algorithm to use, and CUDA's fast functions.

PyTorch cannot name a cuDNN algorithm, so the library is called directly. Yields (kind, name, output).
"""

import ctypes
import functools
from types import SimpleNamespace

import cupy
import numpy as np
import torch

import kernelproof as kp

from .cases import FLOAT16, FLOAT32
from .pytorch import to_torch

_ALGORITHMS = {"FFT": 4, "tiled FFT": 5, "Winograd": 6, "unfused Winograd": 7}
TYPES = {FLOAT32: 0, FLOAT16: 2}
_NCHW, _CROSS_CORRELATION, _FMA_MATH, _WORKSPACE = 0, 1, 3, 1 << 29
_TANH = '__device__ float fast_tanh(float x) { float y; asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }'
_FAST = {
    "tanh": "fast_tanh(x)",
    "log": "__logf(x)",
    "sin": "__sinf(x)",
    "cos": "__cosf(x)",
    "sigmoid": "0.5f * fast_tanh(0.5f * x) + 0.5f",
    "silu": "x * (0.5f * fast_tanh(0.5f * x) + 0.5f)",
    "gelu_tanh": "0.5f * x * (1 + fast_tanh(0.7978845608f * (x + 0.044715f * x * x * x)))",
}


def shortcuts(plain):
    case, op = plain.case, plain.case.op
    if isinstance(op, kp.Elementwise) and op.expression in _FAST and case.dtype == FLOAT32:
        kernel = cupy.ElementwiseKernel("float32 x", "float32 y", f"y = {_FAST[op.expression]}", preamble=_TANH)
        yield "fast_math", "CUDA's fast functions", kernel(cupy.asarray(case.inputs[0])).get()
    elif isinstance(op, kp.Conv) and case.dtype in TYPES and plain.sliding.rank == 2 and op.groups == 1:
        sliding = plain.sliding
        for name, algorithm in _ALGORITHMS.items():
            if (total := _convolve(sliding, algorithm)) is not None:
                yield "transform", f"cuDNN {name}", sliding.finish(total).astype(case.dtype)


def _convolve(sliding, algorithm):
    """None for a problem that the algorithm does not take."""
    op, dtype = sliding.op, sliding.case.dtype
    padded = np.pad(sliding.x, [(0, 0), (0, 0), *op.padding])
    x, w, y = (to_torch(part, dtype, "cuda").contiguous() for part in (padded, sliding.w, np.zeros(sliding.shape)))
    call = described(op, (0, 0), dtype, x, w, y)
    failed = call.cudnn.cudnnConvolutionForward(*call.start, *call.x, *call.w, *call.by(algorithm), *call.y)
    return None if failed else y.cpu().numpy()


def described(op, padding, dtype, x, w, y):
    """Describes a 2-D Conv of contiguous tensors to cuDNN, and returns the runs of arguments that its calls share."""
    cudnn, handle, x_is, w_is, y_is, conv, workspace = _cudnn()
    cudnn.cudnnSetTensor4dDescriptor(x_is, _NCHW, TYPES[dtype], *x.shape)
    cudnn.cudnnSetTensor4dDescriptor(y_is, _NCHW, TYPES[dtype], *y.shape)
    cudnn.cudnnSetFilter4dDescriptor(w_is, TYPES[dtype], _NCHW, *w.shape)
    cudnn.cudnnSetConvolution2dDescriptor(conv, *padding, *op.stride, *op.dilation, _CROSS_CORRELATION, TYPES[FLOAT32])
    cudnn.cudnnSetConvolutionGroupCount(conv, op.groups)
    cudnn.cudnnSetConvolutionMathType(conv, _FMA_MATH)
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    x_at, w_at, y_at, room = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, w, y, workspace))
    return SimpleNamespace(
        cudnn=cudnn,
        start=(handle, one),
        x=(x_is, x_at),
        w=(w_is, w_at),
        y=(y_is, y_at),
        by=lambda algorithm: (conv, algorithm, room, ctypes.c_size_t(_WORKSPACE), zero),
    )


@functools.cache
def _cudnn():
    torch.conv2d(*[torch.ones(1, 1, 3, 3, device="cuda")] * 2)  # loads the library
    cudnn = ctypes.CDLL("libcudnn.so.9")
    made = []
    for what in ("", "TensorDescriptor", "FilterDescriptor", "TensorDescriptor", "ConvolutionDescriptor"):
        made.append(ctypes.c_void_p())
        if getattr(cudnn, f"cudnnCreate{what}")(ctypes.byref(made[-1])):
            raise RuntimeError(f"cudnnCreate{what} failed")
    return cudnn, *made, torch.empty(_WORKSPACE, dtype=torch.uint8, device="cuda")
