import numpy as np
import pytest

from kernelproof import _tensors
from kernelproof._cuda_tensors import CudaTensor
from kernelproof_server import engine
from kernelproof_server.gpu_reference import views
from tests.support.emulated_gpu import EmulatedGpu, resident


@pytest.fixture(params=[pytest.param("emulated", marks=pytest.mark.gcc), pytest.param("real", marks=pytest.mark.gpu)])
def to_gpu(request, monkeypatch):
    """Puts an array on the GPU that the embedded engine uses, keeping the order of its axes in memory."""
    monkeypatch.setattr(views, "_SMALL", 0)  # so that small tensors are read as large ones are
    if request.param == "real":
        return _with_cupy
    gpus = (EmulatedGpu(),)
    monkeypatch.setattr(engine, "find_gpus", lambda: (gpus, ""))
    monkeypatch.setattr(_tensors, "as_cuda_tensor", lambda value: value if isinstance(value, CudaTensor) else None)
    return lambda array: resident(np.asarray(array))


def _with_cupy(array):
    import cupy

    array = np.asarray(array)
    order = np.argsort(array.strides, kind="stable")[::-1]
    return cupy.asarray(np.array(array.transpose(order), order="C")).transpose(tuple(np.argsort(order).tolist()))
