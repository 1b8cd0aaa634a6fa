import dataclasses

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def in_pytorch(op, x):
    return x.log_softmax(op.axis) if op.log else x.softmax(op.axis)


def always_last_axis(op, x):
    return right_kernel(dataclasses.replace(op, axis=-1), x)


RECORD = Record(
    samples=[
        Sample("--axis 1", kp.Softmax(1), [(3, 8, 9)]),
        Sample("--log", kp.Softmax(log=True), [(4, 33)]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("parameter", always_last_axis),
)
