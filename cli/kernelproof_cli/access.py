"""The options that say how to reach a server, and the client that they make."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from kernelproof import Client

LOCAL = "local"


@dataclass(frozen=True)
class Access:
    """How to reach a server."""

    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The time that one call may take.")] = None
    token: Annotated[
        str | None, Option(metavar="TEXT", help="The bearer token. $KERNELPROOF_TOKEN keeps it out of `ps`.")
    ] = None
    tls: Annotated[bool, Option("--tls", help="Use TLS, and trust the usual authorities.")] = False
    tls_ca: Annotated[Path | None, Option(metavar="FILE", help="Use TLS, and trust these certificates.")] = None
    tls_client_cert: Annotated[Path | None, Option(metavar="FILE", help="For mutual TLS, the certificate.")] = None
    tls_client_key: Annotated[Path | None, Option(metavar="FILE", help="For mutual TLS, its key.")] = None
    tls_server_name: Annotated[
        str | None, Option(metavar="NAME", help="The name on the server's certificate, if not its host.")
    ] = None
    insecure: Annotated[
        bool, Option("--insecure", help="Send the token without TLS, even to an address other than loopback.")
    ] = False

    def files(self) -> list[Path]:
        """The certificates and the key that it may read."""
        variables = [os.environ.get(f"KERNELPROOF_TLS_{name}") for name in ("CA", "CLIENT_CERT", "CLIENT_KEY")]
        return [Path(name) for name in (self.tls_ca, self.tls_client_cert, self.tls_client_key, *variables) if name]

    def client(self, server: str | None, device: str = "auto", host_name: str | None = None) -> "Client":
        """`host_name` is the DNS name that `server` is an address of."""
        from kernelproof import Client
        from kernelproof._tls import Tls, as_tls

        ambient, tls = as_tls(None) or Tls(), None
        ca, cert = self.tls_ca or ambient.ca, self.tls_client_cert or ambient.cert
        key = self.tls_client_key or ambient.key
        if self.tls or self.tls_server_name or ca or cert or key:
            tls = Tls(ca, cert, key, self.tls_server_name or host_name)
        return Client(
            server,
            device=device,
            timeout=self.timeout,
            token=self.token,
            tls=tls,
            insecure=self.insecure or None,
            _host_name=host_name,
        )


def default_server() -> str:
    return os.environ.get("KERNELPROOF_SERVER") or LOCAL
