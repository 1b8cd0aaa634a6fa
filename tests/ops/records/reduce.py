import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def in_pytorch(op, x):
    return getattr(x, {"max": "amax", "min": "amin"}.get(op.kind, op.kind))(op.axis, op.keepdims)


def padded_mean(op, x):
    [mean] = right_kernel(op, x)
    length = x.size // mean.size
    return mean * np.float32(length / 2 ** length.bit_length())


RECORD = Record(
    samples=[
        Sample("--kind mean --axis -1", kp.Reduce("mean", -1), [(3, 8, 50)]),
        Sample("--kind sum --axis 2,0 --keepdims", kp.Reduce("sum", (2, 0), keepdims=True), [(3, 8, 9)]),
        Sample("--kind max", kp.Reduce("max"), [(3, 8)]),
        Sample("--kind sum --axis all", kp.Reduce("sum"), [np.int8([100, 100, -1])]),
        Sample("--kind argmin --axis 0", kp.Reduce("argmin", 0), [np.int8([[5, -1, 7], [5, 0, 2]])]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("divisor", padded_mean),
    narrowing={"kind": "mean"},
)
