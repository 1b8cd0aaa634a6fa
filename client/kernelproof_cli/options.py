"""Options that several commands share."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from kernelproof import Client

LOCAL = "local"

Problems = Annotated[
    list[str] | None,
    Argument(help="MIOpenDriver, ckProfiler or benchdnn lines; files or logs of them; or JSON.", show_default=False),
]
Server = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The node to use. Default: $KERNELPROOF_SERVER, else this process.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of text.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write the result as one HTML page.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write the result as JUnit XML.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same data.")]
OutDtype = Annotated[str | None, Option(metavar="DTYPE", help="The output's dtype, if not that of the inputs.")]
Reference = Annotated[
    str, Option(metavar="WHERE", help="Compute the reference on the cpu or the gpu; or on both, and compare them.")
]
Allow = Annotated[
    list[str] | None,
    Option(metavar="KIND", help="Accept a kind of cheaper arithmetic, such as tf32. Repeat it, or use commas."),
]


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


def split_commas(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",")]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter as its fields, so that a group of options is declared once."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }
    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for member in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered
