import math
import subprocess
import sys

import pytest

import kernelproof as kp
from kernelproof._targets import parse_target
from tests.support.servers import environment


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("node", ["node:50051"]),
        ("[fe80::1%eth0]", ["[fe80::1%eth0]:50051"]),
        ("dns:7", ["dns:7"]),
        ("dns:///node.example:7", ["node.example:7"]),
        ("[::1]:7, 127.0.0.1:8", ["[::1]:7", "127.0.0.1:8"]),
        ("ipv4:127.0.0.1:7,127.0.0.1:8", ["127.0.0.1:7", "127.0.0.1:8"]),
    ],
)
def test_targets(target, expected):
    assert [str(endpoint) for endpoint in parse_target(target)] == expected


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *[({"target": bad}, "target: expected") for bad in ("", "http://localhost:1", "localhost:99999", ",", 50051)],
        *[
            ({"target": bad}, "target: expected")
            for bad in ("a:0", "a:", "a b", "me@a:1", "a:1/x", "a?x", "::1", "[a]")
        ],
        ({"insecure": "no"}, "insecure: expected"),
        *[({"timeout": bad}, "timeout: expected") for bad in (0, -1, math.nan, "1")],
        ({"token": "top\nsecret"}, "token: expected"),
        ({"tls": 3}, "tls: expected"),
        ({"tls": "no-such-file.pem"}, "tls ca: expected a readable file"),
        ({"tls": "-----BEGIN secret"}, "tls ca: expected a file's path"),
        ({"tls": __file__}, "tls ca: expected PEM"),
    ],
)
def test_bad_settings_are_named_and_secrets_are_not(arguments, complaint):
    with pytest.raises(kp.InvalidArgument, match=complaint) as raised:
        kp.Client(**{"target": "127.0.0.1:1"} | arguments)
    assert "secret" not in str(raised.value).replace(__file__, "")


def test_a_client_certificate_needs_its_key():
    with pytest.raises(kp.InvalidArgument, match="cert and key together"):
        kp.Tls(cert="client.pem")


def test_the_embedded_engine_does_not_load_grpc():
    script = "import sys, kernelproof as kp; kp.run(kp.TopK(1), [1.0]); sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], env=environment()).returncode == 0
