import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, record_of, right_kernel
from tests.ops.records.conv import moved


def in_pytorch(op, dy, *inputs):
    import torch

    if isinstance(op.op, kp.Pool):
        return pool_gradient(op.op, dy, *inputs)
    inputs = [tensor.detach().requires_grad_() for tensor in inputs if tensor is not None]
    y = record_of(type(op.op)).in_pytorch(op.op, *inputs)
    if op.wrt == "bias" and len(inputs) == 2:
        return moved(op.op, dy, -1, 1).transpose(0, 1).flatten(1).sum(1)
    return torch.autograd.grad(y, inputs[("x", "w", "bias").index(op.wrt)], dy)[0]


def pool_gradient(op, dy, x, indices=None):
    """Builds each kind from PyTorch's steps, since its own pools lack uneven padding, and dilation in an average."""
    import torch
    from torch.nn import functional

    x, dy = moved(op, x, -1, 1).detach().requires_grad_(), moved(op, dy, -1, 1)
    keys = {"min": -x, "absmax": x.abs()}.get(op.kind, x)

    def windows(tensor, fill, overhang):
        """Returns each window's cells in a last axis. `overhang` fills what ceil_mode adds beyond the padding."""
        tensor = functional.pad(tensor, [side for pair in reversed(op.padding) for side in pair], value=fill)
        tensor = functional.pad(tensor, [side for step in reversed(op.stride) for side in (0, step)], value=overhang)
        for axis, (taps, step, gap) in enumerate(zip(op.window, op.stride, op.dilation, strict=True), 2):
            tensor = tensor.unfold(axis, (taps - 1) * gap + 1, step).narrow(axis, 0, dy.shape[axis])[..., ::gap]
        return tensor.flatten(x.ndim)

    if indices is not None:
        y = keys.flatten(2).gather(2, moved(op, indices, -1, 1).flatten(2).long()).reshape(dy.shape)
    elif op.kind in ("avg", "sum"):
        counts = windows(torch.ones_like(x), float(op.count_include_pad), 0.0).sum(-1)
        y = windows(x, 0.0, 0.0).sum(-1) / (counts if op.kind == "avg" else 1)
    else:
        y = windows(keys, -torch.inf, -torch.inf).max(-1).values
    return moved(op, torch.autograd.grad(-y if op.kind == "min" else y, x, dy)[0], 1, -1)


def with_the_filter_flipped(op, dy, x, w, bias=None):
    first = 1 if op.op.layout == "channels_last" else 2
    return right_kernel(op, dy, x, np.flip(w, tuple(range(first, first + w.ndim - 2))))


X, W = (2, 4, 8, 9), (6, 4, 3, 3)
RECORD = Record(
    samples=[
        Sample("--grad x --stride 2,1 --padding 0:1,2", kp.Grad(kp.Conv((2, 1), [(0, 1), 2])), [(2, 6, 4, 11), X, W]),
        Sample("--grad w --groups 2", kp.Grad(kp.Conv(groups=2), "w"), [(2, 6, 6, 7), X, (6, 2, 3, 3), (6,)]),
        Sample(
            "--grad bias --layout NWC", kp.Grad(kp.Conv(layout="NWC"), "bias"), [(2, 8, 5), (2, 9, 3), (5, 2, 3), (5,)]
        ),
        Sample("--grad x --stride 2", kp.Grad(kp.ConvTranspose(2)), [(1, 2, 9), (1, 3, 4), (3, 2, 3)]),
        Sample(
            "--grad w --stride 2 --output-padding 1",
            kp.Grad(kp.ConvTranspose(2, output_padding=1), "w"),
            [(1, 2, 10), (1, 3, 4), (3, 2, 3)],
        ),
        Sample("--grad x --kind max --window 3 --stride 2", kp.Grad(kp.Pool("max", 3, 2)), [(2, 4, 3, 4), X]),
        Sample(
            "--grad x --kind avg --window 3 --ceil-mode", kp.Grad(kp.Pool("avg", 3, ceil_mode=True)), [(2, 4, 3, 3), X]
        ),
        Sample(
            "--grad x --kind max --window 2 --stride 1 --return-indices",
            kp.Grad(kp.Pool("max", 2, 1, return_indices=True)),
            [(1, 1, 3), (1, 1, 4), np.array([[[1, 1, 3]]])],
        ),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("filter_flipped", with_the_filter_flipped),
    narrowing={
        "wrt": "x",
        "shapes": [[(1, 2, 3), (1, 2, 4), (2, 2, 2)]],
        "where": lambda op: isinstance(op.op, kp.Conv),
    },
)
