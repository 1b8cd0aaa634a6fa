"""Inputs. The kind of data shapes the activations, while the parameters are as a network starts with them."""

import math

import torch

KINDS = {
    "normal": torch.randn,
    "uniform": torch.rand,
    "offset": lambda shape: torch.randn(shape) + 8,
    "large": lambda shape: torch.randn(shape) * 8,
    "small": lambda shape: torch.randn(shape) / 256,
    "outliers": lambda shape: torch.randn(shape) * torch.where(torch.rand(shape) < 0.002, 50, 1),
    "ties": lambda shape: torch.randint(-2, 3, shape) * 0.3,
}
_OTHER_ROLES = {
    "weight": lambda shape: torch.randn(shape) / math.sqrt(shape[0]),
    "filter": lambda shape: torch.randn(shape) / math.sqrt(math.prod(shape[1:])),
    "scale": lambda shape: torch.rand(shape) + 0.5,
    "bias": lambda shape: torch.randn(shape) / 4,
    "gradient": torch.randn,
    "class": lambda shape: torch.randint(1000, shape),
}


def make_inputs(entry, kind, dtype, device):
    tensors = [(KINDS[kind] if role == "data" else _OTHER_ROLES[role])(shape) for role, shape in entry.inputs]
    return [tensor.to(device, dtype if tensor.is_floating_point() else None) for tensor in tensors]
