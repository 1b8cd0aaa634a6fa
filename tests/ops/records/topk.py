import dataclasses

import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def in_pytorch(op, x):
    return tuple(x.topk(op.k, op.axis, op.largest, op.sorted))


def always_largest(op, x):
    return right_kernel(dataclasses.replace(op, largest=True), x)


RECORD = Record(
    samples=[
        Sample("-k 2 --axis -2 --smallest", kp.TopK(2, -2, largest=False), [(3, 8, 9)]),
        Sample("--k 3 --no-sorted", kp.TopK(3, sorted=False), [np.int8([5, -1, 7, 5, 0])]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("parameter", always_largest),
)
