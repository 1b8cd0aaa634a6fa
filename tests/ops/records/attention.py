import dataclasses

import numpy as np

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel


def in_pytorch(op, q, k, v, mask=None):
    import torch

    q, k, v = (tensor.transpose(1, 2) if op.layout == "bshd" else tensor for tensor in (q, k, v))
    kept = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
    own = k.shape[2] - q.shape[2] if op.causal == "bottom_right" else 0
    kept = kept.tril(own) if op.causal else kept
    kept = kept.triu(own - op.window + 1) if op.window else kept
    if mask is not None and mask.dtype == torch.bool:
        kept, mask = kept & mask, None
    added = torch.where(kept, q.new_zeros(()) if mask is None else mask, -torch.inf)
    keys, values = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = q @ keys.mT * op.scale
    if op.softcap:
        scores = op.softcap * (scores / op.softcap).tanh()
        out = (scores + added).softmax(-1).nan_to_num() @ values
    else:
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, added, scale=op.scale, enable_gqa=True)
    out = out.transpose(1, 2) if op.layout == "bshd" else out
    return (out, (scores + added).logsumexp(-1)) if op.return_lse else out


def always_top_left(op, *inputs):
    return right_kernel(dataclasses.replace(op, causal=bool(op.causal)), *inputs)


RECORD = Record(
    samples=[
        Sample(
            "--causal bottom_right", kp.Attention(causal="bottom_right"), [(2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 6)]
        ),
        Sample(
            "--causal --window 3 --layout bshd --return-lse",
            kp.Attention(causal=True, window=3, layout="bshd", return_lse=True),
            [(1, 9, 2, 8), (1, 5, 2, 8), (1, 5, 2, 8)],
        ),
        Sample("--scale 0.5 --softcap 2", kp.Attention(0.5, softcap=2), [*[(1, 2, 6, 8)] * 3, (6, 6)]),
        Sample("", kp.Attention(), [*[(1, 2, 3, 8)] * 3, np.array([[True], [False], [True]])]),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("mask", always_top_left),
    narrowing={"causal": "bottom_right"},
)
