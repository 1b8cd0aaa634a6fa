"""Builds the subject for a Conv, a Pool or an Elementwise problem."""

from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops import Conv, Pool
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._signature import Signature

from ..backend import Inputs
from ..reference.conv import ConvReference
from ..reference.pool import PoolReference
from ..reference.tiling import widen
from .arithmetic import Arithmetic
from .elementwise import ElementwiseSubject
from .everywhere import all_integers, everywhere
from .formats import FLOAT32, format_of
from .subject import PoolSelection, Subject
from .sums import SumSubject


def subject_for(signature: Signature[Any], inputs: Inputs, arithmetic: Arithmetic) -> Subject:
    op, shape, data = signature.op, signature.outputs[0].shape or (1,), format_of(signature.data_dtype)
    given = [tensor for tensor in inputs if tensor is not None]
    if isinstance(op, Conv):
        load = widen if arithmetic.operands is None else arithmetic.load
        conv = ConvReference(signature.geometry, given[0], given[1], inputs[2], load)
        extras = tuple(np.broadcast_to(extra, shape) for extra in inputs[3:] if extra is not None)
        integers = all(map(all_integers, given[:2]))
        short = integers and data == FLOAT32 and all(everywhere(part, _held_by_tf32) for part in given[:2])
        return SumSubject(shape, arithmetic, conv, data, signature.tree, extras, integers, short)
    if isinstance(op, Pool):
        pool = pool_reference(signature, inputs)
        if op.kind in SELECTING_KINDS:
            return PoolSelection(shape, arithmetic, pool)
        return SumSubject(shape, arithmetic, pool, data, integers=op.kind == "sum" and all_integers(given[0]))
    assert signature.tree is not None
    operands = tuple(np.broadcast_to(tensor, shape) for tensor in given)
    return ElementwiseSubject(shape, arithmetic, signature.tree, operands, data)


def pool_reference(signature: Signature[Pool], inputs: Inputs) -> PoolReference:
    assert inputs[0] is not None
    return PoolReference(signature.geometry, inputs[0], signature.op.kind, signature.op.count_include_pad)


def _held_by_tf32(integers: Array) -> Array:
    return np.less_equal(np.abs(integers), 2048)
