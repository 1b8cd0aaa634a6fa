"""Grad's kernel is the one for the op that it holds."""

from collections.abc import Sequence
from typing import Any

from kernelproof._dtypes import Array
from kernelproof._ops import Pool
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .conv_grad import conv_grad, conv_grad_copies
from .pool_grad import pool_grad, pool_grad_copies


def grad(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    kernel = pool_grad if isinstance(signature.op.op, Pool) else conv_grad
    kernel(signature, inputs, outputs, checkpoint)


def grad_copies(signature: Signature[Any]) -> int:
    return pool_grad_copies(signature) if isinstance(signature.op.op, Pool) else conv_grad_copies(signature)
