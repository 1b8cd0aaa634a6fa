"""Skips tests whose marker names something that this machine lacks.

KERNELPROOF_TEST_REQUIRE=torch,jax,nvrtc,gcc,gpu,history (any of them) turns those skips into a failure.
"""

import functools
import importlib.util
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import RELEASED_COMMIT, ROOT

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@functools.cache
def available(need):
    if need == "gpu":
        from kernelproof_server.cuda import find_gpus

        return bool(find_gpus()[0])
    if need == "nvrtc":
        try:
            from cuda.bindings import nvrtc

            return bool(nvrtc.nvrtcVersion())
        except (ImportError, RuntimeError, OSError):
            return False
    if need == "gcc":
        return shutil.which("g++") is not None
    if need == "history":
        command = ["git", "cat-file", "-e", RELEASED_COMMIT]
        return bool(shutil.which("git")) and subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0
    return importlib.util.find_spec(need) is not None


def pytest_configure(config):
    os.environ.pop("KERNELPROOF_SERVER", None)  # tests talk only to servers that they start
    for need in filter(None, os.environ.get("KERNELPROOF_TEST_REQUIRE", "").split(",")):
        if not available(need):
            raise pytest.UsageError(f"{need} is required by KERNELPROOF_TEST_REQUIRE, but is not available")


def pytest_runtest_setup(item):
    for need in ("gpu", "nvrtc", "torch", "jax", "gcc", "history"):
        if item.get_closest_marker(need) and not available(need):
            pytest.skip(f"needs {need}")
