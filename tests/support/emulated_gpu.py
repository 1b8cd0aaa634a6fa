"""A GPU that is really the CPU: it compiles the GPU reference's own CUDA source with g++, so that CI can run it."""

import contextlib
import ctypes
import functools
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._report import Device
from kernelproof._tensors import spec_of
from kernelproof_server.cpu import CpuBackend
from kernelproof_server.cuda.accelerator import Accelerator, Computed
from kernelproof_server.cuda.program import Target, kernel_folder
from kernelproof_server.inputs import on_host


class EmulatedGpu(Accelerator):
    device = Device("cuda", "Emulated GPU", "GPU-emulated", "node", "")
    target = Target(capability=90, multiprocessors=1, shared_bytes=0)
    _one_launch = threading.Lock()  # A kernel's threads live in static variables.

    def stream(self):
        return contextlib.nullcontext()

    aside = sparing_memory = stream

    def compute(self, signature, inputs, checkpoint, kernel=None, poison=True):
        arrays = [None if tensor is None else self.fetch(self.place(tensor)) for tensor in inputs]
        ran = CpuBackend().run(signature, arrays, checkpoint)
        return Computed(tuple(map(self.place, ran.outputs)), ran.kernel, ran.seconds)

    def place(self, tensor):
        return tensor if isinstance(tensor, CudaTensor) else resident(np.array(on_host(tensor), order="C"))

    def dense(self, tensor):
        return tensor if tensor.is_dense else self.place(self.fetch(tensor))

    def allocate(self, spec, byte=None):
        memory = np.full(spec.nbytes, 0xA5 if byte is None else byte, np.uint8)
        return CudaTensor(0, memory.ctypes.data, spec.shape, dense_strides(spec.shape), spec.dtype, memory)

    def launch(self, launch):
        library, problem = _compiled(launch.source, launch.entry), launch.arguments[0].packed()
        assert library.problem_bytes() == problem.nbytes
        with self._one_launch:
            library.launch(launch.grid, launch.block, ctypes.c_void_p(problem.ctypes.data))

    def fetch(self, tensor, pinned=False):
        if not spec_of(tensor).size:
            return np.empty(tensor.shape, tensor.dtype)
        size = tensor.dtype.itemsize
        first = np.frombuffer((ctypes.c_char * size).from_address(tensor.address), f"V{size}")
        strided = np.lib.stride_tricks.as_strided(first, tensor.shape, [stride * size for stride in tensor.strides])
        return strided.copy().view(tensor.dtype)

    def mapped(self, nbytes):
        memory = np.empty(nbytes, np.uint8)
        return memory, memory.ctypes.data

    def wait(self):
        """A launch has run when it returns."""

    def pinned_array(self, spec):
        return np.empty(spec.shape, spec.dtype)


def resident(array):
    """The array as a tensor on the emulated GPU, with its own strides."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return CudaTensor(0, array.ctypes.data, array.shape, strides, array.dtype, array, array)


@functools.cache
def _compiled(source, entry):
    with tempfile.TemporaryDirectory() as folder:
        main = f"""
            #include "host_cuda.h"
            #include "{source.file}"
            extern "C" int problem_bytes() {{ return sizeof(Problem); }}
            extern "C" void launch(int blocks, int size, void* data) {{ run_grid({entry}, blocks, size, data); }}
        """
        for name, text in (*source.headers, ("main.cpp", main)):
            Path(folder, name).write_text(text)
        includes = [f"-I{path}" for path in (folder, Path(__file__).parent, kernel_folder(source.package))]
        defines = [f"-D{name}={value}" for name, value in source.defines]
        flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fno-gnu-unique", "-ffp-contract=off", "-w"]
        subprocess.run(["g++", *flags, *includes, *defines, "main.cpp", "-o", "kernel.so"], cwd=folder, check=True)
        return ctypes.CDLL(str(Path(folder, "kernel.so")))
