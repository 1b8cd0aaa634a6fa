"""Who may call: TLS, mutual TLS and a bearer token."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from kernelproof._errors import InvalidArgument
from kernelproof._targets import Endpoint
from kernelproof._tls import as_token, read_authorities, read_key_and_certificate, read_secret


@dataclass(frozen=True)
class Security:
    token: str | None = field(default=None, repr=False)
    credentials: grpc.ServerCredentials | None = None
    mutual: bool = False

    def exposure_at(self, address: Endpoint) -> str | None:
        """What a stranger could do to a node at this address, or None if it lets no stranger in."""
        if address.is_loopback or self.mutual or (self.token and self.credentials):
            return None
        if self.token:
            return f"the token and all tensors would reach {address.host} unencrypted"
        return f"anyone who can reach {address.host} could use this node"

    def refuse_exposure_at(self, address: Endpoint) -> None:
        if exposure := self.exposure_at(address):
            raise InvalidArgument(
                f"--host: {exposure}. Off loopback, give --tls-cert and --tls-key, with --token-file or "
                "--tls-client-ca. If something else keeps strangers out, pass --insecure (KERNELPROOF_INSECURE=1)"
            )


def load_security(
    token: str | None, token_file: Path | None, cert: Path | None, key: Path | None, client_ca: Path | None
) -> Security:
    """The arguments are flags. The environment supplies what they leave out; either token flag overrides both."""
    if token is None and token_file is None:
        token, token_file = _variable("TOKEN"), _file_variable("TOKEN_FILE")
        if token and token_file:
            raise InvalidArgument("KERNELPROOF_TOKEN_FILE: expected either this or KERNELPROOF_TOKEN, got both")
    cert, key = cert or _file_variable("TLS_CERT"), key or _file_variable("TLS_KEY")
    client_ca = client_ca or _file_variable("TLS_CLIENT_CA")
    if token_file is not None:
        if token is not None:
            raise InvalidArgument("--token-file: expected either this or --token, got both")
        token = as_token("--token-file", read_secret("--token-file", token_file).decode("utf-8-sig", "replace"))
    elif token is not None:
        token = as_token("--token", token)
    if not (cert or key or client_ca):
        return Security(token)
    if cert is None or key is None:
        raise InvalidArgument("--tls-cert and --tls-key: expected both, for TLS and for mutual TLS alike")
    pair = read_key_and_certificate("--tls-key", key, "--tls-cert", cert)
    authorities = None if client_ca is None else read_authorities("--tls-client-ca", client_ca)
    mutual = authorities is not None
    return Security(token, grpc.ssl_server_credentials([pair], authorities, require_client_auth=mutual), mutual)


def _variable(name: str) -> str | None:
    # An empty value is most often a secret that failed to load, so it must not read as "no secret wanted".
    if (value := os.environ.get(f"KERNELPROOF_{name}")) == "":
        raise InvalidArgument(f"KERNELPROOF_{name}: is set but empty; give it a value, or unset it")
    return value


def _file_variable(name: str) -> Path | None:
    return None if (value := _variable(name)) is None else Path(value)
