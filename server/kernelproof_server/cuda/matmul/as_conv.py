"""Runs a Matmul on Conv's GEMM kernels, as a Conv with one tap.

If w is one matrix of N x K, its rows are the filters and those of x the pixels, channels last. Otherwise the rows of x
are the filters, and w is a channels-first image with a group for each of its matrices.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernelproof._arguments import Shape
from kernelproof._dtypes import INT32, DType
from kernelproof._expression import Apply, Input, Node
from kernelproof._ops import Conv, Matmul
from kernelproof._ops.window import Geometry
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..program import NULL, Planner, Program, Target
from .views import View, operands

_BIAS = 2

Reshaped = tuple[View, Shape]  # Once it is contiguous, the Conv takes the view in this shape.


@dataclass(frozen=True, kw_only=True)
class PointwiseConv(Signature[Conv]):
    """Its epilogue is a tree and not text, because a bias may need one more extra than a text can name."""

    epilogue: Node | None

    @cached_property
    def tree(self) -> Node | None:
        return self.epilogue

    @property
    def compute_dtype(self) -> DType:
        return INT32 if self.data_dtype == INT32 else super().compute_dtype

    @cached_property
    def geometry(self) -> Geometry:
        return self.op._geometry(self.input(0).shape, self.input(1).shape)


class Lowered(NamedTuple):
    signature: PointwiseConv
    inputs: tuple[View | None, ...]  # Once contiguous, these are the Conv's inputs.

    def bind(self, program: Program) -> Program:
        """Makes a program that was planned for the Conv read the Matmul's inputs."""
        bound = Program([], list(program.scratch_bytes), program.zeroed)
        buffers = [NULL if view is None else view.contiguous(bound) for view in self.inputs]
        bound.launches += [launch.reading(buffers) for launch in program.launches]
        return bound


def plan_as_conv(planner: Planner, signature: Signature[Matmul], target: Target) -> Program | None:
    batch, (x, w) = signature.op._sizes_of(signature.specs).batch, operands(signature)
    if w.is_one_matrix and w.is_contiguous:
        lowered = rows_as_pixels(signature, x, w)
    else:
        lowered = _rows_as_filters(signature, x.repeated(batch), w if w.is_one_matrix else w.repeated(batch))
    program = planner(lowered.signature, target)
    return None if program is None else lowered.bind(program)


def rows_as_pixels(signature: Signature[Matmul], x: View, w: View) -> Lowered:
    batch, m, n, k, _, _ = signature.op._sizes_of(signature.specs)
    conv, count = Conv(layout="channels_last", precision=signature.op.precision), math.prod(batch)
    return _lower(signature, conv, (x, (count, m, k)), (w, (n, 1, k)), merged_axes=len(batch))


def _rows_as_filters(signature: Signature[Matmul], x: View, w: View) -> Lowered:
    batch, m, n, k, _, _ = signature.op._sizes_of(signature.specs)
    conv = Conv(groups=math.prod(w.shape[:-2]), precision=signature.op.precision)
    image, filters = (w.transposed(), (1, conv.groups * k, n)), (x, (math.prod(batch) * m, k, 1))
    return _lower(signature, conv, image, filters, merged_axes=len(batch) + 1)


def _lower(signature: Signature[Matmul], conv: Conv, x: Reshaped, w: Reshaped, merged_axes: int) -> Lowered:
    """`x` and `w` are the Conv's. The output's first `merged_axes` axes become one axis of the Conv's."""
    sizes, tree = signature.op._sizes_of(signature.specs), signature.tree
    merged = (*sizes.batch, sizes.m)[:merged_axes]

    def broadcast_input(slot: int) -> Reshaped:
        view = View.of_input(signature, slot, sizes.as_matrices(signature.input(slot).shape))
        view = view.repeated(merged) if math.prod(view.shape[:merged_axes]) > 1 else view
        return view, (math.prod(view.shape[:merged_axes]), *view.shape[merged_axes:])

    extras, bias = [broadcast_input(slot) for slot in range(_BIAS + 1, len(signature.inputs))], None
    if signature.inputs[_BIAS] is not None:
        view, shape = broadcast_input(_BIAS)
        if conv.layout == "channels_last" and shape == (1, 1, sizes.n):
            bias = view, (sizes.n,)
        else:  # A Conv's own bias has one value for each filter.
            extras.append((view, shape))
            tree = _with_y(tree or Input(0), Apply("add", (Input(0), Input(len(extras)))))
    inputs = (x, w, bias, *extras)
    specs = tuple(None if entry is None else TensorSpec(entry[1], entry[0].dtype) for entry in inputs)
    output = TensorSpec(conv.output_shape(x[1], w[1]), signature.outputs[0].dtype)
    views = tuple(None if entry is None else entry[0] for entry in inputs)
    return Lowered(PointwiseConv(conv, specs, (output,), signature.data_dtype, epilogue=tree), views)


def _with_y(node: Node, y: Node) -> Node:
    if isinstance(node, Apply):
        return Apply(node.function, tuple(_with_y(argument, y) for argument in node.arguments))
    return y if node == Input(0) else node
