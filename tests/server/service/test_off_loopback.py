"""What a node and a client do on an address that strangers could reach. Each test stays inside a private host."""

import pytest

from tests.support.network import IPV4, IPV6, NAME
from tests.support.servers import wait_until

TOKEN = "correct-horse-battery"
TLS = "--tls-cert server.pem --tls-key server.key"


def flags_of(text, pki):
    return [pki / word if word.endswith((".pem", ".key")) else word for word in text.split()]


@pytest.mark.parametrize(
    "flags",
    ["--host 0.0.0.0", f"--host :: {TLS}", f"--host {NAME} --token {TOKEN}"],
    ids=["nothing", "only TLS", "only a token"],
)
def test_a_node_that_would_let_strangers_in_does_not_start(host, pki, flags):
    result = host.kernelproof("serve", *flags_of(flags, pki), KERNELPROOF_INSECURE="0")
    assert result.returncode == 2
    assert all(way_out in result.stderr for way_out in ("--tls-cert", "--token-file", "--tls-client-ca", "--insecure"))


@pytest.mark.parametrize(
    ("server", "client"),
    [
        (f"--token {TOKEN}", f"--token {TOKEN}"),
        ("--tls-client-ca ca.pem", "--tls-client-cert client.pem --tls-client-key client.key"),
    ],
    ids=["token", "mutual"],
)
def test_a_guarded_node_starts_and_serves_only_its_own(host, pki, server, client):
    with host.serving("--host", "0.0.0.0", *flags_of(f"{TLS} {server}", pki)) as node:
        info = "info", "--server", f"{IPV4}:{node.port}", "--tls-ca", pki / "ca.pem"
        assert host.kernelproof(*info, *flags_of(client, pki)).returncode == 0
        assert host.kernelproof(*info).returncode == 3
        assert not node.events("open_address")


@pytest.mark.parametrize("name", ["TOKEN", "TOKEN_FILE", "TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA"])
def test_an_empty_secret_variable_stops_the_start(host, name):
    result = host.kernelproof("serve", **{f"KERNELPROOF_{name}": ""})
    assert (result.returncode, f"KERNELPROOF_{name}: is set but empty" in result.stderr) == (2, True)


def test_a_token_file_overrides_an_exported_token(host, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with host.serving("--token-file", tmp_path / "token", env={"KERNELPROOF_TOKEN": "exported"}) as node:
        assert host.kernelproof("info", "--server", node.target, "--token", TOKEN).returncode == 0
        assert host.kernelproof("info", "--server", node.target, "--token", "exported").returncode == 3


@pytest.fixture(scope="module")
def plain_node(host):
    with host.serving("--host", "0.0.0.0", "--insecure", "--token", TOKEN, "--metrics-port", 0) as node:
        yield node


def test_an_insecure_node_warns(plain_node):
    wait_until(lambda: plain_node.events("open_address"))
    assert "unencrypted" in plain_node.events("open_address")[0]["warning"]


DIAL = """
import socket, sys, kernelproof as kp
port, remote = sys.argv[1], sys.argv[2:]
with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as eavesdropper:
    for name in remote:
        for target in ("{0}:{1}", "localhost:{1},{0}:{1}"):
            try:
                kp.Client(target.format(name, eavesdropper.getsockname()[1]), timeout=1).info()
            except kp.InvalidArgument as error:
                assert "insecure=True" in str(error)
        kp.Client(f"{name}:{port}", insecure=True).info()
    eavesdropper.setblocking(False)
    try:
        eavesdropper.accept()
    except BlockingIOError:
        print("nobody connected")
for name in ("localhost", "127.0.0.2", "[::1]"):
    kp.Client(f"{name}:{port}").info()
"""


def test_the_client_keeps_its_token_off_the_network_unless_told(host, plain_node):
    assert host.python(DIAL, plain_node.port, IPV4, f"[{IPV6}]", NAME, KERNELPROOF_TOKEN=TOKEN) == "nobody connected\n"


def test_the_command_line_does_too(host, plain_node):
    check = "check", "mb1ic2ih4oc2kh1", "--device", "cpu", "--server", f"{NAME}:{plain_node.port}", "--token", TOKEN
    refused = host.kernelproof(*check)
    assert (refused.returncode, "--insecure" in refused.stderr) == (2, True)
    assert host.kernelproof(*check, "--insecure").returncode == 0
    assert host.kernelproof(*check, KERNELPROOF_INSECURE="1").returncode == 0


def test_no_proxy_matches_the_name_that_check_was_given(host, plain_node):
    check = "check", "mb1ic2ih4oc2kh1", "--device", "cpu", "--server", f"{NAME}:{plain_node.port}", "--insecure"
    dead_proxy = {"grpc_proxy": "http://127.0.0.1:9", "KERNELPROOF_TOKEN": TOKEN}
    assert host.kernelproof(*check, **dead_proxy, no_proxy=f"other,{NAME}").returncode == 0
    assert host.kernelproof(*check, **dead_proxy, no_proxy="other").returncode == 3


def test_metrics_listen_wherever_grpc_does(host, plain_node):
    script = """
import http.client, sys
for address in sys.argv[2:]:
    connection = http.client.HTTPConnection(address, int(sys.argv[1]))
    connection.request("GET", "/metrics")
    print(b"kernelproof_calls_total" in connection.getresponse().read())
"""
    port = plain_node.addresses["metrics"].rpartition(":")[2]
    assert host.python(script, port, IPV4, IPV6).split() == ["True", "True"]


DNS_OUTAGE = """
import socket, sys, threading, kernelproof as kp
from tests.support.network import answer_dns
client = kp.Client(f"gpus.test:{sys.argv[1]}", insecure=True)
for _ in range(12):
    try:
        client.info()
    except kp.Unavailable:
        print("down")
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("127.0.0.1", 53))
threading.Thread(target=answer_dns, args=[dns], daemon=True).start()
print(client.info().devices[0].kind)
"""


def test_the_first_call_after_a_dns_outage_succeeds(host, plain_node):
    assert host.python(DNS_OUTAGE, plain_node.port, KERNELPROOF_TOKEN=TOKEN).split() == ["down"] * 12 + ["cpu"]
