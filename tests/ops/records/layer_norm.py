import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def in_pytorch(op, x, weight=None, bias=None):
    import torch

    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, op.eps)


def without_bias(op, x, weight=None, bias=None):
    return right_kernel(op, x, weight)


RECORD = Record(
    samples=[
        Sample("", kp.LayerNorm(), [(3, 4, 33), (33,), (33,)]),
        Sample("--eps 0.01", kp.LayerNorm(0.01), [(5, 8), None, (8,)]),
        Sample("--eps 0", kp.LayerNorm(0), [(8,)]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("bias", without_bias),
)
