import grpc
import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.service.security import load_security
from tests.support.rpc import COMPUTE_RPCS, channel_to, good_requests, health_of, start, status_of
from tests.support.servers import running_server, wait_until

TOKEN = "correct-horse-battery"
SMALL, LARGE = np.float32([1, 31337.5]), np.ones(1 << 19, np.float32)


@pytest.fixture(scope="module")
def node(pki):
    """Requires both a token and a client certificate."""
    (pki / "token").write_text(TOKEN + "\n")
    tls = "--tls-cert", pki / "server.pem", "--tls-key", pki / "server.key", "--tls-client-ca", pki / "ca.pem"
    ports = "--health-port", 0, "--metrics-port", 0
    with running_server("--device", "cpu", "--token-file", pki / "token", *tls, *ports) as node:
        yield node


def tls_of(pki, client="client", ca="ca", server_name="localhost"):
    pair = (pki / f"{client}.pem", pki / f"{client}.key") if client else (None, None)
    return kp.Tls(pki / f"{ca}.pem", *pair, server_name=server_name)


def statuses(node, pki, client, authorization):
    pair = [(pki / f"{client}.{kind}").read_bytes() for kind in ("key", "pem")] if client else []
    credentials = grpc.ssl_channel_credentials((pki / "ca.pem").read_bytes(), *pair)
    metadata = [("authorization", authorization)] if authorization else []
    calls = good_requests() | {"GetInfo": [b""]}
    assert set(COMPUTE_RPCS) < calls.keys()
    with channel_to(f"localhost:{node.port}", credentials) as channel:
        return {status_of(start(channel, rpc, messages, metadata=metadata)) for rpc, messages in calls.items()}


@pytest.mark.parametrize(
    ("client", "authorization", "status"),
    [
        ("client", f"Bearer {TOKEN}", "OK"),
        ("client", None, "UNAUTHENTICATED"),
        ("client", "Bearer ", "UNAUTHENTICATED"),
        ("client", f"Bearer {TOKEN}!", "UNAUTHENTICATED"),
        ("client", f"Bearer {TOKEN[:-1]}", "UNAUTHENTICATED"),
        ("client", f"Basic {TOKEN}", "UNAUTHENTICATED"),
        (None, f"Bearer {TOKEN}", "UNAVAILABLE"),
        ("stranger", f"Bearer {TOKEN}", "UNAVAILABLE"),
    ],
)
def test_every_rpc_needs_the_token_and_the_certificate(node, pki, client, authorization, status):
    assert statuses(node, pki, client, authorization) == {status}


@pytest.mark.parametrize("x", [SMALL, LARGE], ids=["unary", "stream"])
@pytest.mark.parametrize(
    ("token", "tls"),
    [
        (None, {}),
        ("wrong", {}),
        (TOKEN, {"client": None}),
        (TOKEN, {"client": "stranger"}),
        (TOKEN, {"ca": "stranger"}),
        (TOKEN, {"server_name": "other.invalid"}),
    ],
)
def test_the_client_raises_unauthenticated(node, pki, x, token, tls):
    target = f"localhost:{node.port}"  # often two addresses, with a server at only one
    with kp.Client(target, token=token, tls=tls_of(pki, **tls)) as client, pytest.raises(kp.Unauthenticated):
        client.topk(x, 1)


def test_plain_text_is_refused_but_for_the_health_port(node):
    with kp.Client(node.target, token=TOKEN) as client, pytest.raises(kp.Unavailable):
        client.info()
    assert health_of(node.addresses["health"]) == "SERVING"
    with channel_to(node.addresses["health"]) as channel:
        assert status_of(start(channel, "TopK", good_requests()["TopK"])) == "UNIMPLEMENTED"


def test_credentials_from_the_environment(node, pki, monkeypatch):
    files = {"TLS_CA": "ca.pem", "TLS_CLIENT_CERT": "client.pem", "TLS_CLIENT_KEY": "client.key"}
    for name, file in files.items():
        monkeypatch.setenv(f"KERNELPROOF_{name}", str(pki / file))
    monkeypatch.setenv("KERNELPROOF_TOKEN", TOKEN)
    monkeypatch.setenv("KERNELPROOF_SERVER", f"localhost:{node.port}")
    assert kp.run(kp.TopK(1), LARGE)[0] == 1


def test_tls_without_client_certificates(pki):
    with running_server("--device", "cpu", "--tls-cert", pki / "server.pem", "--tls-key", pki / "server.key") as node:
        for target in (f"localhost:{node.port}", f"localhost:{node.port},{node.target}"):
            with kp.Client(target, tls=pki / "ca.pem") as client:
                assert client.topk(LARGE, 1)[0] == 1
        with kp.Client(f"localhost:{node.port}", tls=True) as client, pytest.raises(kp.Unauthenticated):
            client.info()


def test_logs_and_metrics_tell_of_calls_but_hold_no_data_or_secrets(node, pki):
    with kp.Client(node.target, token=TOKEN, tls=tls_of(pki)) as client:
        assert not client.verify(kp.Elementwise("a"), SMALL, actual=-SMALL)
    wait_until(lambda: any(event.get("verdict") == "wrong" for event in node.events("call")))
    [event] = [event for event in node.events("call") if event.get("verdict") == "wrong"]
    assert (event["rpc"], event["status"], event["op"], event["bytes"]) == ("Verify", "OK", "Elementwise", 24)
    assert node.metric("kernelproof_verdicts_total", subject="caller", verdict="wrong") == 1
    assert node.metric("kernelproof_call_seconds_count", rpc="Verify") >= 1
    assert all(line.startswith("{") for line in node.log().splitlines())
    assert not any(secret in node.log() for secret in (TOKEN[:-1], "31337", "PRIVATE"))


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (("server.pem", None, None), "--tls-cert and --tls-key: expected both"),
        ((None, None, "ca.pem"), "--tls-cert and --tls-key: expected both"),
        (("missing", "server.key", None), "--tls-cert: expected a readable file"),
        (("server.key", "server.key", None), "--tls-cert: expected PEM certificates"),
        (("server.pem", "client.key", None), "--tls-key: expected the unencrypted PEM key"),
        (("server.pem", "server.key", "ca.key"), "--tls-client-ca: expected PEM certificates"),
    ],
)
def test_bad_tls_files_are_named(pki, files, complaint):
    with pytest.raises(kp.InvalidArgument, match=complaint):
        load_security(None, None, *(file and pki / file for file in files))


def test_an_empty_token_file_does_not_open_the_node(tmp_path):
    (tmp_path / "token").write_text("\n")
    with pytest.raises(kp.InvalidArgument, match="--token-file: expected 1 to"):
        load_security(None, tmp_path / "token", None, None, None)
