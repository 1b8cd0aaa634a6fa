"""A GPU whose reference errs gives a DeviceError, never a verdict. The faults are planted in the kernels' inputs."""

from dataclasses import replace

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.engine import Engine
from kernelproof_server.gpu_reference import scan, verdict
from kernelproof_server.gpu_reference.views import View

CPU = kp.Client("local", device="cpu")
X, W = (kp.Fill("normal", shape, "float32", seed=seed).array() for seed, shape in enumerate([(2, 3, 400), (4, 3, 3)]))


@pytest.fixture
def misreading(to_gpu, monkeypatch):
    """Makes the GPU reference's kernels, and only them, see another x."""

    def plant(other):
        def scan_other(reference, *rest, **kept):
            x = View(reference.gpu, reference.gpu.place(other))
            rules = replace(reference.rules, inputs=[x, *reference.rules.inputs[1:]])
            return scan.scan(replace(reference, rules=rules), *rest, **kept)

        monkeypatch.setattr(verdict, "scan", scan_other)

    return plant


def test_an_error_everywhere_is_found_even_if_the_kernel_shares_it(misreading):
    misreading(shifted := np.nextafter(X, np.float32(9)))
    with pytest.raises(kp.DeviceError, match="disagree"):
        kp.verify(kp.Conv(), X, W, actual=CPU.run(kp.Conv(), shifted, W), reference="gpu")


def test_one_error_cannot_convict_a_right_kernel(misreading):
    misreading(X + (np.arange(X.size) == 777).reshape(X.shape))
    with pytest.raises(kp.DeviceError, match="disagree"):
        kp.verify(kp.Conv(), X, W, actual=CPU.run(kp.Conv(), X, W), reference="gpu")


def test_both_finds_an_error_that_a_sample_misses(misreading):
    op, other = kp.Pool("max", 2), X.copy()
    other[1, 1, 123] = 9
    misreading(other)
    assert kp.verify(op, X, actual=CPU.run(op, other), reference="gpu")
    with pytest.raises(kp.DeviceError, match=r"at \[1, 1, 61\] the GPU's gives 9.0"):
        kp.verify(op, X, actual=CPU.run(op, other), reference="both")


def test_the_references_must_agree_on_indices(misreading):
    op = kp.TopK(3)
    misreading(-X)
    with pytest.raises(kp.DeviceError, match="only the CPU's accepts"):
        kp.verify(op, X, actual=CPU.run(op, X), reference="gpu")
    with pytest.raises(kp.DeviceError, match="only the GPU's accepts"):
        kp.verify(op, X, actual=CPU.run(op, -X), reference="gpu")


def test_a_scan_that_never_ran_is_no_pass(to_gpu, monkeypatch):
    monkeypatch.setattr(scan, "launch", lambda *_: None)
    with pytest.raises(kp.DeviceError, match="undone"):
        kp.verify(kp.Elementwise("neg"), X, actual=X.copy(), reference="gpu")


def test_both_does_not_trust_the_gpu_with_a_fill(to_gpu, monkeypatch):
    gpu, fill = Engine().reference_gpu("auto"), kp.Fill("normal", X.shape, seed=1)
    place = gpu.place
    monkeypatch.setattr(gpu, "place", lambda tensor: place(X if tensor is fill else tensor))
    with pytest.raises(kp.DeviceError, match="disagree"):
        kp.Client("local").check(kp.Pool("max", 2), fill, reference="both")
