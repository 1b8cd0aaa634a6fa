import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel
from tests.ops.records.elementwise import evaluate


def moved(op, tensor, source, target):
    return tensor.movedim(source, target) if op.layout == "channels_last" else tensor


def in_pytorch(op, x, w, bias=None, *extras):
    from torch.nn import functional

    even = [min(pair) for pair in op.padding]
    rest = [side - min(pair) for pair in reversed(op.padding) for side in pair]
    x, w = functional.pad(moved(op, x, -1, 1), rest), moved(op, w, -1, 1)
    function = getattr(functional, f"conv{len(op.stride)}d")
    y = moved(op, function(x, w, bias, op.stride, even, op.dilation, op.groups), 1, -1)
    return y if op.epilogue is None else evaluate(op.epilogue, "yabcdef", [y, *extras])


def without_bias(op, x, w, bias=None):
    return right_kernel(op, x, w)


RECORD = Record(
    samples=[
        Sample("--stride 2,1 --padding 0:1,2", kp.Conv((2, 1), [(0, 1), 2]), [(2, 3, 8, 9), (4, 3, 3, 3), (4,)]),
        Sample("--padding same --dilation 2 --groups 2", kp.Conv(1, "same", 2, 2), [(1, 4, 9), (6, 2, 3)]),
        Sample("--layout NDHWC --precision tf32", kp.Conv(layout="NDHWC", precision="tf32"), [(1, 3, 4, 5, 2)] * 2),
        Sample("--epilogue 'y * a'", kp.Conv(epilogue="y * a"), [(1, 1, 3), (1, 1, 2), (1,), np.array([True, False])]),
        Sample("--epilogue 'relu(y + a)'", kp.Conv(epilogue="relu(y + a)"), [(2, 3, 9), (5, 3, 2), None, (5, 1)]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("bias", without_bias),
)
