"""`run(tensors=...)` where no GPU takes part. tests/server/cuda/test_callers_stream.py has the rest."""

import sys

import numpy as np
import pytest

import kernelproof as kp
from tests.support.servers import shared_server

NEG = kp.Elementwise("neg")


@pytest.mark.torch
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("remote", [False, True])
def test_host_inputs_give_cpu_tensors(remote):
    import torch

    x = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4)
    with kp.Client(shared_server("--device", "cpu").target if remote else "local") as client:
        torch.testing.assert_close(client.run(kp.TopK(2), x, tensors="torch"), tuple(x.topk(2)))
        torch.testing.assert_close(client.run(kp.Reduce("sum"), x, tensors="torch"), x.sum())
        torch.testing.assert_close(client.run(NEG, kp.Fill("sequence", (3,)), tensors="torch"), -torch.arange(3.0))


def test_an_unknown_library_is_refused():
    with pytest.raises(kp.InvalidArgument, match="tensors: expected one of numpy, torch, cupy"):
        kp.run(NEG, np.ones(2), tensors="jax")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("kernelproof._libraries._imported", kp._libraries._imported.__wrapped__)
    with pytest.raises(kp.InvalidArgument, match="tensors: cupy cannot be imported"):
        kp.run(NEG, np.ones(2), tensors="cupy")
