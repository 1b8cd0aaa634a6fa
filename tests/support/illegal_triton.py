"""A Triton ReLU that makes an illegal access above 3,000 elements. Run it in a process of its own."""

import torch
import triton
import triton.language as tl

BLOCK = 1024
FAR = 2**40  # No allocation lies this many elements away.


@triton.jit
def relu_kernel(in_pointer, out_pointer, count, jump, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    values = tl.load(in_pointer + offsets, mask=inside)
    targets = offsets.to(tl.int64) + (offsets >= 3000).to(tl.int64) * jump
    tl.store(out_pointer + targets, tl.where(values < 0, 0.0, values), mask=inside)


def relu(op, a):
    out = torch.empty_like(a)
    relu_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, out, a.numel(), FAR, BLOCK=BLOCK)
    return out
