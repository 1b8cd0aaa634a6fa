"""A machine that has a GPU must never pass for one that has none."""

import os
import shutil
import subprocess
import sys

import pytest

from kernelproof_server.cuda import find_gpus
from tests.support.network import private_host
from tests.support.servers import COMMAND, ROOT, environment

SMALL_CHECK = "check", "mb1ic2ih4oc2kh1"


@pytest.fixture
def no_real_gpu():
    if find_gpus()[0]:
        pytest.skip("needs a machine whose GPU cannot be used")


def path_with_nvidia_smi(folder, cuda="13.0", capabilities="7.0"):
    (folder / "nvidia-smi").write_text(f"""#!/bin/sh
        case "$1" in
            -L) echo "GPU 0: Tesla V100 (UUID: GPU-0)" ;;
            --query-gpu=compute_cap) printf '%s\\n' {capabilities} ;;
            *) echo "| NVIDIA-SMI 580.65   Driver Version: 580.65   CUDA Version: {cuda} |" ;;
        esac
    """)
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def run(*command, **variables):
    result = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.usefixtures("no_real_gpu")
@pytest.mark.parametrize("command", [SMALL_CHECK, ("serve", "--port", "0")], ids=["check", "serve"])
def test_a_gpu_that_cuda_cannot_reach_is_an_error_with_a_cure(tmp_path, command):
    code, text = run(*COMMAND, *command, PATH=path_with_nvidia_smi(tmp_path))
    assert code == 3
    assert all(words in text for words in ("an NVIDIA GPU is here", "kernelproof[cuda1", "--device cpu"))


@pytest.mark.usefixtures("no_real_gpu")
def test_the_cpu_can_still_be_asked_for(tmp_path):
    path = path_with_nvidia_smi(tmp_path)
    assert run(*COMMAND, *SMALL_CHECK, "--device", "cpu", PATH=path)[0] == 0
    assert run(*COMMAND, *SMALL_CHECK, PATH=path, CUDA_VISIBLE_DEVICES="")[0] == 0


@pytest.mark.usefixtures("no_real_gpu")
@pytest.mark.parametrize(
    ("kind", "sign"), [("0x030200", "PCI 0000:17:00.0"), ("0x040300", "None")], ids=["GPU", "audio"]
)
def test_a_gpu_with_no_driver_shows_on_the_pci_bus(tmp_path, kind, sign):
    (device := tmp_path / "bus/pci/devices/0000:17:00.0").mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text(kind + "\n")
    with private_host(tmp_path) as host:
        assert host.run("mount", "--bind", tmp_path / "bus", "/sys/bus").returncode == 0
        script = "from kernelproof_server.cuda.presence import sign_of_gpu; print(sign_of_gpu())"
        assert host.python(script).strip() == sign


TOO_OLD_FOR_NVRTC = """
from kernelproof_cli import main
from kernelproof_server import engine
from kernelproof_server.cuda.compiler import cubin_path
from kernelproof_server.cuda.fill import plan_fill
from kernelproof_server.cuda.program import Target
from tests.support.emulated_gpu import EmulatedGpu

class Kepler(EmulatedGpu):
    def place(self, fill):
        cubin_path(plan_fill(fill).launches[0].source, Target(37, 1, 0).arch)

engine.find_gpus = lambda: ((Kepler(),), "")
main()
"""


@pytest.mark.nvrtc
@pytest.mark.parametrize("command", [SMALL_CHECK, ("serve", "--port", "0")], ids=["check", "serve"])
def test_a_compiler_that_does_not_suit_the_gpu_stops_the_start(command):
    code, text = run(sys.executable, "-c", TOO_OLD_FOR_NVRTC, *command)
    assert code == 3
    assert all(words in text for words in ("cannot run a kernel", "this GPU is sm_37", "kernelproof[cuda12]"))


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("cuda", "capabilities", "extra"),
    [
        ("13.0", "7.0", "cuda12"),
        ("13.0", "9.0 6.1", "cuda12"),
        ("12.4", "9.0", "cuda12"),
        ("13.0", "7.5 10.0", "cuda13"),
    ],
)
def test_make_chooses_cuda_by_the_driver_and_the_gpu(tmp_path, cuda, capabilities, extra):
    path = path_with_nvidia_smi(tmp_path, cuda, capabilities)
    assert f"'.[{extra}]'" in run("make", "--dry-run", "--always-make", "-C", ROOT, "check", PATH=path, MAKEFLAGS="")[1]
