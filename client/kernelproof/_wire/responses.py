"""What a server sends back, apart from the report itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._call import Execution
from .._report import Report
from .._transport import NodeInfo
from ..v1 import kernelproof_pb2 as pb
from .chunks import chunk_messages, receive_tensors
from .messages import parse
from .ops import OP_MESSAGES, OUTPUT_FIELDS
from .reports import decode_device, decode_report, encode_device, encode_report
from .tensors import read_tensor, write_tensor

_UNARY_RESPONSES = {op.__name__: messages.response for op, messages in OP_MESSAGES.items()}


def encode_execution(rpc: str, execution: Execution) -> Iterator[bytes]:
    streamed = rpc == "RunStream"
    response: Any = pb.RunStreamResponse() if streamed else _UNARY_RESPONSES[rpc]()
    body = response.header if streamed else response
    for field, output in zip(OUTPUT_FIELDS, execution.outputs, strict=False):
        write_tensor(getattr(body, field), output, streamed)
    body.execution.device.CopyFrom(encode_device(execution.device))
    body.execution.kernel, body.execution.seconds = execution.kernel, execution.seconds
    yield response.SerializeToString()
    if streamed:
        yield from chunk_messages(execution.outputs)


def decode_execution(rpc: str, output_count: int, messages: Iterator[bytes]) -> Execution:
    streamed, first = rpc == "RunStream", next(messages, b"")
    body = parse(pb.RunStreamResponse, first).header if streamed else parse(_UNARY_RESPONSES[rpc], first)
    named = [(field, read_tensor(field, getattr(body, field), streamed)) for field in OUTPUT_FIELDS[:output_count]]
    outputs = receive_tensors(named, messages) if streamed else [np.array(output) for _, output in named]
    execution = body.execution
    return Execution(tuple(outputs), decode_device(execution.device), execution.kernel, execution.seconds)


def encode_verdict(report: Report) -> bytes:
    """A VerifyResponse, which is also a VerifyStreamResponse on the wire."""
    return pb.VerifyResponse(report=encode_report(report)).SerializeToString()


def decode_verdict(messages: Iterator[bytes]) -> Report:
    return decode_report(parse(pb.VerifyResponse, next(messages)).report)


def encode_info(info: NodeInfo) -> bytes:
    devices = map(encode_device, info.devices)
    return pb.GetInfoResponse(version=info.version, devices=devices, limits=info.limits).SerializeToString()


def decode_info(messages: Iterator[bytes]) -> NodeInfo:
    info = parse(pb.GetInfoResponse, next(messages))
    return NodeInfo(info.version, tuple(map(decode_device, info.devices)), dict(sorted(info.limits.items())))
