"""A node from start to finish: its ports, its health, and how it stops."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from kernelproof._errors import DeviceError, Unavailable
from kernelproof._targets import Endpoint
from kernelproof._version import __version__
from kernelproof._wire.messages import SERVICE

from ..engine import Engine
from .handlers import KernelService
from .limits import Limits
from .logs import log
from .memory import limit_heaps, reads_ahead
from .security import Security

_TICK = 0.1
_NOTICE_SECONDS = 1.0  # how long health says NOT_SERVING before the port closes
_LAST_ANSWER_SECONDS = 2.0
# Threads start on demand. Those beyond the limits refuse calls, and answer health checks, while the rest are busy.
_SPARE_THREADS = 1024
_OPTIONS = {
    "grpc.so_reuseport": 0,  # or else a second server would silently share the port
    # Clients look the name up again only when a connection closes, and that is how they find new replicas.
    "grpc.max_connection_age_ms": 300_000,
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.min_ping_interval_without_data_ms": 10_000,
}


@dataclass(frozen=True)
class Settings:
    address: Endpoint  # an IP address, not a name
    health_port: int | None
    metrics_port: int | None
    stall_seconds: float
    drain_seconds: float
    limits: Limits
    security: Security


class Node:
    """Listens from the moment it is made. Make it on the main thread, which is where signals arrive."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        limit_heaps(settings.limits)
        self._settings, self._stop_requests = settings, 0
        self.device = engine.backend("auto").device
        self._service = KernelService(engine, settings.limits, settings.security.token)
        self._health = health.HealthServicer()
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        self._servers: list[grpc.Server] = []
        self._host = settings.address.host
        self.addresses = {"grpc": self._listen("--port", settings.address.port, settings.security.credentials)}
        self._servers[0].add_generic_rpc_handlers([self._service.handler()])
        reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], self._servers[0])
        if settings.health_port is not None:
            self.addresses["health"] = self._listen("--health-port", settings.health_port, None)
        if settings.metrics_port is not None:
            self.addresses["metrics"] = self._serve_metrics(settings.metrics_port)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._request_stop)

        for server in self._servers:
            server.start()
        self._announce()

    def serve_until_stopped(self) -> None:
        """Returns after a signal, once drained. Raises DeviceError if the GPU fails for good."""
        service = self._service
        while not (self._stop_requests or service.broken.is_set()):
            self._tick()
        service.accepting = False
        self._health.enter_graceful_shutdown()
        log.info("draining")
        began = time.monotonic()
        while time.monotonic() < began + _NOTICE_SECONDS and (service.broken.is_set() or not service.is_idle):
            self._tick()
        self._drain(began + (0 if service.broken.is_set() else self._settings.drain_seconds))
        for server in self._servers:
            server.stop(None).wait()
        log.info("stopped")
        if service.broken.is_set():
            raise DeviceError("the GPU has failed, and only a new process can use it again")

    def _drain(self, deadline: float) -> None:
        closed = self._servers[0].stop(self._settings.drain_seconds)
        last_busy = time.monotonic()
        while not closed.wait(_TICK) and self._stop_requests < 2:
            self._service.drop_stalled_calls(self._settings.stall_seconds)
            if not self._service.is_idle:
                last_busy = time.monotonic()
            # A health watch never ends, so leave when idle, with a moment for the last answers to get out.
            if time.monotonic() > min(deadline, last_busy + _LAST_ANSWER_SECONDS):
                return

    def _tick(self) -> None:
        time.sleep(_TICK)
        self._service.release_idle_memory()
        self._service.drop_stalled_calls(self._settings.stall_seconds)

    def _request_stop(self, *_: object) -> None:
        self._stop_requests += 1

    def _listen(self, flag: str, port: int, credentials: grpc.ServerCredentials | None) -> Endpoint:
        limits, address = self._settings.limits, Endpoint(self._host, port)
        threads = ThreadPoolExecutor(limits.max_calls_in_flight + limits.max_queued_calls + _SPARE_THREADS, "call")
        options = _OPTIONS | {
            "grpc.max_receive_message_length": limits.max_message_bytes,
            "grpc.http2.bdp_probe": int(reads_ahead(limits)),
        }
        server = grpc.server(threads, options=list(options.items()))
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        self._servers.append(server)
        try:
            if credentials is None:
                return address._replace(port=server.add_insecure_port(str(address)))
            return address._replace(port=server.add_secure_port(str(address), credentials))
        except RuntimeError:
            raise _cannot_listen(flag, address) from None

    def _serve_metrics(self, port: int) -> Endpoint:
        # gRPC takes 0.0.0.0 to mean IPv6 as well, and a cluster may have nothing else.
        host = "::" if self._host == "0.0.0.0" and socket.has_dualstack_ipv6() else self._host
        try:
            server, _ = start_http_server(port, host, self._service.metrics.registry)
        except OSError:
            raise _cannot_listen("--metrics-port", Endpoint(self._host, port)) from None
        return Endpoint(self._host, server.server_port)

    def _announce(self) -> None:
        security = self._settings.security
        facts = {
            "version": __version__,
            "device": asdict(self.device),
            "addresses": {name: str(address) for name, address in self.addresses.items()},
            "tls": "mutual" if security.mutual else "on" if security.credentials else "off",
            "token_required": security.token is not None,
            "limits": asdict(self._settings.limits),
        }
        log.info("listening", extra={"facts": facts})
        if warning := security.exposure_at(self.addresses["grpc"]):
            log.warning("open_address", extra={"facts": {"warning": warning}})


def _cannot_listen(flag: str, address: Endpoint) -> Unavailable:
    return Unavailable(f"{flag}: cannot listen on {address}: the port is in use, or this process may not bind it")
