"""Plans matmul_tma.cu, on the schedule that should be fastest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelproof._ops import Matmul
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..conv.output import conv_source, longest_store_run, pixel_grid
from ..conv.shapes import CHUNK_BYTES, INDEX_LIMIT, W, X
from ..conv.slices import destination
from ..operand import NO_OPERAND, operand_fields
from ..program import Argument, Buffer, Launch, Program, Record, Target, TensorMap, ceil_div, divisor, struct
from .as_conv import Lowered, rows_as_pixels
from .operand import ROW_BYTES, read_by_tma
from .schedule import Schedule, candidates, estimated_cycles
from .views import View

_PTX_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "s8",
    "uint8": "u8",
}
_WARP_ROWS = 16  # Each warp stores its own.
_WIDEST_STORE = 64  # This many 16-bit columns fill a swizzled row.

# These are the scales of the rows of x and of the columns of w. Each broadcasts to the output as a batch of matrices.
Scales = Sequence[View | None]


def plan_tma(signature: Signature[Matmul], target: Target, scales: Scales = (None, None)) -> Program | None:
    """For 8-bit operands, the signature's `data_dtype` is that of the sums."""
    best = min(schedules(signature, target), key=estimated_cycles, default=None)
    return None if best is None else plan_schedule(signature, best, scales)


def schedules(signature: Signature[Matmul], target: Target) -> Iterator[Schedule]:
    if target.capability != 90 or signature.outputs[0].size >= INDEX_LIMIT:
        return
    x, w = read_by_tma(signature)
    if all(operand.dtype.name in _PTX_TYPES and operand.is_readable for operand in (x, w)):
        yield from candidates(x, w, target)


def plan_schedule(signature: Signature[Matmul], s: Schedule, scales: Scales = (None, None)) -> Program:
    # The results leave through Conv's code, which sees the output's rows as pixels and its columns as channels.
    lowered = rows_as_pixels(signature, s.x.stored, s.w.stored)
    lowered, scales_record = _with_scales(lowered, signature, scales)
    program = Program()
    to = destination(program, lowered.signature, s.slices)
    y, is_bare = to.signature.outputs[0], to.signature.tree is None
    x_map = s.x.tensor_map(program, X, s.loaded_rows, s.cluster_columns)
    w_map = s.w.tensor_map(program, W, s.columns, s.cluster_rows)
    store_by_tma = is_bare and y.dtype.itemsize == 2 and s.w.size * y.dtype.itemsize % CHUNK_BYTES == 0
    y_map = _output_map(s, y) if store_by_tma else x_map  # The kernel does not use it unless it stores by TMA.
    code = conv_source(
        "matmul_tma.cu",
        replace(to.signature, data_dtype=signature.data_dtype),
        longest_store_run(to.signature),
        s.slices,
        WARPGROUPS=s.warpgroups,
        COLUMNS=s.columns,
        CLUSTER_ROWS=s.cluster_rows,
        CLUSTER_COLUMNS=s.cluster_columns,
        PASS_WIDTH=s.width,
        X_TYPE=_PTX_TYPES[s.x.dtype.name],
        W_TYPE=_PTX_TYPES[s.w.dtype.name],
        VALUE_BYTES=s.x.dtype.itemsize,
        FLOAT8=s.x.is_float8,
        SCALED=any(scales),
        X_TERMS_LAST=s.x.terms_last,
        W_TERMS_LAST=s.w.terms_last,
        STORE_BY_TMA=store_by_tma,
        STORE_IN_PAIRS=is_bare and y.dtype == lowered.signature.compute_dtype and s.w.size % 2 == 0,
    )
    arguments = (x_map, w_map, y_map, _problem(s, y), scales_record, to.record)
    shared = s.stages * s.stage_bytes + s.fixed_bytes
    launch = Launch(code, "matmul_tma", (s.blocks, s.slices), 128 * (s.warpgroups + 1), arguments, shared)
    program.launches += [launch, *to.finish]
    return lowered.bind(program)


def _output_map(s: Schedule, y: TensorSpec) -> TensorMap:
    box, pitch = math.gcd(s.columns, _WIDEST_STORE), s.w.size * y.dtype.itemsize
    sizes, strides = (s.w.size, s.x.size, y.size // (s.w.size * s.x.size)), (pitch, s.x.size * pitch)
    return TensorMap(Buffer("output"), y.dtype, sizes, strides, (box, _WARP_ROWS, 1), box * y.dtype.itemsize)


def _problem(s: Schedule, y: TensorSpec) -> Argument:
    (count, m, _), band = y.shape, _band(s)
    whole_bands, last_band = divmod(s.clusters_down, band)
    divisors = (s.clusters_down * s.clusters_across, band * s.clusters_across, band, last_band or band)
    return struct(
        np.int32,
        *pixel_grid(count, (m,)),
        *(field for clusters in divisors for field in divisor(clusters)),
        *(s.x.size, s.x.matrices > 1, s.w.matrices > 1, s.tiles, whole_bands),
        *(max(s.x.size - s.rows, 0), max(s.w.size - s.columns, 0)),
        *(s.steps, s.slice_steps, s.stages, (s.loaded_rows + s.columns) * ROW_BYTES),
    )


def _with_scales(lowered: Lowered, signature: Signature[Matmul], scales: Scales) -> tuple[Lowered, Record]:
    """Makes the scales further inputs, and describes them to the kernel."""
    batch, m, n, *_ = signature.op._sizes_of(signature.specs)
    inputs, fields = list(lowered.inputs), list[Buffer | int]()
    # The matrices of x may be read as one tall one, so its scales are repeated for each. Those of w may be shared.
    for scale, matrix, may_share in zip(scales, ((m, 1), (1, n)), (False, True), strict=True):
        if scale is None:
            fields += [*NO_OPERAND, 0, 0]
            continue
        varies = math.prod(scale.shape) > 1
        shared = not varies or (may_share and scale.is_one_matrix)
        fields += operand_fields(Buffer("input", len(inputs)), scale.dtype)
        fields += [0 if shared else math.prod(matrix), int(varies)]
        inputs.append(scale if shared else scale.repeated((*batch, *matrix)))
    return lowered._replace(inputs=tuple(inputs)), Record(tuple(fields))


def _band(s: Schedule) -> int:
    """How many clusters down the output are taken together, so that the running blocks cover about a square of it."""
    side = math.sqrt(s.blocks * s.rows * s.columns)
    bands = max(round(s.clusters_down * s.rows * s.cluster_rows / side), 1)
    return ceil_div(s.clusters_down, bands)
