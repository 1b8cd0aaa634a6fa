import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel
from tests.ops.records.elementwise import evaluate


def in_pytorch(op, x, w, bias=None, *extras):
    y = (x.mT if op.transpose_x and x.ndim > 1 else x) @ (w.mT if op.transpose_w and w.ndim > 1 else w)
    y = y if bias is None else y + bias
    return y if op.epilogue is None else evaluate(op.epilogue, "yabcdef", [y, *extras])


def without_bias(op, x, w, bias=None):
    return right_kernel(op, x, w)


RECORD = Record(
    samples=[
        Sample("", kp.Matmul(), [(2, 5, 7), (7, 6), (6,)]),
        Sample("--transpose-x --precision tf32", kp.Matmul(True, precision="tf32"), [(2, 1, 4, 3), (3, 4, 5), (3, 1)]),
        Sample("--transpose-w", kp.Matmul(transpose_w=True), [(4,), (2, 3, 4), (2, 1)]),
        Sample("--transpose-w", kp.Matmul(transpose_w=True), [(2, 3, 4), (4,), (3,)]),
        Sample("", kp.Matmul(), [(9,), (9,), ()]),
        Sample("", kp.Matmul(), [(3, 0), (0, 2), (2,)]),
        Sample("", kp.Matmul(), [(0, 3, 4), (4, 2)]),
        Sample("--epilogue 'y * a'", kp.Matmul(epilogue="y * a"), [(3, 4), (4, 2), None, np.array([True, False])]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("bias", without_bias),
)
