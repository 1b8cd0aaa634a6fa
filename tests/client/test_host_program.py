"""The library is a guest in someone else's process."""

import platform
import subprocess
import sys

import pytest

from tests.support.servers import environment, shared_server


def run_script(script, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], env=environment(), capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.split()


KEPT_AFTER_FREEING = """
import sys, numpy as np, kernelproof as kp
def resident():
    return int(open("/proc/self/statm").read().split()[1]) >> 8
for target in ("local", sys.argv[1]):
    assert kp.Client(target).verify(kp.Elementwise("neg"), np.ones(9), actual=-np.ones(9))
before = resident()
buffers = [np.ones(16 << 20, np.uint8) for _ in range(16)]
del buffers[:-1]
print(resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator in question is glibc's")
def test_a_verdict_leaves_the_allocator_as_it_was():
    [mebibytes] = run_script(KEPT_AFTER_FREEING, shared_server().target)
    assert int(mebibytes) < 64
