"""Notes on any verdict: inputs or bounds that would hide a fault, and zeros of the other sign."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import ELEMENTWISE_NAMES, Apply, Input, walk
from kernelproof._ops import Conv, Elementwise, Pool
from kernelproof._report import Finding
from kernelproof._signature import Signature

from ..backend import Inputs
from ..reference.tiling import widen
from .everywhere import everywhere, head
from .findings import counted, note
from .formats import is_float
from .scan import Scan

_IDENTITY_IF_POSITIVE = ("relu", "abs", "leaky_relu", "elu")


def notes(signature: Signature[Any], inputs: Inputs, scan: Scan) -> list[Finding]:
    found = [note("weak_inputs", message) for message in _weaknesses(signature, inputs, scan)]
    if scan.unlimited:
        message = (
            f"The bound is unlimited for {counted(scan.unlimited, 'element')}, where a step may meet a pole or "
            "overflow, so a wrong value there could pass."
        )
        found.append(note("weak_bound", message, count=scan.unlimited))
    if scan.signed_zeros:
        message = f"The sign of {counted(scan.signed_zeros, 'zero')} differs from the reference's; the value is equal."
        found.append(note("signed_zero", message, count=scan.signed_zeros))
    return found


def _weaknesses(signature: Signature[Any], inputs: Inputs, scan: Scan) -> Iterator[str]:
    op, x = signature.op, inputs[0]
    assert x is not None
    if scan.all_zero:
        yield "The right answer is all zeros, which a kernel that computes nothing can give too."
    elif scan.zeros_would_pass:
        yield "With this tolerance an output of all zeros would pass."
    elif scan.no_finite_value:
        yield "The right answer holds no finite value, so little arithmetic was checked."
    if isinstance(op, Elementwise):
        assert signature.tree is not None
        for node in dict.fromkeys(walk(signature.tree)):
            if isinstance(node, Apply) and node.function in _IDENTITY_IF_POSITIVE:
                argument = node.arguments[0]
                if isinstance(argument, Input) and _never_negative(inputs[argument.index]):
                    name = ELEMENTWISE_NAMES[argument.index]
                    yield f"{name} has no negative value, so a kernel that skips {node.function} would pass."
    elif isinstance(op, Conv) and _constant(inputs[1]):
        yield "All weights are equal, which hides a flipped filter and mixed-up taps or channels."
    elif _constant(x):
        yield "All values of x are equal, which hides mistakes in indexing."
    elif isinstance(op, Pool) and op.kind == "max" and x.dtype.kind != "u" and _padded(op) and _never_negative(x):
        yield "x has no negative value, so a kernel that pads with zeros would pass."


def _padded(op: Pool) -> bool:
    return bool(np.any(np.asarray(op.padding)))


def _constant(tensor: Array | None) -> bool:
    if tensor is None or tensor.size < 2:
        return False
    first = head(tensor)[:1]
    first = widen(first) if is_float(first.dtype) else first
    return everywhere(tensor, lambda values: values == first)


def _never_negative(tensor: Array | None) -> bool:
    return tensor is not None and everywhere(tensor, lambda values: ~(values < 0))
