import shutil
import subprocess

import pytest

from tests.support.network import IPV4, private_host
from tests.support.rpc import channel_to
from tests.support.servers import shared_server


@pytest.fixture(scope="module")
def node():
    return shared_server()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with private_host(tmp_path_factory.mktemp("host")) as host:
        yield host


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """server and client are signed by ca; stranger signed itself."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("pki")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    signed += f" -addext subjectAltName=DNS:localhost,IP:{IPV4}"
    for name, more in {"ca": "", "stranger": "", "server": signed, "client": signed}.items():
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.pem {more}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def channel(node):
    with channel_to(node.target) as channel:
        yield channel
