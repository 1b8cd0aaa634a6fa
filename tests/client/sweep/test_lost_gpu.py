"""A kernel that loses its GPU is reported with its case. Each sweep here has a process of its own."""

import importlib.util
import json
import subprocess
import sys

import pytest

from tests.support.servers import COMMAND, ROOT, environment

pytestmark = pytest.mark.torch

KERNELS = [
    pytest.param("tests.support.losing_a_gpu", "on_the_cpu", "cpu", id="cpu"),
    pytest.param("tests.support.illegal_triton", "relu", "cuda", id="triton", marks=pytest.mark.gpu),
]
# Each crash costs a new process that imports PyTorch, so the cases are few and have one shape that fails.
SWEEP = """
import json, kernelproof as kp
from {module} import {name}
result = kp.sweep(
    {kernel}, kp.Elementwise("relu"), tensors="torch", device="{device}", dtypes="float32", cases=8,
    shapes=[(7,), (4000,)]
)
print(json.dumps([result.ran, str(result), result.failures[0].snippet]))
"""


def run(*command, text=None):
    return subprocess.run(command, input=text, cwd=ROOT, env=environment(), capture_output=True, text=True, timeout=500)


@pytest.fixture(autouse=True)
def _needs_triton(device):
    if device == "cuda" and not importlib.util.find_spec("triton"):
        pytest.skip("needs triton")


def swept(module, name, device, kernel):
    finished = run(sys.executable, text=SWEEP.format(module=module, name=name, device=device, kernel=kernel))
    assert finished.stdout, finished.stderr
    ran, text, snippet = json.loads(finished.stdout)
    assert "left the GPU unusable" in text
    assert "float32[4000]" in text
    return ran, text, snippet


@pytest.mark.parametrize(("module", "name", "device"), KERNELS)
def test_a_kernel_that_cannot_be_imported_ends_the_sweep_with_its_case(module, name, device):
    _, text, snippet = swept(module, name, device, f"lambda op, a: {name}(op, a)")
    assert "stopped, since the GPU is lost" in text
    assert "place(a, " in snippet


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name", "device"), KERNELS)
def test_a_kernel_that_can_be_imported_goes_on_in_a_new_process(module, name, device):
    ran, text, snippet = swept(module, name, device, name)
    assert ran == 8
    assert "Note" not in text
    assert run(sys.executable, text=snippet).returncode != 0


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name", "device"), KERNELS)
def test_the_command_reports_it(module, name, device):
    flags = f"-e relu --dtype float32 --tensors torch --device {device} --cases 6 --no-shrink --json".split()
    finished = run(*COMMAND, "sweep", f"{module}:{name}", *flags)
    assert finished.returncode == 1, finished.stderr
    [failure] = json.loads(finished.stdout)["failures"]
    assert "left the GPU unusable" in failure["error"]
    assert f"from {module} import {name}" in failure["snippet"]
