"""KernelService. Every RPC takes one path: authenticate, read the header, measure, queue, compute, answer."""

import dataclasses
import functools
import hmac
import threading
from collections.abc import Iterator
from typing import Any

import grpc

from kernelproof._errors import (
    DeviceError,
    Error,
    InvalidArgument,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    outcome_of,
)
from kernelproof._wire.chunks import Allocate
from kernelproof._wire.messages import NODE_SUBJECT, RETRY_PUSHBACK, SERVICE
from kernelproof._wire.requests import REQUEST_TYPES, STREAMING_RPCS, Header, decode_header
from kernelproof._wire.responses import encode_execution, encode_info, encode_verdict

from .. import cpu
from ..block_pool import BlockPool, OrdinaryBlock
from ..cuda import catalogue
from ..cuda.accelerator import Accelerator
from ..engine import Engine
from .exchange import Abandoned, Exchange
from .gate import Gate
from .intake import Intake
from .limits import Limits
from .logs import log
from .memory import footprint_of, trim_heaps
from .metrics import Metrics

_RPCS = (*REQUEST_TYPES, "GetInfo")
_LONGEST_MESSAGE = 2000  # a status travels in a trailer, and clients refuse trailers over 8 KiB
_ROOM_BESIDE_TENSORS = 4096  # in a unary answer
_KEEP_MEMORY_SECONDS = 3.0


class Leaving(Unavailable):
    """This node is shutting down. Another replica can take the call."""


class KernelService:
    def __init__(self, engine: Engine, limits: Limits, token: str | None) -> None:
        self._engine, self._limits, self._token = engine, limits, token
        self._gate = Gate(limits)
        self._intake = Intake(limits.readers)
        # Faulting fresh pages in can take as long as the upload. The C library itself reuses smaller blocks.
        self._landing = BlockPool(OrdinaryBlock, min(limits.max_bytes_in_flight // 4, 1 << 30), smallest=16 << 20)
        self._exchanges: set[Exchange] = set()
        self.metrics = Metrics(self._gate, _RPCS)
        self.accepting = True
        self.broken = threading.Event()

    @property
    def is_idle(self) -> bool:
        return not self._exchanges

    def handler(self) -> grpc.GenericRpcHandler:
        # A unary request is a stream of one on the wire. Taken as a stream of raw bytes, it is not read before the
        # token is checked, it can be dropped if it stalls, and a malformed one gets our error rather than INTERNAL.
        methods: dict[str, Any] = {
            rpc: grpc.stream_unary_rpc_method_handler(functools.partial(self._answer_once, rpc)) for rpc in _RPCS
        }
        methods["RunStream"] = grpc.stream_stream_rpc_method_handler(functools.partial(self._answer, "RunStream"))
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def drop_stalled_calls(self, patience: float) -> None:
        for exchange in self._exchanges.copy():
            exchange.drop_if_stalled(patience)

    def release_idle_memory(self) -> None:
        self._landing.release_if_quiet(_KEEP_MEMORY_SECONDS)

    def _answer_once(self, rpc: str, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        [reply] = self._answer(rpc, messages, context)
        return reply

    def _answer(self, rpc: str, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        exchange = Exchange(rpc, context, self._gate.wake)
        self._exchanges.add(exchange)
        status, details, pushback = None, "", "-1"
        try:
            yield from exchange.send(self._serve(exchange, exchange.receive(messages)))
            status = "OK"
            return
        except Abandoned:
            status = exchange.why_abandoned
        except Exception as failure:
            status, details = _status_of(failure)
            pushback = "0" if isinstance(failure, Leaving) else pushback
        finally:
            self._exchanges.discard(exchange)
            self.metrics.record(exchange, status or exchange.why_abandoned)
        # Outside the except clause, so that gRPC holds no traceback, and with it no tensors.
        context.set_trailing_metadata(((RETRY_PUSHBACK, pushback),))
        context.abort(grpc.StatusCode[status], details.encode("ascii", "backslashreplace")[:_LONGEST_MESSAGE].decode())

    def _serve(self, exchange: Exchange, messages: Iterator[bytes]) -> Iterator[bytes]:
        self._authenticate(exchange.context)
        if not self.accepting or self.broken.is_set():
            raise Leaving("the server is shutting down")
        with self._intake.turn(exchange.checkpoint):
            if (first := next(messages, None)) is None:
                exchange.checkpoint()
                raise InvalidArgument("message: expected a request, but the stream ended")
            most_nodes, message_bytes = self._limits.max_expression_nodes, len(first)
            header = None if exchange.rpc == "GetInfo" else decode_header(exchange.rpc, first, most_nodes)
            del first
        if header is None:
            yield encode_info(dataclasses.replace(self._engine.info(), limits=dataclasses.asdict(self._limits)))
            return
        nbytes = self._limits.measure(header)
        exchange.facts.update(op=type(header.op).__name__, bytes=nbytes)
        self._check_answerable(exchange.rpc, header)
        on_cpu = not header.actual and self._engine.backend(header.device).device.kind == "cpu"
        footprint = footprint_of(header, message_bytes, nbytes, on_cpu, self._limits)
        with self._gate.admit(footprint, exchange.checkpoint):
            if self.broken.is_set():
                raise Leaving("the server's GPU has failed")
            if footprint.running > self._limits.max_bytes_in_flight:  # it may need what is kept for reuse, too
                self._landing.release_if_quiet(0)
                trim_heaps()
            try:
                yield from self._compute(exchange, header, messages if exchange.rpc in STREAMING_RPCS else None)
            except DeviceError:
                self._examine_gpus(header.device)
                raise

    def _compute(self, exchange: Exchange, header: Header, chunks: Iterator[bytes] | None) -> Iterator[bytes]:
        call, actual = header.complete(None) if chunks is None else header.complete(chunks, self._allocator(header))
        if header.criteria is None:
            execution = self._engine.run(call, exchange.checkpoint)
            exchange.facts["kernel"] = execution.kernel
            return encode_execution(exchange.rpc, call.signature.output_names, execution)
        report = self._engine.verify(call, actual, header.criteria, exchange.checkpoint)
        own = actual is None or NODE_SUBJECT in exchange.context.invocation_metadata()
        exchange.facts.update(subject="node" if own else "caller", verdict=report.verdict, kernel=report.kernel)
        if own and report.verdict == "wrong":
            facts = {"problem": report.problem, "kernel": report.kernel, "peer": exchange.peer}
            log.warning("wrong_answer", extra={"facts": facts})
        return iter([encode_verdict(report)])

    def _allocator(self, header: Header) -> Allocate:
        """Chunks that are bound for a GPU land in pinned memory."""
        if header.criteria and header.criteria.reference != "cpu":
            return self._engine.reference_gpu(header.device).pinned_array
        backend = None if header.actual else self._engine.backend(header.device)
        return backend.pinned_array if isinstance(backend, Accelerator) else self._landing.array

    def _authenticate(self, context: grpc.ServicerContext) -> None:
        if self._token is not None:
            scheme, _, token = str(dict(context.invocation_metadata()).get("authorization", "")).partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token.encode())):
                raise Unauthenticated(f"token: {'the server refused it' if token else 'this server requires one'}")

    def _check_answerable(self, rpc: str, header: Header) -> None:
        """Refuse now what would fail only after the upload, or after the work."""
        if not header.actual:
            on_gpu = isinstance(self._engine.backend(header.device), Accelerator)
            (catalogue.kernels_for if on_gpu else cpu.kernel_for)(header.op)
        if header.criteria and header.criteria.reference != "cpu":
            self._engine.reference_gpu(header.device)
        if header.criteria is None and rpc != "RunStream":
            nbytes, most = sum(spec.nbytes for spec in header.signature.outputs), self._limits.max_message_bytes
            if nbytes + _ROOM_BESIDE_TENSORS > most:
                raise ResourceExhausted(
                    f"output: has {nbytes} bytes, too many for this server's max_message_bytes of {most}; use RunStream"
                )

    def _examine_gpus(self, device: str) -> None:
        for name in {device, "auto"}:  # the kernel's, and the reference's
            backend = self._engine.backend(name)
            if hasattr(backend, "is_broken") and backend.is_broken():
                self.broken.set()


def _status_of(failure: Exception) -> tuple[str, str]:
    if isinstance(failure, MemoryError):
        failure = ResourceExhausted(f"out of host memory: {failure}")
    if isinstance(failure, DeviceError):
        log.error("device_error", extra={"facts": {"error": str(failure)}})
    if isinstance(failure, Error):
        return outcome_of(failure).status, str(failure)
    log.error("internal_error", exc_info=failure)
    return "INTERNAL", f"the server failed with {type(failure).__name__}; its log has the details"
