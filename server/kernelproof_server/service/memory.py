"""How a node keeps its peak within twice max_bytes_in_flight and 256 MiB.

Running calls share one max_bytes_in_flight, working memory included, and a call that needs more runs alone. The second
is for that call's excess, for the messages that are arriving or queued, and for memory that is kept for reuse.
"""

import ctypes
import os
import platform
from typing import NamedTuple

from kernelproof._errors import ResourceExhausted
from kernelproof._tensors import TensorSpec
from kernelproof._wire.requests import Header

from ..cores import usable_cores
from ..cpu import working_bytes
from ..ops.quantized.operand import dequantized_bytes
from ..ops.table import OPS
from .limits import Limits

_MIB = 1 << 20
_MESSAGE_COPIES = 6  # gRPC and protobuf hold this many copies of a message at their peak
_READ_AHEAD = 6 * _MIB  # what gRPC buffers of a stream that nobody is reading yet
_CALL = _MIB // 4  # a call's thread, header and gRPC state
_PIECES = 32 * _MIB  # the temporaries of a Fill or a CPU kernel, which work a piece at a time
_PIECE_BYTES_A_UNIT_OF_WORK = 64  # so that a small call is not charged for whole pieces
_JUDGE = 256 * _MIB  # a verdict takes at most this, and a second copy of its tensors
_HEAP = 256 * _MIB  # of max_bytes_in_flight for each of glibc's heaps, any of which may keep 64 MiB that is free
_M_ARENA_MAX = -8  # from <malloc.h>
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Footprint(NamedTuple):
    """A call's host memory, in bytes."""

    queued: int
    running: int


def footprint_of(header: Header, message_bytes: int, tensor_bytes: int, on_cpu: bool, limits: Limits) -> Footprint:
    """`on_cpu` says whether a CPU kernel is to run. Raises ResourceExhausted if it would not fit even alone."""
    copies = working_bytes(header.signature) if on_cpu else 0
    dequantized = dequantized_bytes(header.signature) if header.criteria and header.signature.quantized else 0
    if (needed := tensor_bytes + max(copies, dequantized)) > 2 * limits.max_bytes_in_flight:
        raise ResourceExhausted(
            f"call: needs {needed} bytes with its working copies, "
            f"over twice this server's max_bytes_in_flight of {limits.max_bytes_in_flight}"
        )
    # These stages follow one another, so only the largest counts.
    transfer = _MESSAGE_COPIES * min(tensor_bytes, limits.max_message_bytes)
    kernel = copies + min(_PIECES, _PIECE_BYTES_A_UNIT_OF_WORK * header.signature.work)
    kept = OPS[type(header.signature.op)].kept_bytes(header.signature.outputs[0])
    judge = 0 if header.criteria is None else max(tensor_bytes, kept) + dequantized + _JUDGE
    upload = sum(tensor.nbytes for _, tensor in header.tensors if isinstance(tensor, TensorSpec))
    return Footprint(
        queued=message_bytes + (min(upload, _READ_AHEAD) if reads_ahead(limits) else 0),
        running=_CALL + tensor_bytes + max(transfer, kernel, judge),
    )


def queue_bytes(limits: Limits) -> int:
    """What queued calls may hold together."""
    return limits.max_bytes_in_flight // 4 + 32 * _MIB


def reads_ahead(limits: Limits) -> bool:
    """Whether gRPC may buffer uploads before they are read. That hides a network's latency, but fills a small queue."""
    return limits.max_bytes_in_flight >= 1024 * _MIB


def limit_heaps(limits: Limits) -> None:
    """At most one heap a core, where glibc would make eight: each keeps what its own calls have freed."""
    if _GLIBC and "MALLOC_ARENA_MAX" not in os.environ:
        _GLIBC.mallopt(_M_ARENA_MAX, min(usable_cores(), 1 + limits.max_bytes_in_flight // _HEAP))


def trim_heaps() -> None:
    """Gives the heaps' free pages back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
