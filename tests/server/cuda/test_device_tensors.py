"""Tensors that are already on the GPU, and the copies of those that are not."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dlpack import describe
from kernelproof._tensors import TensorSpec
from kernelproof_server.cuda import find_gpus
from kernelproof_server.cuda.densify import plan_densify
from tests.support.servers import shared_server

NEG = kp.Elementwise("neg")


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_a_dlpack_capsule_is_described():
    array = np.zeros((4, 6), np.float16)[1:, ::-2]
    assert describe(array.__dlpack__()) == (0, array.ctypes.data, (3, 3), (6, -2), array.dtype)


@pytest.mark.nvrtc
def test_densify_compiles():
    from kernelproof_server.cuda.compiler import cubin_path

    [launch] = plan_densify(TensorSpec((2, 3), np.dtype("float16")), (1, 2)).launches
    assert b"densify" in cubin_path(launch.source, "sm_80").read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [0, 5, 3 << 20, (70 << 20) + 3])
@pytest.mark.parametrize("pinned", [False, True])
def test_copies_arrive_whole(size, pinned):
    gpu, data = find_gpus()[0][0], np.random.default_rng(0).integers(0, 256, size, np.uint8)
    with gpu.stream():
        back = gpu.fetch(gpu.place(data), pinned)
        assert np.array_equal(gpu.fetch(gpu.place(back)), data)


@pytest.mark.gpu
@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_tensors_are_read_in_place_whatever_their_strides(dtype, monkeypatch):
    import torch

    base = torch.randn(6, 8, 10, 12, device="cuda").to(getattr(torch, dtype)).requires_grad_()
    strided = [base, base[1:], base.permute(0, 3, 1, 2), base[:, ::2, :, 1:], base[:1].expand(3, -1, -1, -1)]
    due = [-tensor.detach().float().cpu().numpy() for tensor in strided]
    with monkeypatch.context() as patch:
        patch.setattr("kernelproof._tensors._to_numpy", None)
        for tensor, negated in zip(strided, due, strict=True):
            np.testing.assert_array_equal(kp.run(NEG, tensor).astype(np.float32), negated)
            assert kp.verify(NEG, tensor, actual=-tensor, reference="gpu")
            assert not kp.verify(NEG, tensor, actual=tensor.clone(), reference="gpu")
    assert kp.verify(NEG, base, actual=-base)
    assert kp.verify(NEG, base._neg_view(), actual=base.clone(), reference="gpu")
    assert kp.Client("local", device="cpu").check(NEG, base, reference="gpu").device.kind == "cpu"
    assert kp.Client(shared_server("--device", "cuda").target).verify(NEG, base, actual=-base, reference="gpu")


@pytest.mark.gpu
@pytest.mark.torch
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack], ids=["torch", "dlpack"])
def test_work_that_torch_has_only_queued_is_waited_for(own_stream, wrap):
    import torch

    a = torch.randn(1 << 20, device="cuda")
    y = torch.zeros_like(a)
    assert kp.verify(NEG, a, actual=-a, reference="gpu")  # compiling would give the queue time to drain
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        torch.cuda._sleep(400_000_000)
        torch.neg(a, out=y)
        assert kp.verify(NEG, a, actual=wrap(y), reference="gpu")


@pytest.mark.gpu
def test_work_that_cupy_has_only_queued_is_waited_for():
    import cupy

    spin = cupy.RawKernel('extern "C" __global__ void f() { for (auto t = clock64(); clock64() - t < 4e8;); }', "f")
    a = cupy.asarray(np.arange(1 << 20, dtype=np.float32))
    y = cupy.asarray(np.zeros(1 << 20, np.float32))
    assert kp.run(NEG, a[::-1])[0] == 1 - a.size
    with cupy.cuda.Stream(non_blocking=True):
        spin((1,), (1,), ())
        y.data.copy_from_device_async(a.data, a.nbytes)
        np.testing.assert_array_equal(kp.run(NEG, y), -np.arange(a.size))


@pytest.mark.gpu
def test_a_server_streams_through_pinned_memory():
    a = kp.Fill("normal", (5 << 20,), "float32", seed=0).array()
    with kp.Client(shared_server("--device", "cuda").target) as client:
        for _ in range(3):
            a = a + 1
            np.testing.assert_array_equal(client.run(NEG, a), -a)
            assert client.verify(NEG, a, actual=-a, reference="gpu").reference == "gpu"
            assert not client.verify(NEG, a, actual=a * 1, reference="gpu")
