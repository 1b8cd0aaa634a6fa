"""The kernelproof command with a device that fails on request: TopK's k says how."""

import sys

from kernelproof import DeviceError, ResourceExhausted, TopK
from kernelproof_cli import main
from kernelproof_server.cpu import CpuBackend

COMMAND = (sys.executable, "-m", "tests.support.failing_node")
OUT_OF_MEMORY, PASSING_ERROR, FATAL_ERROR, BUG = 11, 12, 13, 14


def _install():
    healthy_run, fatal_errors = CpuBackend.run, []

    def run(self, signature, inputs, checkpoint):
        k = signature.op.k if isinstance(signature.op, TopK) else None
        if k == OUT_OF_MEMORY:
            raise ResourceExhausted("out of memory on the device")
        if k == FATAL_ERROR:
            fatal_errors.append(k)
        if k == PASSING_ERROR or fatal_errors:
            raise DeviceError("the launch failed")
        if k == BUG:
            raise KeyError(str(inputs[0]))
        return healthy_run(self, signature, inputs, checkpoint)

    CpuBackend.run = run
    CpuBackend.is_broken = lambda self: bool(fatal_errors)


if __name__ == "__main__":
    _install()
    main()
