"""Server addresses: "host", "host:port", "[::1]:port", and lists of those with commas between."""

import ipaddress
import re
import socket
from typing import NamedTuple

from ._arguments import refuse
from ._errors import Unavailable

DEFAULT_PORT = 50051
_ENDPOINT = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?", re.ASCII
)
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
    endpoints = []
    for part in _GRPC_SCHEMES.sub("", target).split(","):
        match = _ENDPOINT.fullmatch(part.strip())
        if not match or not 0 < (port := int(match["port"] or DEFAULT_PORT)) < 2**16:
            raise refuse("target", expected, target)
        endpoints.append(Endpoint(match["ipv6"] or match["name"], port))
    return endpoints


def addresses_of(target: str) -> list[str]:
    """A target for each address behind this one."""
    return list(dict.fromkeys(str(address) for endpoint in parse_target(target) for address in endpoint.resolve()))
