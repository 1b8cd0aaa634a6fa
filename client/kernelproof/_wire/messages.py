"""What every part of the codec needs: parsing, and enums by name."""

from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from .._arguments import refuse
from .._errors import InvalidArgument
from ..v1 import kernelproof_pb2 as pb

MessageType = TypeVar("MessageType", bound=Message)

SERVICE = pb.DESCRIPTOR.services_by_name["KernelService"].full_name
METHODS = pb.DESCRIPTOR.services_by_name["KernelService"].methods_by_name
# gRPC's own trailer for "try again after so many milliseconds"; a negative number says not to.
RETRY_PUSHBACK = "grpc-retry-pushback-ms"
# Marks a Verify whose `actual` the node itself computed. It is metadata because an older node refuses unknown fields.
NODE_SUBJECT = ("kernelproof-subject", "node")


def parse(kind: type[MessageType], data: bytes) -> MessageType:
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InvalidArgument(f"message: expected a {kind.__name__}, got bytes that do not parse as one") from None


def refuse_unknown_fields(message: Message) -> None:
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise InvalidArgument(
            f"message: expected only the fields of {type(message).__name__} that this server knows; "
            "is the server older than the client?"
        )


def present(message: Message, *fields: str) -> dict[str, Any]:
    """Those of the optional fields that are set."""
    return {field: getattr(message, field) for field in fields if message.HasField(field)}


class Names:
    """A protobuf enum as the Python API spells it: LAYOUT_CHANNELS_LAST is "channels_last"."""

    def __init__(self, descriptor: Any, default: str | None = None) -> None:
        unspecified, *values = descriptor.values
        self._prefix = unspecified.name.removesuffix("UNSPECIFIED")
        self._numbers = {value.name.removeprefix(self._prefix).lower(): value.number for value in values}
        self._names = {0: default} | {number: name for name, number in self._numbers.items()}

    def encode(self, name: str) -> Any:
        return self._numbers[name]

    def decode(self, argument: str, number: int) -> Any:
        if (name := self._names.get(number)) is None:
            raise refuse(argument, "one of " + ", ".join(self._prefix + name.upper() for name in self._numbers), number)
        return name
