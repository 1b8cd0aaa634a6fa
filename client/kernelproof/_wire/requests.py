"""Whole requests: which RPC carries a call, and what a server knows of one from its first message."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._arguments import integer
from .._call import Actual, Call, as_device
from .._criteria import Criteria
from .._dtypes import DType
from .._errors import InvalidArgument
from .._fill import Fill
from .._ops import Op, Pool, TopK
from .._signature import Signature, input_names, signature_of
from .._tensors import Tensor, TensorSpec
from ..v1 import kernelproof_pb2 as pb
from .chunks import CHUNK_BYTES, Allocate, chunk_messages, ordinary_array, receive_tensors
from .messages import Names, parse, present, refuse_unknown_fields
from .ops import OP_MESSAGES, OUTPUT_FIELDS, input_messages, read_op, write_call
from .tensors import Announced, array_bytes, read_dtype, read_tensor, write_tensor

REQUEST_TYPES: dict[str, Any] = {
    **{op.__name__: messages.request for op, messages in OP_MESSAGES.items()},
    "Verify": pb.VerifyRequest,
    "RunStream": pb.RunStreamRequest,
    "VerifyStream": pb.VerifyStreamRequest,
}
STREAMING_RPCS = ("RunStream", "VerifyStream")
_MOST_OUTPUTS = 1024
_REFERENCES = Names(pb.VerifyRequest.Reference, "cpu")


@dataclass(frozen=True, eq=False)
class Outgoing:
    rpc: str
    first: bytes
    streamed: tuple[Tensor | None, ...] = ()

    def messages(self) -> Iterator[bytes]:
        """Starts afresh each time, so that a call of any size can be retried."""
        yield self.first
        yield from chunk_messages(self.streamed)


def encode_run(call: Call) -> Outgoing:
    messages = OP_MESSAGES[type(call.op)]
    if max(array_bytes(call.inputs), sum(spec.nbytes for spec in call.signature.outputs)) <= CHUNK_BYTES:
        request = messages.request()
        write_call(request, call, streamed=False)
        return Outgoing(type(call.op).__name__, request.SerializeToString())
    opening = pb.RunStreamRequest()
    write_call(getattr(opening.header, messages.field), call, streamed=True)
    return Outgoing("RunStream", opening.SerializeToString(), call.inputs)


def encode_verify(call: Call, actual: Actual | None, criteria: Criteria) -> Outgoing:
    outputs = dict(zip(OUTPUT_FIELDS, actual or (), strict=False))
    tensors = (*call.inputs, *outputs.values())
    streamed = array_bytes(tensors) > CHUNK_BYTES
    request = pb.VerifyRequest(
        allow=criteria.allow, rtol=criteria.rtol, atol=criteria.atol, reference=_REFERENCES.encode(criteria.reference)
    )
    write_call(getattr(request, OP_MESSAGES[type(call.op)].field), call, streamed)
    if actual is None:
        request.node_kernel.SetInParent()
    elif len(actual) != len(call.signature.outputs):
        request.actual.count = min(len(actual), _MOST_OUTPUTS)
    for field, output in outputs.items():
        if output is not None:
            write_tensor(getattr(request.actual, field), output, streamed)
    if streamed:
        return Outgoing("VerifyStream", pb.VerifyStreamRequest(header=request).SerializeToString(), tensors)
    return Outgoing("Verify", request.SerializeToString())


@dataclass(frozen=True, eq=False)
class Header:
    """A request, less the chunks of a stream. It takes no more memory than its message did."""

    op: Op
    inputs: tuple[Announced | None, ...]
    out_dtype: DType | None
    device: str
    criteria: Criteria | None  # None unless this is a Verify
    actual: tuple[Announced | None, ...]  # empty unless the caller's output is judged

    @cached_property
    def signature(self) -> Signature[Any]:
        specs = [None if tensor is None else TensorSpec(tensor.shape, tensor.dtype) for tensor in self.inputs]
        return signature_of(self.op, specs, self.out_dtype)

    @cached_property
    def tensors(self) -> list[tuple[str, Announced | None]]:
        """With their names, in the order of a stream's chunks."""
        names = input_names(self.op, len(self.inputs)) + ["actual.values"] + ["actual.indices"] * len(self.actual)
        return list(zip(names, self.inputs + self.actual, strict=False))

    def complete(
        self, chunks: Iterable[bytes] | None, allocate: Allocate = ordinary_array
    ) -> tuple[Call, Actual | None]:
        """With the rest of a stream's messages, or None for a unary call."""
        tensors: Any = self.inputs + self.actual
        if chunks is not None:
            tensors = tuple(receive_tensors(self.tensors, chunks, allocate))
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
    if streamed or verify is not None:
        if (field := message.WhichOneof("op")) is None:
            raise InvalidArgument("op: expected one of conv, pool, elementwise and top_k to be set")
        message = getattr(message, field)
    op, tensors = read_op(message, max_expression_nodes), input_messages(message)
    named = zip(input_names(op, len(tensors)), tensors, strict=True)
    return Header(
        op=op,
        inputs=tuple(None if tensor is None else read_tensor(name, tensor, streamed) for name, tensor in named),
        out_dtype=read_dtype("out_dtype", message.out_dtype) if message.out_dtype else None,
        device=as_device(message.device or "auto"),
        criteria=None if verify is None else _read_criteria(verify),
        actual=() if verify is None or verify.HasField("node_kernel") else _read_actual(verify.actual, op, streamed),
    )


def _read_criteria(message: pb.VerifyRequest) -> Criteria:
    reference = _REFERENCES.decode("reference", message.reference)
    allow = tuple(dict.fromkeys(message.allow))
    return Criteria(allow, reference=reference, **present(message, "rtol", "atol"))


def _read_actual(message: pb.VerifyRequest.Outputs, op: Op, streamed: bool) -> tuple[Announced | None, ...]:
    given = present(message, *OUTPUT_FIELDS)
    if not given:
        raise InvalidArgument("actual: expected the output to judge, or else node_kernel to judge the node's own")
    outputs = {field: read_tensor(f"actual.{field}", tensor, streamed) for field, tensor in given.items()}
    if any(isinstance(output, Fill) for output in outputs.values()):
        raise InvalidArgument("actual: expected a kernel's data, got a fill")
    count = 2 if "indices" in given else 1
    if message.HasField("count"):
        count = integer("actual.count", message.count, count, _MOST_OUTPUTS)
    elif isinstance(op, TopK) or (isinstance(op, Pool) and op.return_indices):
        count = 2
    return (*map(outputs.get, OUTPUT_FIELDS), *[None] * count)[:count]
