"""A client's TLS settings, and checks on the secrets of both sides. gRPC itself says little about a bad file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ._arguments import refuse
from ._errors import InvalidArgument
from ._targets import Endpoint

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """How to reach a server over TLS. The files are PEM.

    ca: the certificates to trust, in place of the usual authorities.
    cert, key: the client's own, for a server that requires mutual TLS.
    server_name: the name on the server's certificate, if it is not the target's host.
    """

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (
                value is None or isinstance(value, str) or (name != "server_name" and isinstance(value, os.PathLike))
            ):
                # Not the value itself: it may be a private key's bytes.
                expected = "a host name" if name == "server_name" else "a file's path"
                raise InvalidArgument(f"tls {name}: expected {expected}, got {type(value).__name__}")
        if (self.cert is None) != (self.key is None):
            raise InvalidArgument("tls: expected a client's cert and key together, got only one")


TlsArgument = Tls | FilePath | bool | None


def as_tls(value: TlsArgument) -> Tls | None:
    """None for plain text. If `value` is None, the environment decides."""
    if value is None:
        files = [os.environ.get(f"KERNELPROOF_TLS_{name}") or None for name in ("CA", "CLIENT_CERT", "CLIENT_KEY")]
        return Tls(*files) if any(files) else None
    if isinstance(value, bool):
        return Tls() if value else None
    if isinstance(value, str | os.PathLike):
        return Tls(ca=value)
    if not isinstance(value, Tls):
        raise refuse("tls", "True, the path of a CA's certificate, or a kp.Tls", type(value))
    return value


def as_token(argument: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]{1,4096}", value.strip()):
        raise InvalidArgument(f"{argument}: expected 1 to 4096 printable ASCII characters with no spaces")
    return value.strip()


def client_token(token: object, insecure: object, endpoints: list[Endpoint], tls: Tls | None) -> str | None:
    """The token to send, if any. The environment decides what is None."""
    if insecure is None:
        insecure = os.environ.get("KERNELPROOF_INSECURE", "").lower() in ("1", "true", "t", "yes", "y", "on")
    elif not isinstance(insecure, bool):
        raise refuse("insecure", "True or False", insecure)
    if token is None:
        token = os.environ.get("KERNELPROOF_TOKEN")
    if token in (None, ""):
        return None
    remote = [str(endpoint) for endpoint in endpoints if not endpoint.is_loopback]
    if remote and tls is None and not insecure:
        raise InvalidArgument(
            f"token: it would cross the network to {remote[0]} unencrypted. Use TLS (tls=, --tls-ca or "
            "KERNELPROOF_TLS_CA), or allow this with insecure=True, --insecure or KERNELPROOF_INSECURE=1"
        )
    return as_token("token", token)


def read_secret(argument: str, path: FilePath) -> bytes:
    if "-----BEGIN" in os.fspath(path):
        raise InvalidArgument(f"{argument}: expected a file's path, got its contents")
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"{argument}: expected a readable file: {error}") from None


def read_authorities(argument: str, path: FilePath) -> bytes:
    import ssl

    contents = read_secret(argument, path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InvalidArgument(f"{argument}: expected PEM certificates in {path}") from None
    return contents


def read_key_and_certificate(
    key_argument: str, key: FilePath, cert_argument: str, cert: FilePath
) -> tuple[bytes, bytes]:
    import ssl

    contents = read_secret(key_argument, key), read_authorities(cert_argument, cert)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InvalidArgument(f"{key_argument}: expected the unencrypted PEM key of {cert} in {key}") from None
    return contents
