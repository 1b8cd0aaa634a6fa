"""Starts the image named by KERNELPROOF_TEST_IMAGE through the docker SDK. .ci/image builds one and runs this."""

import json
import os
import socket
import subprocess

import pytest
import yaml

from tests.support.rpc import health_of
from tests.support.servers import COMMAND, ROOT, environment, wait_until

IMAGE = os.environ.get("KERNELPROOF_TEST_IMAGE")
TOKEN = "image-test"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not IMAGE, reason="needs KERNELPROOF_TEST_IMAGE")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def check(target, token):
    command = [*COMMAND, "check", "topk", "--server", target, "--device", "cpu", "--json"]
    return subprocess.run(command, env=environment(KERNELPROOF_TOKEN=token), capture_output=True, text=True)


@pytest.fixture
def node():
    """The container, confined as docker-compose.yml confines it, and its address."""
    import docker

    port = free_port()
    container = docker.from_env().containers.run(
        IMAGE,
        detach=True,
        network_mode="host",
        environment={"KERNELPROOF_HOST": "127.0.0.1", "KERNELPROOF_PORT": port, "KERNELPROOF_TOKEN": TOKEN},
        read_only=True,
        tmpfs={"/tmp": ""},
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
    )
    try:
        wait_until(lambda: health_of(f"127.0.0.1:{port}") == "SERVING", 60)
        yield container, f"127.0.0.1:{port}"
    finally:
        print(container.logs(tail=20).decode())
        container.remove(force=True, v=True)


def test_the_bare_image_refuses_to_serve_strangers():
    import docker

    container = docker.from_env().containers.run(IMAGE, detach=True, network_mode="none")
    try:
        assert container.wait(timeout=60)["StatusCode"] == 2
        assert b"KERNELPROOF_INSECURE=1" in container.logs()
        assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in container.attrs["Config"]["Env"]
    finally:
        container.remove(force=True, v=True)


def test_the_compose_file_starts_a_node_that_the_readme_can_check():
    import docker

    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["cpu"]
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])
    container = docker.from_env().containers.run(
        IMAGE,
        detach=True,
        network_mode="none",
        environment={name: value for name, value in service["environment"].items() if value is not None},
        tmpfs=dict.fromkeys(service["tmpfs"], ""),
        **{setting: service[setting] for setting in ("read_only", "cap_drop", "security_opt")},
    )
    try:
        _, *probe = container.attrs["Config"]["Healthcheck"]["Test"]
        wait_until(lambda: container.exec_run(probe).exit_code == 0, 60)
        result = container.exec_run("kernelproof check topk --server 127.0.0.1:50051 --device cpu")
        assert result.exit_code == 0, result.output
    finally:
        print(container.logs(tail=20).decode())
        container.remove(force=True, v=True)


def test_check_passes_against_the_image(node):
    container, target = node
    assert check(target, "wrong").returncode == 3
    result = check(target, TOKEN)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    assert json.loads(result.stdout)["passed"]
    assert b'"verdict": "pass"' in container.logs(tail=20)


def test_the_container_is_unprivileged_healthy_and_stops_cleanly(node):
    container, _ = node
    assert container.exec_run("id -u").output.strip() == b"10001"
    assert [mount["Destination"] for mount in container.attrs["Mounts"] if mount["Type"] == "volume"] == [
        "/var/cache/kernelproof"
    ]
    assert container.exec_run(["sh", "-c", 'touch "$KERNELPROOF_CACHE_DIR/kernel"']).exit_code == 0
    _, *probe = container.attrs["Config"]["Healthcheck"]["Test"]
    assert container.exec_run(probe).exit_code == 0
    assert container.exec_run(probe, environment={"KERNELPROOF_HEALTH_PORT": free_port()}).exit_code == 1
    container.stop(timeout=10)
    assert container.wait()["StatusCode"] == 0
