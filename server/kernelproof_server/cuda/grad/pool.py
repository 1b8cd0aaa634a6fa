"""Plans pool_grad.cu."""

import math

import numpy as np

from kernelproof._dtypes import FLOAT64, INT64
from kernelproof._ops import Grad
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._signature import Signature

from ..conv.shapes import padded_axes
from ..pool.problem import Images, axis_fields
from ..program import Buffer, Program, Target, source
from ..teams import pack_lanes
from .covering import Covering, fits_fast_covering

_DY, _X, _INDICES = (Buffer("input", slot) for slot in range(3))
_BYTE = np.dtype(np.uint8)


def plan_gather(signature: Signature[Grad], target: Target) -> Program | None:
    geometry = signature.geometry
    if not fits_fast_covering(geometry):
        return None
    vector = math.gcd(geometry.channels, pack_lanes(signature.data_dtype)) if geometry.channels_last else 1
    return _plan(signature, Covering(geometry, plain=False, vector=vector))


def plan_plain(signature: Signature[Grad], target: Target) -> Program:
    return _plan(signature, Covering(signature.geometry, plain=True))


def _plan(signature: Signature[Grad], covering: Covering) -> Program:
    op, geometry, program = signature.op.op, signature.geometry, Program()
    images = Images(geometry.batch, geometry.channels, *padded_axes(geometry.axes))
    tap_dtype = _BYTE if images.taps <= 256 else INT64
    code = source(
        "pool_grad.cu",
        None,
        IN=signature.data_dtype,
        OUT=signature.outputs[0].dtype,
        CHANNELS_LAST=geometry.channels_last,
        KIND=op.kind.upper(),
        PARTIAL="Sum<Total>",
        INDEX="Offset",
        TOTAL=FLOAT64 if covering.plain else signature.compute_dtype,
        WINNER=signature.input(2).dtype if op.return_indices else tap_dtype,
        GIVEN_INDICES=op.return_indices,
        **covering.defines,
    )
    windows, winners = covering.struct(*axis_fields(op, images)), _INDICES
    if op.kind in SELECTING_KINDS and not op.return_indices:
        winners = program.scratch(signature.input(0).size * tap_dtype.itemsize)
        outputs = geometry._replace(axes=tuple(axis._replace(size=axis.outputs) for axis in geometry.axes))
        program.launches.append(covering._replace(geometry=outputs).launch(code, "pool_winners", windows, _X, winners))
    program.launches.append(covering.launch(code, "pool_grad", windows, _DY, _X, winners, Buffer("output")))
    return program
