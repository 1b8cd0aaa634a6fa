"""What a node will take on. A call is measured from its header, before anything is allocated or computed."""

import os
import resource
from dataclasses import dataclass

from kernelproof._arguments import INT32_MAX, INT64_MAX, MAX_RANK, integer, normalise
from kernelproof._errors import ResourceExhausted
from kernelproof._expression import MAX_DEPTH, Apply, Node
from kernelproof._tensors import TensorSpec
from kernelproof._wire.chunks import CHUNK_BYTES
from kernelproof._wire.requests import Header

from ..cgroups import memory_limit

_BESIDE_CALLS = 256 << 20
# A message is copied several times as it is read, so one may be only this share of max_bytes_in_flight.
_MESSAGES_IN_FLIGHT = 16
_RANGES = {
    "max_message_bytes": (2 * CHUNK_BYTES, INT32_MAX),
    "max_rank": (1, MAX_RANK),
    "max_expression_nodes": (1, 4096),
    "max_expression_depth": (1, MAX_DEPTH),
    "max_calls_in_flight": (1, 4096),
    "max_queued_calls": (0, 4096),
}


def half_of_memory() -> int:
    """The largest max_bytes_in_flight whose peak, twice that and 256 MiB, fits in what this process may use."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    memory = min(size for size in (*sizes, memory_limit() or 0) if size > 0)
    return max((memory - _BESIDE_CALLS) // 2, memory // 8)


@dataclass(frozen=True)
class Limits:
    """Each is named like the flag that sets it."""

    max_tensor_bytes: int
    max_output_bytes: int
    max_message_bytes: int
    max_rank: int
    max_expression_nodes: int
    max_expression_depth: int
    max_work: int
    max_bytes_in_flight: int
    max_calls_in_flight: int
    max_queued_calls: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            integer("--" + name.replace("_", "-"), value, *_RANGES.get(name, (1, INT64_MAX)))
        affordable = max(self.max_bytes_in_flight // _MESSAGES_IN_FLIGHT, 2 * CHUNK_BYTES)
        normalise(self, max_message_bytes=min(self.max_message_bytes, affordable))

    @property
    def readers(self) -> int:
        """How many calls may be reading a first message, each of which may be of the largest size."""
        return max(self.max_bytes_in_flight // (_MESSAGES_IN_FLIGHT * self.max_message_bytes), 1)

    def measure(self, header: Header) -> int:
        """The bytes of all the call's tensors. Raises ResourceExhausted if it is over any limit."""
        signature = header.signature
        total = output_bytes = sum(spec.nbytes for spec in signature.outputs)
        for name, tensor in header.tensors:
            if tensor is not None:
                spec = TensorSpec(tensor.shape, tensor.dtype)
                self._check("max_rank", len(spec.shape), name, "axes")
                self._check("max_tensor_bytes", spec.nbytes, name, "bytes")
                total += spec.nbytes
        self._check("max_output_bytes", output_bytes, "output", "bytes")
        if signature.tree is not None and (field := signature.op._expression):
            self._check("max_expression_depth", _depth(signature.tree), field.name, "levels")
        self._check("max_work", signature.work, "call", "units of work")
        self._check("max_bytes_in_flight", total, "call", "bytes of tensors")
        return total

    def _check(self, limit: str, amount: int, argument: str, unit: str) -> None:
        if amount > (most := getattr(self, limit)):
            raise ResourceExhausted(f"{argument}: has {amount} {unit}, over this server's {limit} of {most}")


def _depth(node: Node) -> int:
    return 1 + (max(map(_depth, node.arguments)) if isinstance(node, Apply) else 0)
