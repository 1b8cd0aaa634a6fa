"""Release 0.1.0, taken from git's history, on one end of a socket and this tree on the other."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernelproof as kp
from kernelproof._wire.requests import REQUEST_TYPES
from tests.support.servers import COMMAND, RELEASED_COMMIT, ROOT, environment, running_server, shared_server

pytestmark = pytest.mark.history
CALLS = Path(__file__).with_name("calls.py")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment variables under which Python imports that release."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "archive", RELEASED_COMMIT, "client", "server"], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)
    return {"PYTHONPATH": os.pathsep.join([str(folder / "client"), str(folder / "server")])}


def output_of(*command, **variables):
    finished = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_its_client_works_against_our_node(released):
    target = shared_server().target
    assert output_of(sys.executable, CALLS, target, **released).startswith(released["PYTHONPATH"].split(os.pathsep)[0])
    assert "PASS" in output_of(*COMMAND, "check", "pool", "--server", target, "--device", "cpu", **released)


def test_our_client_works_against_its_node(released, monkeypatch):
    with running_server("--host", "127.0.0.1", "--device", "cpu", env=released) as node:
        assert output_of(sys.executable, CALLS, node.target).strip() == kp.__file__
        data = kp.Fill("constant", (1, 1, 4), "int8", value=1)
        with kp.Client(node.target) as client, pytest.raises(kp.InvalidArgument, match="server older than the client"):
            client.run(kp.Conv(), kp.Quantized(data, 0.5), data)
        monkeypatch.delitem(REQUEST_TYPES, "TopK")  # It then goes by Run, as a newer op does.
        with kp.Client(node.target) as client, pytest.raises(kp.Unavailable, match="too old to have this op"):
            client.topk([1.0], 1)
