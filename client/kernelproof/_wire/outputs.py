"""An op's outputs in a message: `values` and `indices` have fields of their own, and any other goes by its name."""

from collections.abc import Iterable
from typing import Any

from .._tensors import Tensor
from ..v1 import kernelproof_pb2 as pb
from .messages import present
from .tensors import write_tensor

OUTPUT_FIELDS = ("values", "indices")


def write_outputs(message: Any, named: Iterable[tuple[str, Tensor | None]], streamed: bool) -> None:
    for name, output in named:
        if output is not None:
            write_tensor(getattr(message, name) if name in OUTPUT_FIELDS else message.further[name], output, streamed)


def output_messages(message: Any) -> dict[str, pb.Tensor]:
    """Those that are set, by name. The response of an op's own RPC has only the fields that the op needs."""
    fields = [name for name in OUTPUT_FIELDS if hasattr(message, name)]
    return {**getattr(message, "further", {}), **present(message, *fields)}
