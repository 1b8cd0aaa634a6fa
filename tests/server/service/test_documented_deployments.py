"""Runs the commands in docs/deploy.md as they are written, on a private host."""

import base64
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.network import NAME, private_host
from tests.support.servers import COMMAND, ROOT, running_server

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")

IMAGE_ENVIRONMENT = dict(re.findall(r"(KERNELPROOF_HOST)=(\S+)", (ROOT / "Dockerfile").read_text()))
DNS_CACHE_SECONDS = 30


def blocks_under(heading):
    section = re.search(rf"#+ {heading}\n(.*?)\n##", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    with private_host(tmp_path, [NAME, "kernelproof", "kernelproof-all"]) as host:

        def shell(script):
            preamble = f'kernelproof() {{ {shlex.join(COMMAND)} "$@"; }}\n'
            result = host.run("bash", "-ec", preamble + script, folder=tmp_path)
            assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
            return result.stdout

        shell.prefix = host.prefix(tmp_path)
        yield shell


def test_the_quick_start_for_tls(shell):
    [block] = blocks_under("Security")
    setup, flags, client = re.split(r"kernelproof serve (.*)\n", block)
    shell(setup)
    with running_server(*flags.split(), "--port", 50051, "--device", "cpu", command=(*shell.prefix, *COMMAND)):
        assert f"({NAME}:50051)" in shell(client)


@pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl")
def test_the_kubernetes_manifests_make_a_node_that_the_documented_client_can_check(shell, tmp_path):
    setup, client = blocks_under("Kubernetes")
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    without_a_cluster = """
        kubectl() {
            echo ---
            case "$1" in
                apply) command kubectl kustomize "$3" ;;
                *) command kubectl "$@" --dry-run=client -o yaml ;;
            esac
        }
    """
    objects = list(yaml.safe_load_all(shell(without_a_cluster + setup)))
    secrets = {item["metadata"]["name"]: item["data"] for item in objects if item["kind"] == "Secret"}
    [deployment] = [item["spec"] for item in objects if item["kind"] == "Deployment"]
    assert deployment["minReadySeconds"] > DNS_CACHE_SECONDS
    pod = deployment["template"]["spec"]
    [container] = pod["containers"]

    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    files = {
        f"{mounts[volume['name']]}/{name}": data
        for volume in pod["volumes"]
        if "secret" in volume
        for name, data in secrets[volume["secret"]["secretName"]].items()
    }
    variables = dict(IMAGE_ENVIRONMENT)
    for entry in container["env"]:
        if (value := entry.get("value")) is None:
            source = entry["valueFrom"]["secretKeyRef"]
            value = base64.b64decode(secrets[source["name"]][source["key"]]).decode()
        elif value in files:
            mounted = tmp_path / f"mounted-{Path(value).name}"
            mounted.write_bytes(base64.b64decode(files[value]))
            value = str(mounted)
        variables[entry["name"]] = value

    with running_server("--port", 50051, "--device", "cpu", env=variables, command=(*shell.prefix, *COMMAND)):
        assert json.loads(shell(client.strip() + " topk --device cpu --json"))["passed"]
        probe_port = container["readinessProbe"]["grpc"]["port"]
        shell(f"KERNELPROOF_HEALTH_PORT={probe_port} {sys.executable} -m kernelproof_server.service.probe")
