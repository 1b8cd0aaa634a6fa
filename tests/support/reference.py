"""The reference's whole output as one array, and small seeded problems that vary every parameter."""

import dataclasses

import numpy as np

import kernelproof as kp
from kernelproof._call import Call
from kernelproof._tensors import as_array
from kernelproof_server.numerics.arithmetic import default_arithmetic
from kernelproof_server.numerics.formats import FLOAT64
from kernelproof_server.ops.table import rules_for


def expectation_of(op, *inputs, output=FLOAT64):
    inputs = [None if tensor is None else as_array("input", tensor) for tensor in inputs]
    signature = Call(op, tuple(inputs)).signature
    inputs += [None] * (len(signature.inputs) - len(inputs))
    return rules_for(signature, inputs).expect(default_arithmetic(signature, output))


def reference_output(op, *inputs):
    expectation = expectation_of(op, *inputs)
    output = np.full(expectation.shape, 12345.0)
    with np.errstate(all="ignore"):
        for box in expectation.boxes():
            output[box] = expectation.interval(box).value
    return output


def in_both_layouts(op, *inputs):
    """The channels-first output, computed once in each layout."""
    yield reference_output(op, *inputs)
    moved = [np.moveaxis(tensor, 1, -1) if np.ndim(tensor) > 1 else tensor for tensor in inputs]
    yield np.moveaxis(reference_output(dataclasses.replace(op, layout="channels_last"), *moved), -1, 1)


def random_conv(seed, **options):
    rng = np.random.default_rng(seed)
    taps, groups = rng.integers(1, 4, seed % 3 + 1), int(rng.integers(1, 4))
    stride, dilation = rng.choice([1, 1, 2, 7], len(taps)).tolist(), rng.integers(1, 3, len(taps))
    padding = rng.choice(["same", "valid"]).item() if seed % 5 == 0 else rng.integers(0, 4, (len(taps), 2)).tolist()
    depth, filters = rng.integers(1, 4), groups * rng.integers(1, 4)
    x = rng.standard_normal((2, groups * depth, *((taps - 1) * dilation + rng.integers(1, 7, len(taps)))))
    w, bias = rng.standard_normal((filters, depth, *taps)), rng.standard_normal(filters) if seed % 2 else None
    op = kp.Conv(stride, padding, dilation.tolist(), groups).resolve(x.shape, w.shape)
    return dataclasses.replace(op, **options), (x, w, bias)


def random_pool(seed, kind, as_pytorch=False, **options):
    rng = np.random.default_rng(seed)
    window = rng.integers(1, 5, seed % 3 + 1)
    dilation = rng.integers(1, 2 if as_pytorch and kind in ("avg", "sum") else 3, len(window))
    padding = rng.integers(0, window // 2 + 1) if as_pytorch else rng.integers(0, window[:, None], (len(window), 2))
    x = rng.standard_normal((2, 3, *((window - 1) * dilation + rng.integers(2, 6, len(window)))))
    flags = {"ceil_mode": bool(rng.integers(2)), "count_include_pad": bool(rng.integers(2))} | options
    stride = rng.integers(1, 4, len(window)).tolist()
    return kp.Pool(kind, window.tolist(), stride, padding.tolist(), dilation.tolist(), **flags).resolve(x.shape), x
