"""Kernels with the bugs that people ship: in memory, in size, in state, or in one function in one dtype."""

import ctypes
import dataclasses
import math
import os
import weakref

import ml_dtypes
import numpy as np

import kernelproof as kp

CPU = kp.Client("local", device="cpu")


def relu(op, a):
    return np.maximum(a, 0)


def flat_memory(array, extra=0):
    """What a kernel sees that has only a pointer and a count."""
    count = array.size + extra
    return np.frombuffer((ctypes.c_char * (count * array.itemsize)).from_address(array.ctypes.data), array.dtype)


def ignores_strides(op, a):
    if min(a.strides) <= 0:  # These would take it out of the buffer.
        raise NotImplementedError
    return relu(op, flat_memory(a).reshape(a.shape))


def needs_alignment(op, a):
    if a.ctypes.data % 16:
        raise RuntimeError("misaligned address")
    return relu(op, a)


def writes_past_its_output(op, a, out):
    flat_memory(out, -out.size % 8)[:] = 0
    out[...] = relu(op, a)


def reads_past_its_input(op, a):
    """It masks the tail of its last vector by multiplying."""
    return relu(op, a) + (0 * flat_memory(a, -a.size % 8)[a.size :]).sum().astype(a.dtype)


def scales_its_output_by_zero(op, a, out):
    out[...] = 0 * out + relu(op, a)


def works_in_place(op, a, b):
    return np.add(a, b, out=a)


def spatial(op, shape):
    return shape[1:-1] if op.layout == "channels_last" else shape[2:]


def channels(op, shape):
    return shape[-1] if op.layout == "channels_last" else shape[1]


def refusing(condition):
    """A correct kernel, but that it fails to launch if the condition holds of the op and the shapes, output first."""

    def kernel(op, *inputs):
        shapes = [array.shape for array in inputs]
        if condition(op, op.output_shape(*shapes), *shapes):
            raise RuntimeError("invalid configuration argument")
        return CPU.run(op, *inputs)

    return kernel


def ignores_the_multiplier(op, x, w, bias=None):
    fast = (x.dtype, spatial(op, w.shape), op.stride, op.dilation) == (np.float32, (3, 3), (1, 1), (1, 1))
    if fast and channels(op, x.shape) == op.groups > 1:
        w = np.repeat(w[: op.groups], len(w) // op.groups, 0)
    return CPU.run(op, x, w, bias)


def same_from_the_first_stride(op, x, w, bias=None):
    resolved = op.resolve(x.shape, w.shape)
    if op.padding == "same":
        padding = dataclasses.replace(op, stride=resolved.stride[0]).resolve(x.shape, w.shape).padding
        resolved = dataclasses.replace(resolved, padding=padding)
    return CPU.run(resolved, x, w, bias)


PACKED = {}


def packs_weights_once(op, x, w, bias=None):
    if id(w) not in PACKED:
        PACKED[id(w)] = w.copy()
        weakref.finalize(w, PACKED.pop, id(w))
    return CPU.run(op, x, PACKED[id(w)], bias)


LAUNCHES = {}


def caches_its_launch(op, a):
    answer = relu(op, a)
    answer.reshape(-1)[LAUNCHES.setdefault(a.dtype, a.size) :] = 7
    return answer


def sin_runs_out(op, *inputs):
    answer = CPU.run(op, *inputs)
    if op.expression == "sin(a)" and answer.dtype == np.float32:
        answer[(np.abs(inputs[0]) > 1e5) & (np.abs(inputs[0]) < 1e9)] = 0
    return answer


def leaky_relu_as_a_maximum(op, *inputs):
    slope = op.expression.removeprefix("leaky_relu(a, ").removesuffix(")")
    return CPU.run(kp.Elementwise(f"max(a, a * {slope})") if "leaky" in op.expression else op, *inputs)


def rounds_by_adding(op, a):
    """It keeps the usual NaN, but not one whose payload is in the bits that are cut off."""
    bits = a.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)


def epilogue_on_partial_sums(op, x, w, bias=None, *extras):
    if op.epilogue != "relu(y)" or op.groups > 1 or channels(op, x.shape) <= 32:
        return CPU.run(op, x, w, bias, *extras)
    (x0, x1), (w0, w1) = (np.split(array, [32], -1 if op.layout == "channels_last" else 1) for array in (x, w))
    return CPU.run(dataclasses.replace(op, epilogue="relu(y + a)"), x1, w1, bias, CPU.run(op, x0, w0))


def softplus_overflows(op, a):
    return np.where(np.isinf(np.exp(a)) & np.isfinite(a), 0, CPU.run(op, a))


def segfaults(op, a):
    if a.size > 3000:
        ctypes.string_at(0)
    return relu(op, a)


def aborts(op, a):
    if a.size > 3000:
        os.write(2, b"assertion failed: n <= 3000\n")
        os.abort()
    return relu(op, a)


def positions(op, out, *_):
    return math.prod(spatial(op, out))
