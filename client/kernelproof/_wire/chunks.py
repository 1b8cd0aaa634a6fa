"""The chunks of a stream, framed by hand so that each side copies a byte once: protobuf would add two more copies.

All three stream messages keep their chunk in field 2.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgument
from .._tensors import Tensor, TensorSpec
from ..v1 import kernelproof_pb2 as pb
from .messages import parse
from .tensors import Announced

Allocate = Callable[[TensorSpec], Array]

CHUNK_BYTES = 1 << 20
_COPIES_AHEAD = 3
_CHUNK_TAG = 2 << 3 | 2  # field 2, length-delimited


def chunk_messages(tensors: Iterable[Tensor | None]) -> Iterator[bytes]:
    """The serialised messages that carry the arrays among `tensors`."""
    for tensor in tensors:
        if isinstance(tensor, np.ndarray) and tensor.size:
            for piece in _contiguous_pieces(tensor.reshape(-1) if tensor.flags.c_contiguous else tensor):
                yield b"".join((_prefix(piece.nbytes), _bytes_of(piece).data))


def ordinary_array(spec: TensorSpec) -> Array:
    return np.empty(spec.shape, spec.dtype)


def receive_tensors(
    named: Sequence[tuple[str, Announced | None]], messages: Iterable[bytes], allocate: Allocate = ordinary_array
) -> list[Any]:
    """The tensors, with each TensorSpec replaced by an array read from `messages`, which must then end."""
    with ThreadPoolExecutor(1, "copy") as copier:
        reader = _Reader(messages, copier, allocate)
        tensors = [reader.read(name, tensor) if isinstance(tensor, TensorSpec) else tensor for name, tensor in named]
        reader.finish()
    return tensors


class _Reader:
    """Copies on another thread: gRPC fetches a message only when asked, and fresh pages are slow to fault in."""

    def __init__(self, messages: Iterable[bytes], copier: Executor, allocate: Allocate) -> None:
        self._chunks = filter(None, map(_payload, messages))
        self._unread = memoryview(b"")
        self._copier, self._allocate = copier, allocate
        self._copies: deque[Future[None]] = deque()

    def read(self, name: str, spec: TensorSpec) -> Array:
        array = self._allocate(spec)
        destination, filled = _bytes_of(array), 0
        while filled < destination.size:
            if not self._has_more():
                raise InvalidArgument(f"{name}: expected {spec.nbytes} bytes for {spec}; the stream ended at {filled}")
            piece = np.frombuffer(self._unread[: destination.size - filled], np.uint8)
            self._copy(destination[filled : filled + piece.size], piece)
            self._unread, filled = self._unread[piece.size :], filled + piece.size
        return array

    def finish(self) -> None:
        self._await_copies(0)
        if self._has_more():
            raise InvalidArgument("chunk: expected the stream to end with its header's last tensor, got more bytes")

    def _has_more(self) -> bool:
        self._unread = self._unread or next(self._chunks, self._unread)
        return bool(self._unread)

    def _copy(self, destination: Array, piece: Array) -> None:
        self._await_copies(_COPIES_AHEAD)
        try:
            self._copies.append(self._copier.submit(np.copyto, destination, piece))
        except RuntimeError:  # no thread can be started, or the main thread has ended
            destination[:] = piece

    def _await_copies(self, leaving: int) -> None:
        while len(self._copies) > leaving:
            self._copies.popleft().result()


def _contiguous_pieces(array: Array) -> Iterator[Array]:
    rows = CHUNK_BYTES * len(array) // array.nbytes
    if rows:
        for start in range(0, len(array), rows):
            yield np.ascontiguousarray(array[start : start + rows])
    else:
        for row in array:
            yield from _contiguous_pieces(row)


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _prefix(length: int) -> bytes:
    prefix = [_CHUNK_TAG]
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length])


def _payload(message: bytes) -> memoryview:
    for size in range(2, min(len(message), 6) + 1):
        if message[:size] == _prefix(len(message) - size):
            return memoryview(message)[size:]
    parsed = parse(pb.RunStreamRequest, message)  # protobuf allows other spellings of the same message
    if parsed.WhichOneof("part") != "chunk":
        raise InvalidArgument("chunk: expected a chunk in every message after the header")
    return memoryview(parsed.chunk)
