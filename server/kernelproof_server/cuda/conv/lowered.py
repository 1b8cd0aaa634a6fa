"""A Conv that stands in for a part of another op, and so may be one that no caller could write."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernelproof._expression import Node
from kernelproof._ops import Conv
from kernelproof._ops.window import Geometry
from kernelproof._signature import Signature


class Placement(NamedTuple):
    """Along one axis, output u of phase p is cell `first + u * stride + p * spacing` of `size`, or else is dropped."""

    phases: int = 1
    size: int = 1
    stride: int = 1
    spacing: int = 1
    first: int = 0


@dataclass(frozen=True, kw_only=True)
class LoweredConv(Signature[Conv]):
    """Its padding may be negative. Of `op`, only the precision counts.

    If it has `placements`, its filters are numbered by group, phase and channel, and its outputs are spread over a
    larger tensor. The bias and the epilogue's extras belong to that tensor. x and w are then channels last, whatever
    the output's layout.
    """

    given_geometry: Geometry
    epilogue: Node | None = None
    placements: tuple[Placement, ...] = ()
    weights_offset: int = 0  # in bytes, within the buffer of w

    @cached_property
    def tree(self) -> Node | None:
        return self.epilogue

    @cached_property
    def geometry(self) -> Geometry:
        return self.given_geometry


def placements_of(signature: Signature[Conv]) -> tuple[Placement, ...]:
    return signature.placements if isinstance(signature, LoweredConv) else ()


def phase_count(signature: Signature[Conv]) -> int:
    return math.prod(placement.phases for placement in placements_of(signature))
