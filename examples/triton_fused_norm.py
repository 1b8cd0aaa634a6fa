"""Judge a fused Triton kernel against three lines of PyTorch, right and then broken. Needs a GPU, PyTorch and Triton.

python examples/triton_fused_norm.py
"""

import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import kernelproof as kp


def gated_norm(x: torch.Tensor, residual: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    total = x + residual
    normed = F.rms_norm(total, total.shape[-1:], eps=1e-6)
    return normed * F.silu(gate)


@triton.jit
def gated_norm_kernel(x_pointer, residual_pointer, gate_pointer, out_pointer, width, divisor, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * width + columns, columns < width
    total = tl.load(x_pointer + offsets, mask=inside, other=0).to(tl.float32)
    total += tl.load(residual_pointer + offsets, mask=inside, other=0).to(tl.float32)
    gate = tl.load(gate_pointer + offsets, mask=inside, other=0).to(tl.float32)
    normed = total * tl.rsqrt(tl.sum(total * total) / divisor + 1e-6)
    tl.store(out_pointer + offsets, normed * gate * tl.sigmoid(gate), mask=inside)


def fused(x: torch.Tensor, residual: torch.Tensor, gate: torch.Tensor, broken: bool) -> torch.Tensor:
    out, (rows, width) = torch.empty_like(x), x.shape
    block = triton.next_power_of_2(width)
    # The mistake is a mean over the whole block, padding included.
    gated_norm_kernel[(rows,)](x, residual, gate, out, width, block if broken else width, BLOCK=block)
    return out


def main() -> int:
    torch.manual_seed(0)
    inputs = torch.randn(3, 512, 1000, dtype=torch.float16, device="cuda").unbind()
    right = kp.verify(gated_norm, *inputs, actual=fused(*inputs, broken=False))
    print(right, end="\n\n")
    broken = kp.verify(gated_norm, *inputs, actual=fused(*inputs, broken=True))
    print(broken)
    return 0 if right and not broken else 1


if __name__ == "__main__":
    sys.exit(main())
