"""The kernelproof command on a node that pretends to have two GPUs.

The second flips the lowest bit of one value in the output of its call number $FLIP_CALL, or of every call if that is 0.
"""

import itertools
import os
import sys
from dataclasses import replace

from kernelproof._report import Device
from kernelproof_cli import main
from kernelproof_server import engine
from kernelproof_server.cpu import CpuBackend

COMMAND = (sys.executable, "-m", "tests.support.flipping_node")


class PretendGpu(CpuBackend):
    def __init__(self, uuid, flip_call=-1):
        self._uuid, self._flip_call, self._calls = uuid, flip_call, itertools.count(1)

    @property
    def device(self):
        return Device("cuda", "Pretend GPU", self._uuid, "node", "")

    def run(self, signature, inputs, checkpoint):
        execution = super().run(signature, inputs, checkpoint)
        values = execution.outputs[0].copy()
        if self._flip_call in (0, next(self._calls)) and values.size:
            values.reshape(-1).view(f"u{values.itemsize}")[values.size // 2] ^= 1
        return replace(execution, outputs=(values, *execution.outputs[1:]), device=self.device)


def verify_on_the_cpu(self, call, actual, criteria, *rest, verify=engine.Engine.verify):
    """A pretend GPU cannot run the GPU reference."""
    return verify(self, call, actual, replace(criteria, reference="cpu"), *rest)


if __name__ == "__main__":
    gpus = (PretendGpu("GPU-sound"), PretendGpu("GPU-flawed", int(os.environ["FLIP_CALL"])))
    engine.find_gpus = lambda: (gpus, "")
    engine.Engine.verify = verify_on_the_cpu
    engine.Engine.reference_gpu = engine.Engine.backend
    main()
