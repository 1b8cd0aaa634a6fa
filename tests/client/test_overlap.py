"""An output that shares memory with an input is refused, whatever library holds them."""

import numpy as np
import pytest

import kernelproof as kp

RELU = kp.Elementwise("relu")


class Exported:
    """A tensor that is known only through DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def with_torch(dtype, device="cpu"):
    import torch

    return torch.ones(8, 8, dtype=getattr(torch, dtype), device=device)


def with_cupy():
    import cupy

    return cupy.ones((8, 8))


BUFFERS = [
    pytest.param(lambda: np.ones((8, 8)), id="numpy"),
    pytest.param(lambda: np.ones((8, 8), ">f4"), id="big-endian"),
    pytest.param(lambda: with_torch("bfloat16"), id="torch", marks=pytest.mark.torch),
    pytest.param(lambda: with_torch("bfloat16", "cuda"), id="cuda", marks=[pytest.mark.torch, pytest.mark.gpu]),
    pytest.param(with_cupy, id="cupy", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("make", BUFFERS)
def test_only_views_that_share_a_cell_are_refused(make):
    x = make()
    for given, actual in ((x, x), (x, x.T), (x[:4], x[3:7]), (x[:, ::2], x[:, 4:])):
        with pytest.raises(kp.InvalidArgument, match=r"shares memory with the input a.*copy a"):
            kp.verify(RELU, given, actual=actual)
    for given, actual in ((x[:4], x[4:]), (x[:, :4], x[:, 4:]), (x[:, ::2], x[:, 1::2]), (x[:0], x[:0])):
        assert kp.verify(RELU, given, actual=actual)


@pytest.mark.parametrize("make", [BUFFERS[0], *BUFFERS[2:]])
def test_dlpack_hides_no_overlap(make):
    x = make()
    for given, actual in ((Exported(x), x), (x, Exported(x.T))):
        with pytest.raises(kp.InvalidArgument, match="shares memory"):
            kp.verify(RELU, given, actual=actual)
    assert kp.verify(RELU, Exported(x[:, ::2]), actual=Exported(x[:, 1::2]))


def test_every_input_and_every_output_counts():
    x, skip, row = np.ones((1, 1, 4)), np.ones((1, 1, 4)), np.arange(4)
    with pytest.raises(kp.InvalidArgument, match="the input a"):
        kp.verify(kp.Conv(epilogue="y + a"), x, x[..., :1], None, skip, actual=skip)
    with pytest.raises(kp.InvalidArgument, match="the input x"):
        kp.verify(kp.TopK(1), row, actual=(None, row[3:]))
