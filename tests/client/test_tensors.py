import sys
import types

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dtypes import BFLOAT16, round_to
from kernelproof._tensors import as_array


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_any_byte_order_and_strides():
    array = as_array("x", np.arange(6, dtype=">f4").reshape(2, 3).T[::-1])
    assert array.dtype == np.float32
    assert array.tolist() == [[2, 5], [1, 4], [0, 3]]


def test_a_read_only_dlpack_tensor():
    assert as_array("x", OnlyDLPack(np.frombuffer(bytes([1, 2]), np.uint8))).tolist() == [1, 2]


def test_a_producer_from_before_dlpack_1():
    tensor = OnlyDLPack(array := np.float32([1, 2]))
    tensor.__dlpack__ = lambda stream=None: array.__dlpack__()
    assert as_array("x", tensor).tolist() == [1, 2]


@pytest.mark.parametrize("value", ["text", object(), {"a": 1}, [[1], [2, 3]], np.zeros(2, "V2")])
def test_what_is_no_tensor_is_refused_by_name(value):
    with pytest.raises(kp.InvalidArgument, match=r"^bias: "):
        as_array("bias", value)


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_torch_tensor_that_was_read_can_still_be_resized(dtype):
    import torch

    tensor = torch.ones(2, dtype=getattr(torch, dtype))
    assert as_array("x", tensor).tolist() == [1, 1]
    assert tensor.resize_(100).shape == (100,)


@pytest.mark.torch
def test_a_torch_tensor_with_no_memory_is_refused():
    import torch
    from torch._subclasses import FakeTensorMode

    with pytest.raises(kp.InvalidArgument, match=r"^x: cannot read a FakeTensor"):
        as_array("x", FakeTensorMode().from_tensor(torch.ones(3)))


@pytest.mark.torch
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_torch_tensors(device, dtype):
    import torch

    tensor = torch.tensor([[1.5, -2], [3, 0.25]], dtype=getattr(torch, dtype), device=device, requires_grad=True).T
    for array in (as_array("x", tensor), as_array("x", OnlyDLPack(tensor.detach()))):
        assert array.dtype.name == dtype
        assert array.tolist() == [[1.5, 3], [-2, 0.25]]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_cupy_tensors(dtype):
    import cupy

    host = np.array([[1.5, -2], [3, 0.25]], dtype)
    array = as_array("x", cupy.asarray(host).T)
    assert array.dtype == dtype
    assert array.tolist() == host.T.tolist()


@pytest.mark.parametrize(
    ("value", "rounded"),
    [
        (1 + 2**-8 + 2**-40, 1 + 2**-7),
        (1 + 2**-8, 1.0),
        (-1 - 3 * 2**-8 + 2**-40, -1 - 2**-7),
        (1e300, np.inf),
        (1e-300, 0),
    ],
)
def test_float64_is_rounded_to_bfloat16_once(value, rounded):
    assert float(round_to(np.array([value]), BFLOAT16)[0]) == rounded


def test_arrays_are_read_while_another_thread_imports_cupy(monkeypatch):
    kp.verify(kp.Elementwise("relu"), np.ones(3), actual=np.ones(3))  # This finds any GPU, with the real CuPy.
    monkeypatch.setitem(sys.modules, "cupy", types.ModuleType("cupy"))
    assert kp.verify(kp.Elementwise("relu"), [1.0, -1.0], actual=[1.0, 0.0], reference="cpu")
