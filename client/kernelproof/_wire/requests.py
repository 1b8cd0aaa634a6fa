"""Whole requests: which RPC carries a call, and what a server knows of one from its first message."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from .._arguments import integer, refuse
from .._call import Actual, Call, as_device
from .._criteria import Criteria
from .._dtypes import DType
from .._errors import InvalidArgument
from .._fill import Fill
from .._ops import Op
from .._quantized import Quantized, map_parts, parts
from .._signature import Signature, input_names, signature_of
from .._tensors import Tensor, specs_of
from ..v1 import kernelproof_pb2 as pb
from .chunks import CHUNK_BYTES, Allocate, chunk_messages, ordinary_array, receive_tensors
from .messages import METHODS, Names, parse, present, refuse_unknown_fields
from .ops import chosen_message, input_messages, op_message, read_op, write_call
from .outputs import OUTPUT_FIELDS, output_messages, write_outputs
from .tensors import Announced, array_bytes, read_dtype, read_operand, read_tensor

REQUEST_TYPES: dict[str, Any] = {
    rpc: getattr(pb, method.input_type.name) for rpc, method in METHODS.items() if rpc != "GetInfo"
}
STREAMING_RPCS = ("RunStream", "VerifyStream")
_MOST_OUTPUTS = 1024
_REFERENCES = Names(pb.VerifyRequest.Reference.DESCRIPTOR, "cpu")


@dataclass(frozen=True, eq=False)
class Outgoing:
    rpc: str
    first: bytes
    streamed: tuple[Tensor | None, ...] = ()

    def messages(self) -> Iterator[bytes]:
        """Starts afresh each time, so that a call of any size can be retried."""
        yield self.first
        yield from chunk_messages(self.streamed)


def _in_stream_order(call: Call) -> tuple[Tensor | None, ...]:
    return tuple(tensor for operand in call.inputs for _, tensor in parts("", operand))


def encode_run(call: Call) -> Outgoing:
    if max(array_bytes(call.tensors), sum(spec.nbytes for spec in call.signature.outputs)) > CHUNK_BYTES:
        opening = pb.RunStreamRequest()
        write_call(op_message(opening.header, call.op), call, streamed=True)
        return Outgoing("RunStream", opening.SerializeToString(), _in_stream_order(call))
    request = pb.RunRequest()
    write_call(message := op_message(request, call.op), call, streamed=False)
    # An op that has an RPC of its own uses it, since a node of release 0.1.0 has no Run.
    if (rpc := type(call.op).__name__) in REQUEST_TYPES:
        return Outgoing(rpc, message.SerializeToString())
    return Outgoing("Run", request.SerializeToString())


def encode_verify(call: Call, actual: Actual | None, criteria: Criteria) -> Outgoing:
    outputs = dict(zip(_actual_names(call.signature), actual or (), strict=False))
    tensors = (*_in_stream_order(call), *outputs.values())
    streamed = array_bytes(tensors) > CHUNK_BYTES
    request = pb.VerifyRequest(
        allow=criteria.allow,
        rtol=criteria.rtol,
        atol=criteria.atol,
        ulps=criteria.ulps,
        # Tensors that are sent arrive in host memory, so "auto" means the CPU.
        reference=_REFERENCES.encode("cpu" if criteria.reference == "auto" else criteria.reference),
    )
    write_call(op_message(request, call.op), call, streamed)
    if actual is None:
        request.node_kernel.SetInParent()
    elif len(actual) != len(call.signature.outputs):
        request.actual.count = min(len(actual), _MOST_OUTPUTS)
    write_outputs(request.actual, outputs.items(), streamed)
    if streamed:
        return Outgoing("VerifyStream", pb.VerifyStreamRequest(header=request).SerializeToString(), tensors)
    return Outgoing("Verify", request.SerializeToString())


@dataclass(frozen=True, eq=False)
class Header:
    """A request, less the chunks of a stream. It takes no more memory than its message did."""

    op: Op
    inputs: tuple[Announced | Quantized | None, ...]
    out_dtype: DType | None
    device: str
    criteria: Criteria | None  # None unless this is a Verify
    actual: tuple[Announced | None, ...]  # empty unless the caller's output is judged

    @cached_property
    def signature(self) -> Signature[Any]:
        return _signature(self.op, self.inputs, self.out_dtype)

    @cached_property
    def tensors(self) -> list[tuple[str, Announced | None]]:
        """With their names, in the order of a stream's chunks."""
        outputs = zip(_actual_names(self.signature), self.actual, strict=False)
        inputs = chain.from_iterable(map(parts, self.signature.input_names, self.inputs))
        return [*inputs, *((f"actual.{name}", tensor) for name, tensor in outputs)]

    def complete(
        self, chunks: Iterable[bytes] | None, allocate: Allocate = ordinary_array
    ) -> tuple[Call, Actual | None]:
        """With the rest of a stream's messages, or None for a unary call."""
        tensors: Any = self.inputs + self.actual
        if chunks is not None:
            received = iter(receive_tensors(self.tensors, chunks, allocate))
            # Any outputs beyond those that have a name are None.
            tensors = tuple(map_parts(lambda *_: next(received, None), "", tensor) for tensor in tensors)
        count = len(self.inputs)
        return Call(self.op, tensors[:count], self.out_dtype, self.device), tensors[count:] or None


def decode_header(rpc: str, first: bytes, max_expression_nodes: int) -> Header:
    message = parse(REQUEST_TYPES[rpc], first)
    refuse_unknown_fields(message)
    if streamed := rpc in STREAMING_RPCS:
        if not message.HasField("header"):
            raise InvalidArgument("header: expected the first message of a stream to be its header")
        message = message.header
    verify = message if isinstance(message, pb.VerifyRequest) else None
    if "op" in message.DESCRIPTOR.oneofs_by_name:
        message = chosen_message(message)
    op = read_op(message, max_expression_nodes)
    tensors = input_messages(message, op)
    named = zip(input_names(op, len(tensors)), tensors, strict=True)
    inputs = tuple(None if tensor is None else read_operand(name, tensor, streamed) for name, tensor in named)
    out_dtype = read_dtype("out_dtype", message.out_dtype) if message.out_dtype else None
    device = as_device(message.device or "auto")
    criteria = None if verify is None else _read_criteria(verify)
    if verify is None or verify.HasField("node_kernel"):
        return Header(op, inputs, out_dtype, device, criteria, ())
    actual = _read_actual(verify.actual, _signature(op, inputs, out_dtype), streamed)
    return Header(op, inputs, out_dtype, device, criteria, actual)


def _signature(op: Op, inputs: tuple[Announced | Quantized | None, ...], out_dtype: DType | None) -> Signature[Any]:
    specs = [None if tensor is None else specs_of(tensor) for tensor in inputs]
    return signature_of(op, specs, out_dtype)


def _actual_names(signature: Signature[Any]) -> list[str]:
    """The op's outputs, then the fields that it leaves free, which carry any that a kernel returns too many."""
    return list(dict.fromkeys((*signature.output_names, *OUTPUT_FIELDS)))


def _read_criteria(message: pb.VerifyRequest) -> Criteria:
    reference = _REFERENCES.decode("reference", message.reference)
    allow = tuple(dict.fromkeys(message.allow))
    return Criteria(allow, reference=reference, **present(message, "rtol", "atol", "ulps"))


def _read_actual(
    message: pb.VerifyRequest.Outputs, signature: Signature[Any], streamed: bool
) -> tuple[Announced | None, ...]:
    names = _actual_names(signature)
    for name in message.further:
        if name in OUTPUT_FIELDS or name not in names:
            further = ", ".join(known for known in names if known not in OUTPUT_FIELDS) or "none"
            raise refuse("actual.further", f"only the further outputs that this op has ({further})", name)
    if not (given := output_messages(message)):
        raise InvalidArgument("actual: expected the output to judge, or else node_kernel to judge the node's own")
    outputs = {name: read_tensor(f"actual.{name}", tensor, streamed) for name, tensor in given.items()}
    if any(isinstance(output, Fill) for output in outputs.values()):
        raise InvalidArgument("actual: expected a kernel's data, got a fill")
    least = 1 + max(map(names.index, given))
    count = max(least, len(signature.outputs))
    if message.HasField("count"):
        count = integer("actual.count", message.count, least, _MOST_OUTPUTS)
    return (*map(outputs.get, names), *[None] * count)[:count]
