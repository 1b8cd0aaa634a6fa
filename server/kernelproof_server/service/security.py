"""Who may call: TLS, mutual TLS and a bearer token."""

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

    def warning_for(self, address: Endpoint) -> str | None:
        if address.is_loopback or self.mutual or (self.token and self.credentials):
            return None
        if self.token:
            return f"the token and all tensors reach {address} unencrypted; add --tls-cert and --tls-key"
        return f"anyone who can reach {address} can use this node; require a token, or mutual TLS with --tls-client-ca"


def load_security(
    token: str | None, token_file: Path | None, cert: Path | None, key: Path | None, client_ca: Path | None
) -> Security:
    if token_file is not None:
        if token is not None:
            raise InvalidArgument("--token-file: expected either this or --token ($KERNELPROOF_TOKEN), got both")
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
