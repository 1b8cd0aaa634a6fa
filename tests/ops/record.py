"""What the shared tests need to know about an op. Each op has a RECORD in records/, in a file named after it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field

import kernelproof as kp
from kernelproof._call import Call
from kernelproof._ops import name_of
from kernelproof._ops.op import Op
from kernelproof_cli.expected import expected_outputs


@dataclass(frozen=True)
class Sample:
    """A small problem. An input is an array, None, or a shape, which stands for normal float32 data."""

    flags: str  # These are the op's parameters, as they are typed on the command line.
    op: Op
    given: list

    @property
    def inputs(self):
        return tuple(
            kp.Fill("normal", entry, seed=seed).array() if isinstance(entry, tuple) else entry
            for seed, entry in enumerate(self.given)
        )

    @property
    def signature(self):
        return Call(self.op, self.inputs).signature


@dataclass(frozen=True)
class Fault:
    """A kernel with a planted mistake. It must be wrong on the record's first sample, and be named as `kind`."""

    kind: str
    kernel: Callable


@dataclass(frozen=True)
class Record:
    samples: list[Sample]  # Between them, they must change every parameter from its default.
    in_pytorch: Callable  # This takes the resolved op and tensors, and may raise NotImplementedError.
    fault: Fault
    narrowing: dict = field(default_factory=dict)  # These keywords go to the sweep that must find the fault.


def record_of(op_type):
    return importlib.import_module(f"tests.ops.records.{name_of(op_type).replace('-', '_')}").RECORD


def right_kernel(op, *inputs):
    """A correct kernel that needs neither PyTorch nor a kernel of the op's own."""
    return expected_outputs(Call(op, inputs).signature, inputs)
