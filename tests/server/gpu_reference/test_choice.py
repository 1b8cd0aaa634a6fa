"""Which reference judges a call, and what a verdict on a GPU takes from it."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server import inputs
from kernelproof_server.engine import Engine

NEG, A = kp.Elementwise("neg"), kp.Fill("normal", (30, 40), "float32", seed=0).array()


def failing(monkeypatch, error):
    def allocate(*_):
        raise error

    monkeypatch.setattr(Engine().reference_gpu("auto"), "allocate", allocate)


def test_tensors_are_judged_where_they_are(to_gpu):
    a, right = to_gpu(A), to_gpu(-A)
    assert kp.assert_correct(NEG, a, actual=right).reference == "gpu"
    assert kp.assert_correct(NEG, A, actual=right).reference == "gpu"
    assert kp.verify(NEG, a, actual=to_gpu(A.copy())).reference == "gpu"
    assert kp.assert_correct(NEG, A, actual=-A).reference == "cpu"
    assert kp.assert_correct(NEG, a, actual=right, reference="cpu").reference == "cpu"
    assert kp.Client("local", device="cpu").assert_correct(NEG, a, actual=right).reference == "cpu"


def test_the_report_names_the_reference_that_judged(to_gpu):
    malformed = kp.verify(NEG, to_gpu(A), actual=to_gpu(-A[1:]), reference="gpu")
    assert (malformed.reference, malformed.device.kind) == ("cpu", "cpu")
    assert kp.verify(NEG, to_gpu(A), actual=to_gpu(-A), reference="both").reference == "both"


@pytest.mark.filterwarnings("error")
def test_a_full_card_leaves_the_verdict_to_the_cpu(to_gpu, monkeypatch):
    failing(monkeypatch, kp.ResourceExhausted("out of memory"))
    assert kp.assert_correct(NEG, to_gpu(A), actual=to_gpu(-A)).reference == "cpu"
    with pytest.raises(kp.ResourceExhausted):
        kp.verify(NEG, to_gpu(A), actual=to_gpu(-A), reference="gpu")


def test_a_gpu_that_fails_is_warned_of(to_gpu, monkeypatch):
    failing(monkeypatch, kp.DeviceError("cannot load NVRTC"))
    with pytest.warns(RuntimeWarning, match="NVRTC"):
        assert kp.verify(NEG, to_gpu(A), actual=to_gpu(A.copy())).verdict == "wrong"


@pytest.mark.gpu
@pytest.mark.parametrize("reference", ["cpu", "gpu"])
def test_a_pass_does_not_copy_the_base_of_a_view(monkeypatch, reference):
    import cupy

    monkeypatch.delattr(inputs, "as_cuda_tensor")
    half = cupy.asarray(A)[:, ::2]
    assert kp.verify(NEG, half, actual=-A[:, ::2], reference=reference)


@pytest.mark.gpu
def test_a_verdict_gives_its_memory_back():
    import cupy

    pool, a = cupy.get_default_memory_pool(), np.ones(1 << 26, np.float32)
    before = pool.total_bytes()
    assert kp.verify(NEG, a, actual=-a, reference="gpu")
    assert pool.total_bytes() <= before
