"""What an operator is told: the alert, its series and the log."""

import json
import re
import subprocess

import numpy as np
import yaml

import kernelproof as kp
from tests.support import flipping_node
from tests.support.cli import kernelproof
from tests.support.servers import COMMAND, ROOT, environment, running_server, wait_until

MAX_POOL = "MIOpenDriver pool -n 1 -c 2 -H 4 -W 4 -y 2 -x 2 -m max -F 1"


def alerting_series():
    [rule] = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())["groups"][0]["rules"]
    name, labels = re.search(r"(\w+)\{(.*)\}", rule["expr"]).groups()
    return name, dict(re.findall(r'(\w+)="(\w+)"', labels))


def test_the_alert_counts_from_zero_and_only_the_nodes_own_wrong_answers():
    name, labels = alerting_series()
    flawed = {"command": flipping_node.COMMAND, "env": {"FLIP_CALL": "0"}}
    with running_server("--metrics-port", 0, "--log-level", "warning", **flawed) as node:
        assert [sample.value for sample in node.samples(name, **labels)] == [0]
        assert [sample.value for sample in node.samples("kernelproof_calls_total", rpc="Conv", status="ABORTED")] == [0]
        with kp.Client(node.target, device="cuda:1") as client:
            x = np.float32([[1, 31337, 3]])
            assert not client.verify(kp.Elementwise("neg"), x, actual=x.copy())
            assert node.metric(name, **labels) == 0
            assert not client.check(kp.TopK(1), x)
            assert node.metric(name, **labels) == 1

        burn_in = kernelproof(
            "check", MAX_POOL, "--server", node.target, "--device", "cuda:1", "--duration", 0.01, "--json"
        )
        assert burn_in.code == 1
        assert node.metric(name, subject="caller") == 1
        count = node.metric(name, **labels)
        assert count > 1

        wait_until(lambda: len(node.events("wrong_answer")) == count)
        first = node.events("wrong_answer")[0]
        assert (first["level"], first["problem"]) == ("warning", "TopK(k=1, axis=1) on x float32[1, 3]")
        assert "31337" not in node.log()


def test_a_log_that_nobody_reads_holds_up_neither_calls_nor_the_exit():
    command = [*COMMAND, "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as node:
        try:
            with kp.Client(re.search(r"on (\S+),", node.stdout.readline().decode())[1], timeout=10) as client:
                for _ in range(1000):  # far more lines than a pipe holds
                    client.info()
            node.terminate()
            assert node.wait(20) == 0
        finally:
            node.kill()


FLOOD = """
import sys
from kernelproof_server.service.logs import json_logging, log
with json_logging("info"):
    for _ in range(15_000):
        log.info("flood")
    print(flush=True)
    sys.stdin.readline()
    log.info("last")
"""


def test_dropped_lines_are_counted():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([COMMAND[0], "-c", FLOOD], env=environment(), text=True, **pipes) as writer:
        writer.stdout.readline()
        lines = [writer.stderr.readline() for _ in range(9000)]
        writer.stdin.close()
        lines += writer.stderr.readlines()
    dropped = sum(json.loads(line).get("lines_dropped", 0) for line in lines)
    assert dropped > 0
    assert len(lines) + dropped == 15_001
