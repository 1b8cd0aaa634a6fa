import operator

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def evaluate(expression, names, tensors):
    import torch
    from torch.nn import functional

    scope = {**vars(torch), **vars(functional), "min": torch.minimum, "max": torch.maximum, "pow": operator.pow}
    scope["gelu_tanh"] = lambda a: functional.gelu(a, approximate="tanh")
    return eval(expression, scope | dict(zip(names, tensors, strict=False)))


def in_pytorch(op, *inputs):
    return evaluate(op.expression, "abcdef", inputs)


def gelu_for_silu(op, *inputs):
    return right_kernel(kp.Elementwise(op.expression.replace("silu", "gelu")), *inputs)


RECORD = Record(
    samples=[
        Sample("-e 'silu(a) * b'", kp.Elementwise("silu(a) * b"), [(3, 8, 9), (8, 1)]),
        Sample("--expression 'a - 2'", kp.Elementwise("a - 2"), [()]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("other_function", gelu_for_silu),
    narrowing={"expression": "silu(a) * b"},
)
