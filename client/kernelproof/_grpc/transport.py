"""Makes calls on a channel, and repeats those that no server answered."""

import contextlib
import dataclasses
import functools
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from .._call import Actual, Call, Execution
from .._criteria import Criteria
from .._errors import Error, InvalidArgument, ResourceExhausted, Unauthenticated, Unavailable, error_for_status
from .._report import Report
from .._targets import parse_target
from .._timed_engine import out_of_time
from .._tls import Tls, as_token
from .._transport import NodeInfo
from .._wire.messages import RETRY_PUSHBACK, SERVICE
from .._wire.requests import REQUEST_TYPES, STREAMING_RPCS, Outgoing, encode_run, encode_verify
from .._wire.responses import decode_execution, decode_info, decode_verdict
from .channel import open_channel

Result = TypeVar("Result")

# A connection that breaks can surface as any of these.
_BROKEN_CONNECTION = ("UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL")
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 1.6)
_RETRIES_UNTIL_FIRST_ANSWER = 4  # a mistyped address should fail at once
_LONGEST_TIMEOUT = 1e8  # seconds; gRPC overflows on much more
_HUNG_UP = re.compile("last error.*(closed|reset|broken pipe)", re.IGNORECASE)
_CERTIFICATE_REFUSED = re.compile("certificate|peer name|hostname verification|unknown.ca", re.IGNORECASE)


class GrpcTransport:
    def __init__(self, target: str, timeout: float, token: str | None, tls: Tls | None) -> None:
        self._target, self._timeout, self._tls = target, timeout, tls
        if token is None:
            token = os.environ.get("KERNELPROOF_TOKEN")
        self._metadata = None if token in (None, "") else (("authorization", f"Bearer {as_token('token', token)}"),)
        self._channel = open_channel(parse_target(target), tls)
        self._methods = {rpc: self._method(rpc) for rpc in (*REQUEST_TYPES, "GetInfo")}
        self._answered = self._closed = False

    def run(self, call: Call) -> Execution:
        request = encode_run(call)
        return self._call(request, functools.partial(decode_execution, request.rpc, len(call.signature.outputs)))

    def verify(self, call: Call, actual: Actual | None, criteria: Criteria) -> Report:
        report = self._call(encode_verify(call, actual, criteria), decode_verdict)
        # The server saw only a tree, and would not spell an expression as the caller did.
        return dataclasses.replace(report, problem=str(call.signature))

    def info(self) -> NodeInfo:
        return self._call(Outgoing("GetInfo", b""), decode_info)

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def _method(self, rpc: str) -> Any:
        if rpc in STREAMING_RPCS:
            kind: Any = self._channel.stream_stream if rpc == "RunStream" else self._channel.stream_unary
            return kind(f"/{SERVICE}/{rpc}")
        return self._channel.unary_unary(f"/{SERVICE}/{rpc}")

    def _call(self, request: Outgoing, decode: Callable[[Iterator[bytes]], Result]) -> Result:
        deadline, retries = time.monotonic() + min(self._timeout, _LONGEST_TIMEOUT), 0
        while True:
            try:
                result = self._attempt(request, decode, deadline - time.monotonic())
            except grpc.RpcError as failure:
                error, repeatable = self._explain(failure)
            except ValueError:
                if not self._closed:
                    raise
                error, repeatable = self._closed_error(), False
            else:
                self._answered = True
                return result
            pauses = _PAUSES if self._answered else _PAUSES[:_RETRIES_UNTIL_FIRST_ANSWER]
            if not repeatable or retries >= len(pauses) or time.monotonic() + 1.2 * pauses[retries] > deadline:
                raise (repeatable and self._refusal_of_certificate(deadline)) or error
            time.sleep(pauses[retries] * random.SystemRandom().uniform(0.8, 1.2))
            retries += 1

    def _attempt(self, request: Outgoing, decode: Callable[[Iterator[bytes]], Result], timeout: float) -> Result:
        sent = request.messages() if request.rpc in STREAMING_RPCS else request.first
        reply = self._methods[request.rpc](sent, timeout=timeout, metadata=self._metadata)
        try:
            return decode(iter([reply]) if isinstance(reply, bytes) else reply)
        except InvalidArgument as error:
            raise Error(f"the server at {self._target} sent a malformed answer: {error}") from None
        except MemoryError as error:
            raise ResourceExhausted(f"out of memory for the answer: {error}") from None
        finally:
            if not isinstance(reply, bytes):
                reply.cancel()  # stops the server's work if we were interrupted

    def _explain(self, failure: Any) -> tuple[Error, bool]:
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
            return Unavailable(f"{self._target} is not a kernelproof server: {details}"), False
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
                with open_channel([address], tls) as channel:
                    probe: Any = channel.unary_unary(f"/{SERVICE}/GetInfo")
                    try:
                        probe(b"", timeout=min(deadline - time.monotonic(), 1), metadata=self._metadata)
                    except grpc.RpcError as failure:
                        if isinstance(error := self._explain(failure)[0], Unauthenticated):
                            return error
        return None

    def _closed_error(self) -> Error:
        return Unavailable(f"the client for {self._target} has been closed")
