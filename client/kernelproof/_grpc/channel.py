"""Opens a channel to a target, spread over all its addresses."""

import json
import os
import urllib.request
from typing import Any

import grpc

from .._targets import Endpoint
from .._tls import Tls, read_authorities, read_key_and_certificate

_OPTIONS: dict[str, Any] = {
    "grpc.service_config": json.dumps({"loadBalancingConfig": [{"round_robin": {}}]}),
    "grpc.service_config_disable_resolution": 1,
    # Shared connections would hand a new client the back-off of an old one.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.min_reconnect_backoff_ms": 5000,  # despite its name, the time allowed for one attempt to connect
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # Notice a node that has vanished without closing its connection.
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    # gRPC's own retries stop at 256 KiB a request, so the transport does its own.
    "grpc.enable_retries": 0,
}


class Dialler:
    """Opens channels to one target. Files, and the names in a list, are read once.

    `host_name` is the name that the target is an address of, if the caller looked it up.
    """

    def __init__(self, endpoints: list[Endpoint], tls: Tls | None, host_name: str | None = None) -> None:
        options = dict(_OPTIONS)
        if len(endpoints) > 1 or endpoints[0].is_loopback or (host_name and _bypasses_proxy(host_name)):
            options["grpc.enable_http_proxy"] = 0
        if tls and (tls.server_name or len(endpoints) > 1):
            options["grpc.ssl_target_name_override"] = tls.server_name or str(endpoints[0])
        self._uri, self._options = _uri(endpoints), list(options.items())
        self._credentials = None if tls is None else _credentials(tls)

    def open(self) -> grpc.Channel:
        if self._credentials is None:
            return grpc.insecure_channel(self._uri, self._options)
        return grpc.secure_channel(self._uri, self._credentials, self._options)


def _bypasses_proxy(name: str) -> bool:
    # These are the two that gRPC reads, and it reads them only in lower case.
    exceptions = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    return bool(urllib.request.proxy_bypass_environment(name, {"no": exceptions}))  # type: ignore[attr-defined]


def _uri(endpoints: list[Endpoint]) -> str:
    if len(endpoints) == 1:
        return f"dns:///{endpoints[0]}"
    # gRPC takes a list only as addresses of one family; IPv6 can spell them all.
    addresses = dict.fromkeys(address for endpoint in endpoints for address in endpoint.resolve())
    if not any(":" in address.host for address in addresses):
        return "ipv4:" + ",".join(map(str, addresses))
    return "ipv6:" + ",".join(f"[{host if ':' in host else '::ffff:' + host}]:{port}" for host, port in addresses)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    authorities = None if tls.ca is None else read_authorities("tls ca", tls.ca)
    if tls.key is None or tls.cert is None:
        return grpc.ssl_channel_credentials(authorities)
    return grpc.ssl_channel_credentials(
        authorities, *read_key_and_certificate("tls key", tls.key, "tls cert", tls.cert)
    )
