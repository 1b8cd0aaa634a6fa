"""Kernels that make an illegal access above 3,000 elements. Each spoils its process, so run it in one of its own."""

import torch


def on_the_cpu(op, a):
    """After a real illegal access the launch returns, and every later copy fails. This does the same with no GPU."""

    def fail(*_, **__):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nSearch for the cause")

    if a.numel() > 3000:
        torch.Tensor.to = torch.Tensor.cpu = fail
    return a.relu()
