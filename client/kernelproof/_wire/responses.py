"""What a server sends back, apart from the report itself."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._call import Execution
from .._report import Report
from .._transport import NodeInfo
from ..v1 import kernelproof_pb2 as pb
from .chunks import chunk_messages, receive_tensors
from .messages import METHODS, parse
from .outputs import output_messages, write_outputs
from .reports import decode_device, decode_report, encode_device, encode_report
from .tensors import read_tensor


def _response_type(rpc: str) -> Any:
    return getattr(pb, METHODS[rpc].output_type.name)


def encode_execution(rpc: str, output_names: Sequence[str], execution: Execution) -> Iterator[bytes]:
    streamed, response = rpc == "RunStream", _response_type(rpc)()
    body = response.header if streamed else response
    write_outputs(body, zip(output_names, execution.outputs, strict=True), streamed)
    body.execution.device.CopyFrom(encode_device(execution.device))
    body.execution.kernel, body.execution.seconds = execution.kernel, execution.seconds
    yield response.SerializeToString()
    if streamed:
        yield from chunk_messages(execution.outputs)


def decode_execution(rpc: str, output_names: Sequence[str], messages: Iterator[bytes]) -> Execution:
    streamed, response = rpc == "RunStream", parse(_response_type(rpc), next(messages, b""))
    body = response.header if streamed else response
    given = output_messages(body)
    named = [(name, read_tensor(name, given.get(name, pb.Tensor()), streamed)) for name in output_names]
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
