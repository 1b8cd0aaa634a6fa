"""A right answer to a problem, for a case's expected.bin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof import Client
from kernelproof._dtypes import FLOAT64, FLOATS, Array, round_to
from kernelproof._quantized import flattened
from kernelproof._signature import Signature


def expected_outputs(signature: Signature[Any], inputs: Sequence[Any]) -> tuple[Array, ...]:
    """They are computed in float64 on the CPU, and rounded once."""
    from kernelproof_server import cpu

    if signature.quantized or type(signature.op) not in cpu.KERNELS:
        alone = map(signature.with_only, signature.output_names)
        return tuple(round_to(_reference_values(each, inputs), each.outputs[0].dtype) for each in alone)
    wide = [array if array is None or array.dtype not in FLOATS else round_to(array, FLOAT64) for array in inputs]
    with Client("local", device="cpu") as client:
        outputs = client._execute(signature.op, *wide).outputs
    return tuple(round_to(output, spec.dtype) for output, spec in zip(outputs, signature.outputs, strict=True))


def _reference_values(signature: Signature[Any], inputs: Sequence[Any]) -> Array:
    from kernelproof_server.numerics.arithmetic import default_arithmetic
    from kernelproof_server.numerics.formats import format_of
    from kernelproof_server.ops.table import rules_for

    slots = flattened(inputs, len(signature.inputs))
    expectation = rules_for(signature, slots).expect(default_arithmetic(signature, format_of(FLOAT64)))
    values = np.empty(expectation.shape)
    with np.errstate(all="ignore"):
        for box in expectation.boxes():
            values[box] = expectation.interval(box).value
    return values.reshape(signature.outputs[0].shape)
