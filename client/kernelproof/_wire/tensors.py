"""Tensors as messages."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._arguments import MAX_RANK, Shape, as_shape, refuse
from .._dtypes import TENSOR_DTYPES, DType
from .._errors import InvalidArgument
from .._fill import PARAMETERS, Fill
from .._quantized import MOST_LEVELS, Quantized, levels, parameter_name, parameters, stored
from .._tensors import Operand, Tensor, TensorSpec
from ..v1 import kernelproof_pb2 as pb
from .messages import Names, present

# A bare TensorSpec stands for a tensor whose bytes are still to come, in a stream's chunks.
Announced = Tensor | TensorSpec

DTYPES = Names(pb.Dtype.DESCRIPTOR)
_DTYPE_BY_NAME = {dtype.name: dtype for dtype in TENSOR_DTYPES}
_DTYPE_NUMBERS = {dtype: DTYPES.encode(dtype.name) for dtype in TENSOR_DTYPES}
_FILL_KINDS = Names(pb.Fill.Kind.DESCRIPTOR)
_FILL_FIELDS = ("seed", *dict.fromkeys(name for names in PARAMETERS.values() for name in names))


def write_operand(message: pb.Tensor, operand: Operand, streamed: bool) -> None:
    write_tensor(message, stored(operand), streamed)
    for level in levels(operand):
        scaling = message.scalings.add(block=level.block)
        for name, tensor in parameters(level).items():
            write_tensor(getattr(scaling, name), tensor, streamed)


def write_tensor(message: pb.Tensor, tensor: Tensor, streamed: bool) -> None:
    """Fill in `message` where it lies: protobuf copies a message, data and all, that is built and then attached."""
    message.dtype = _DTYPE_NUMBERS[tensor.dtype]
    message.shape.extend(tensor.shape)
    if isinstance(tensor, Fill):
        numbers = {name: getattr(tensor, name) for name in _FILL_FIELDS}
        message.fill.CopyFrom(pb.Fill(kind=_FILL_KINDS.encode(tensor.kind), **numbers))
    elif not streamed:
        assert isinstance(tensor, np.ndarray)
        message.data = tensor.tobytes()


def read_dtype(argument: str, number: int) -> DType:
    return _DTYPE_BY_NAME[DTYPES.decode(argument, number)]


def read_operand(argument: str, message: pb.Tensor, streamed: bool) -> Announced | Quantized:
    if len(message.scalings) > MOST_LEVELS:
        raise refuse(f"{argument}.scalings", f"at most {MOST_LEVELS}", len(message.scalings))
    operand: Announced | Quantized = _read_data(argument, message, streamed)
    for number, scaling in enumerate(message.scalings):
        given = present(scaling, "scale", "zero_point")
        own = {key: read_tensor(parameter_name(argument, key, number), part, streamed) for key, part in given.items()}
        operand = Quantized(operand, block=tuple(scaling.block[: MAX_RANK + 1]) or None, **own)
    return operand


def read_tensor(argument: str, message: pb.Tensor, streamed: bool) -> Announced:
    if message.scalings:
        raise InvalidArgument(f"{argument}.scalings: expected none; only x and w of a Matmul or a Conv may have them")
    return _read_data(argument, message, streamed)


def _read_data(argument: str, message: pb.Tensor, streamed: bool) -> Announced:
    """An array here is a read-only view of the message's bytes."""
    spec = _read_spec(argument, tuple(message.shape[: MAX_RANK + 1]), message.dtype)
    source = message.WhichOneof("source")
    if source == "fill":
        kind = _FILL_KINDS.decode(f"{argument}.fill.kind", message.fill.kind)
        try:
            return Fill(kind, spec.shape, spec.dtype, **present(message.fill, *_FILL_FIELDS))
        except InvalidArgument as error:
            raise InvalidArgument(f"{argument}: {error}") from None
    if source is None and streamed:
        return spec
    data = message.data
    if len(data) != spec.nbytes:
        raise InvalidArgument(f"{argument}.data: expected {spec.nbytes} bytes for {spec}, got {len(data)}")
    return np.frombuffer(data, spec.dtype).reshape(spec.shape)


@lru_cache(maxsize=1024)
def _read_spec(argument: str, shape: Shape, dtype: int) -> TensorSpec:
    return TensorSpec(as_shape(f"{argument}.shape", shape), read_dtype(f"{argument}.dtype", dtype))


def array_bytes(tensors: Sequence[Tensor | None]) -> int:
    """How much of these would cross the wire."""
    return sum(tensor.nbytes for tensor in tensors if isinstance(tensor, np.ndarray))
