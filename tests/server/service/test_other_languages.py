"""The commands of docs/grpc.md, as written, apart from the port."""

import re
import shutil
import subprocess

import pytest

from tests.support.servers import ROOT

PAGE = (ROOT / "docs/grpc.md").read_text()


def shell(script, node, folder=None):
    command = ["sh", "-ec", script.replace("127.0.0.1:50051", node.target)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl(node):
    about, top, mine, nodes_own = (shell(block, node) for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    assert "rpc VerifyStream" in about
    assert "max_tensor_bytes" in about
    assert '"data": "AACAQAAAQEA="' in top  # 4, 3
    assert "VERDICT_WRONG" in mine
    assert "VERDICT_PASS" in nodes_own


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
def test_node(node, tmp_path):
    for folder in ("examples/node", "proto"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    [command] = re.findall(r"^\$ (cd examples/node.*)", PAGE, re.MULTILINE)
    output = shell(command, node, tmp_path)
    assert "output: [ 2, 0, 4 ]" in output
    assert "[ 2, 0, 4 ] VERDICT_PASS" in output
    assert "[ 2, -1, 4 ] VERDICT_WRONG" in output
