"""Makes calls on a channel, and repeats those that no server answered."""

import contextlib
import dataclasses
import functools
import itertools
import random
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from .._call import Actual, Call, Execution, NodeOutputs
from .._criteria import Criteria
from .._errors import Error, InvalidArgument, ResourceExhausted, Unauthenticated, Unavailable, error_for_status
from .._report import Report
from .._targets import parse_target
from .._timed_engine import out_of_time
from .._tls import Tls, client_token
from .._transport import NodeInfo
from .._wire.messages import NODE_SUBJECT, RETRY_PUSHBACK, SERVICE
from .._wire.requests import REQUEST_TYPES, STREAMING_RPCS, Outgoing, encode_run, encode_verify
from .._wire.responses import decode_execution, decode_info, decode_verdict
from .channel import Dialler
from .forks import fork_guard

Result = TypeVar("Result")
Metadata = tuple[tuple[str, str], ...]

# A connection that breaks can surface as any of these.
_BROKEN_CONNECTION = ("UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL")
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 1.6)
_RETRIES_UNTIL_FIRST_ANSWER = 4  # a mistyped address should fail at once
_LONGEST_TIMEOUT = 1e8  # seconds; gRPC overflows on much more
_HUNG_UP = re.compile("last error.*(closed|reset|broken pipe)", re.IGNORECASE)
_CERTIFICATE_REFUSED = re.compile("certificate|peer name|hostname verification|unknown.ca", re.IGNORECASE)


class _Connection:
    """A channel and its methods. gRPC closes the channel once the last call lets go of it."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.methods = {rpc: self._method(rpc) for rpc in (*REQUEST_TYPES, "GetInfo")}

    def _method(self, rpc: str) -> Any:
        if rpc in STREAMING_RPCS:
            kind: Any = self.channel.stream_stream if rpc == "RunStream" else self.channel.stream_unary
            return kind(f"/{SERVICE}/{rpc}")
        return self.channel.unary_unary(f"/{SERVICE}/{rpc}")


class GrpcTransport:
    def __init__(
        self,
        target: str,
        timeout: float,
        token: str | None,
        tls: Tls | None,
        insecure: bool | None,
        host_name: str | None,
    ) -> None:
        self._target, self._timeout, self._tls = target, timeout, tls
        endpoints = parse_target(target)
        token = client_token(token, insecure, endpoints, tls)
        self._metadata: Metadata = () if token is None else (("authorization", f"Bearer {token}"),)
        self._dialler = Dialler(endpoints, tls, host_name)
        self._connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self._connecting = threading.Lock()
        self._answered = self._closed = False
        with fork_guard.using_grpc():
            self._connection = self._connect()

    def run(self, call: Call) -> Execution:
        request = encode_run(call)
        return self._call(request, functools.partial(decode_execution, request.rpc, call.signature.output_names))

    def verify(self, call: Call, actual: Actual | None, criteria: Criteria) -> Report:
        subject = (NODE_SUBJECT,) if isinstance(actual, NodeOutputs) else ()
        report = self._call(encode_verify(call, actual, criteria), decode_verdict, subject)
        # The server saw only a tree, and would not spell an expression as the caller did.
        return dataclasses.replace(report, problem=str(call.signature))

    def info(self) -> NodeInfo:
        return self._call(Outgoing("GetInfo", b""), decode_info)

    def close(self) -> None:
        self._closed = True
        if not fork_guard.broken:
            with fork_guard.using_grpc(), self._connecting:
                for connection in self._connections:
                    connection.channel.close()

    def _connect(self) -> _Connection:
        with self._connecting:
            if self._closed:
                raise self._closed_error()
            self._connections.add(connection := _Connection(self._dialler.open()))
        return connection

    def _call(self, request: Outgoing, decode: Callable[[Iterator[bytes]], Result], metadata: Metadata = ()) -> Result:
        deadline = time.monotonic() + min(self._timeout, _LONGEST_TIMEOUT)
        with fork_guard.using_grpc():
            for retries in itertools.count():
                # After DNS fails, a channel waits up to two minutes before it asks again, but a new one asks at once.
                # They take turns, because while DNS is down only the old one knows any address.
                connection = self._connect() if retries and retries % 2 == 0 else self._connection
                try:
                    result = self._attempt(connection, request, decode, self._metadata + metadata, deadline)
                except grpc.RpcError as failure:
                    error, repeatable = self._explain(failure, request.rpc)
                    failure.__traceback__ = None  # its frames refer back to it, and hold the request
                except ValueError:
                    if not self._closed:
                        raise
                    error, repeatable = self._closed_error(), False
                else:
                    self._answered, self._connection = True, connection
                    return result
                pauses = _PAUSES if self._answered else _PAUSES[:_RETRIES_UNTIL_FIRST_ANSWER]
                if not repeatable or retries >= len(pauses) or time.monotonic() + 1.2 * pauses[retries] > deadline:
                    break
                time.sleep(pauses[retries] * random.SystemRandom().uniform(0.8, 1.2))
            try:
                raise (repeatable and self._refusal_of_certificate(deadline)) or error
            finally:
                del error  # or else it and this frame would keep each other, and the caller's tensors, alive

    def _attempt(
        self,
        connection: _Connection,
        request: Outgoing,
        decode: Callable[[Iterator[bytes]], Result],
        metadata: Metadata,
        deadline: float,
    ) -> Result:
        sent = request.messages() if request.rpc in STREAMING_RPCS else request.first
        reply = connection.methods[request.rpc](sent, timeout=deadline - time.monotonic(), metadata=metadata)
        try:
            return decode(iter([reply]) if isinstance(reply, bytes) else reply)
        except InvalidArgument as error:
            raise Error(f"the server at {self._target} sent a malformed answer: {error}") from None
        except MemoryError as error:
            raise ResourceExhausted(f"out of memory for the answer: {error}") from None
        finally:
            if not isinstance(reply, bytes):
                reply.cancel()  # stops the server's work if we were interrupted

    def _explain(self, failure: Any, rpc: str) -> tuple[Error, bool]:
        """The exception to raise, and whether another attempt might do better."""
        status, details = failure.code().name, failure.details() or "no reason given"
        pushback = dict(failure.trailing_metadata() or ()).get(RETRY_PUSHBACK)
        if self._closed:
            return self._closed_error(), False
        if status == "DEADLINE_EXCEEDED":
            return out_of_time(self._timeout), False
        if pushback is not None:  # only the service itself sends this
            self._answered = True
            return error_for_status(status, details), not pushback.startswith("-")
        if status == "UNIMPLEMENTED":
            also = ", or is too old to have this op" if rpc == "Run" else ""
            return Unavailable(f"{self._target} is not a kernelproof server{also}: {details}"), False
        if status not in _BROKEN_CONNECTION:
            return error_for_status(status, details), False
        if self._tls and _CERTIFICATE_REFUSED.search(details):
            return Unauthenticated(f"TLS with {self._target} failed: {details}"), False
        if not self._answered and _HUNG_UP.search(details) and "handshake" not in details.lower():
            if self._tls:
                # In TLS 1.3 the server judges our certificate after our handshake is over, and gRPC sends no alert.
                problem = "refused our certificate" if self._tls.cert else "requires a client certificate"
                return Unauthenticated(f"{self._target} hung up after the TLS handshake; it probably {problem}"), True
            details += "; does the server require TLS?"
        return Unavailable(f"no answer from {self._target}: {details}"), True

    def _refusal_of_certificate(self, deadline: float) -> Error | None:
        """gRPC reports only the last address that failed. For localhost that may be ::1, where nothing listens."""
        if self._tls is None or self._answered:
            return None
        endpoint = parse_target(self._target)[0]
        tls = dataclasses.replace(self._tls, server_name=self._tls.server_name or endpoint.host)
        with contextlib.suppress(Unavailable):
            for address in endpoint.resolve()[:2]:
                with Dialler([address], tls).open() as channel:
                    probe: Any = channel.unary_unary(f"/{SERVICE}/GetInfo")
                    try:
                        probe(b"", timeout=min(deadline - time.monotonic(), 1), metadata=self._metadata)
                    except grpc.RpcError as failure:
                        if isinstance(error := self._explain(failure, "GetInfo")[0], Unauthenticated):
                            return error
        return None

    def _closed_error(self) -> Error:
        return Unavailable(f"the client for {self._target} has been closed")
