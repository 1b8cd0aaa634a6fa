"""Server addresses: "host", "host:port", "[::1]:port", and lists of those with commas between."""

import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from ._arguments import refuse
from ._errors import Unavailable

DEFAULT_PORT = 50051
_HOST = re.compile(r"[\w.:%-]+", re.ASCII)
_GRPC_SCHEMES = re.compile(r"^(dns:///|dns:(?!\d+$)|ipv[46]:)")


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def resolve(self) -> list["Endpoint"]:
        """Every address that the host has now, IPv4 first."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"cannot find the address of {self.host}: {error}") from None
        hosts = {str(address[0]) for *_, address in found}
        return [Endpoint(host, self.port) for host in sorted(hosts, key=lambda host: (":" in host, host))]


def parse_target(target: object) -> list[Endpoint]:
    expected = "'local', 'host:port', or several of those addresses with commas between"
    if not isinstance(target, str):
        raise refuse("target", expected, target)
    try:
        return [_parse_endpoint(part.strip()) for part in _GRPC_SCHEMES.sub("", target).split(",")]
    except ValueError:
        raise refuse("target", expected, target) from None


def _parse_endpoint(text: str) -> Endpoint:
    url = urlsplit(f"//{text}")
    endpoint = Endpoint(url.hostname or "", url.port or DEFAULT_PORT)
    # A URL may hold more than a host and a port, and then the endpoint does not spell it.
    spellings = str(endpoint).lower(), str(endpoint).lower().removesuffix(f":{DEFAULT_PORT}")
    if not _HOST.fullmatch(endpoint.host) or text.lower() not in spellings:
        raise ValueError(text)
    return endpoint
