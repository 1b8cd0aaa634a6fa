import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def in_pytorch(op, x, weight=None):
    import torch

    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, op.eps)


def one_plus_weight(op, x, weight=None):
    return right_kernel(op, x, None if weight is None else 1 + weight)


RECORD = Record(
    samples=[
        Sample("", kp.RMSNorm(), [(3, 4, 33), (33,)]),
        Sample("--eps 0.01", kp.RMSNorm(0.01), [(5, 8)]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("other_function", one_plus_weight),
)
