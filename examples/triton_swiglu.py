"""Verify a small Triton kernel, first right and then broken. Needs a GPU, PyTorch and Triton.

python examples/triton_swiglu.py
"""

import sys

import torch
import triton
import triton.language as tl

import kernelproof as kp

BLOCK = 1024


@triton.jit
def swiglu_kernel(gate_pointer, value_pointer, out_pointer, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    gate = tl.load(gate_pointer + offsets, mask=inside).to(tl.float32)
    value = tl.load(value_pointer + offsets, mask=inside).to(tl.float32)
    tl.store(out_pointer + offsets, gate * tl.sigmoid(gate) * value, mask=inside)


def swiglu(gate: torch.Tensor, value: torch.Tensor, blocks: int) -> torch.Tensor:
    out = torch.zeros_like(gate)
    swiglu_kernel[(blocks,)](gate, value, out, gate.numel(), BLOCK=BLOCK)
    return out


def main() -> int:
    torch.manual_seed(0)
    gate, value = torch.randn(2, 100_000, dtype=torch.float16, device="cuda")
    op = kp.Elementwise("silu(a) * b")

    right = kp.verify(op, gate, value, actual=swiglu(gate, value, triton.cdiv(gate.numel(), BLOCK)))
    print(right, end="\n\n")

    # The mistake: a grid that is rounded down.
    broken = kp.verify(op, gate, value, actual=swiglu(gate, value, gate.numel() // BLOCK))
    print(broken)
    return 0 if right and not broken else 1


if __name__ == "__main__":
    sys.exit(main())
