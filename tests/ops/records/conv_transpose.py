import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample
from tests.ops.records.conv import moved, without_bias
from tests.ops.records.elementwise import evaluate


def in_pytorch(op, x, w, bias=None, *extras):
    from torch.nn import functional

    x, w = moved(op, x, -1, 1), moved(op, w, -1, 1)
    function = getattr(functional, f"conv_transpose{len(op.stride)}d")
    # PyTorch cuts as much from one end as from the other, so any more is cut here.
    even = [min(pair) for pair in op.padding]
    y = function(x, w, bias, op.stride, even, op.output_padding, op.groups, op.dilation)
    y = moved(op, functional.pad(y, [min(pair) - side for pair in reversed(op.padding) for side in pair]), 1, -1)
    return y if op.epilogue is None else evaluate(op.epilogue, "yabcdef", [y, *extras])


RECORD = Record(
    samples=[
        Sample(
            "--stride 2,3 --padding 0:1,2 --output-padding 1,0",
            kp.ConvTranspose((2, 3), [(0, 1), 2], output_padding=(1, 0)),
            [(2, 3, 4, 5), (3, 4, 3, 3), (4,)],
        ),
        Sample(
            "--stride 2 --padding same --dilation 3 --groups 2",
            kp.ConvTranspose(2, "same", 3, 2),
            [(1, 4, 9), (4, 3, 3)],
        ),
        Sample(
            "--layout NDHWC --precision tf32 --dilation 3 --output-padding 2",
            kp.ConvTranspose(dilation=3, layout="NDHWC", precision="tf32", output_padding=2),
            [(1, 3, 4, 5, 2), (2, 1, 2, 2, 3)],
        ),
        Sample(
            "--epilogue 'relu(y + a)'",
            kp.ConvTranspose(epilogue="relu(y + a)"),
            [(2, 3, 9), (3, 5, 2), None, np.ones((5, 1), np.float32)],
        ),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("bias", without_bias),
    narrowing={"shapes": [[(1, 2, 4), (2, 2, 2)]]},
)
