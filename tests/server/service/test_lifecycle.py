"""Starting, stopping and failing, and what clients of several replicas see of it."""

import contextlib
import math
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import kernelproof as kp
from tests.support import failing_node
from tests.support.rpc import OpenUpload, channel_to, good_requests, health_of, start, status_of
from tests.support.servers import COMMAND, environment, running_server, wait_until

CPU = "--device", "cpu", "--metrics-port", 0
X = np.full(20, 31337, np.float32)


def failed_start(*flags):
    result = subprocess.run([*COMMAND, "serve", *flags], env=environment(), capture_output=True, text=True, timeout=60)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


def open_upload(node, channel):
    upload = OpenUpload(channel)
    wait_until(lambda: node.metric("kernelproof_calls_in_flight") == 1)
    return upload


def test_a_port_in_use_is_an_error(node):
    assert node.target.startswith("127.0.0.1:")
    code, message = failed_start("--device", "cpu", "--host", "localhost", "--port", str(node.port))
    assert (code, f"--port: cannot listen on {node.target}" in message) == (3, True)


@pytest.mark.parametrize(
    ("flags", "code", "complaint"),
    [
        ("--device cuda:999", 3, "no GPU is available"),
        ("--max-rank 0", 2, "--max-rank: expected an integer of at least 1"),
        ("--max-work lots", 2, "expected a number like"),
    ],
)
def test_bad_settings_stop_the_start(flags, code, complaint):
    status, message = failed_start("--port", "0", *flags.split())
    assert (status, complaint in message) == (code, True)


def test_sigterm_lets_calls_finish_and_takes_no_more():
    with running_server(*CPU, "--health-port", 0) as node, channel_to(node.target) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), timeout=30)
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        upload = open_upload(node, channel)
        node.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert status_of(start(channel, "TopK", good_requests()["TopK"])) == "UNAVAILABLE"
        wait_until(lambda: health_of(node.target) == "UNAVAILABLE")
        assert health_of(node.addresses["health"]) == "NOT_SERVING"
        upload.finish()
        assert node.process.wait(20) == 0


@pytest.mark.parametrize(("drain_seconds", "signals"), [(0, [signal.SIGTERM]), (600, [signal.SIGTERM, signal.SIGINT])])
def test_a_drain_ends_when_time_is_up_or_on_a_second_signal(drain_seconds, signals):
    with running_server(*CPU, "--drain-seconds", drain_seconds) as node, channel_to(node.target) as channel:
        upload = open_upload(node, channel)
        for number in signals:
            node.process.send_signal(number)
        assert node.process.wait(20) == 0
        assert status_of(upload.call) in ("UNAVAILABLE", "CANCELLED")


def test_only_a_fatal_device_error_stops_the_node():
    with running_server(*CPU, command=failing_node.COMMAND) as node, kp.Client(node.target) as client:
        for k, error in [
            (failing_node.OUT_OF_MEMORY, kp.ResourceExhausted),
            (failing_node.PASSING_ERROR, kp.DeviceError),
            (failing_node.BUG, kp.Error),
        ]:
            with pytest.raises(kp.Error) as raised:
                client.topk(X, k)
            assert raised.type is error
            assert client.topk(X, 1)[0] == X[0]
        assert node.metric("kernelproof_calls_total") == 6  # none was retried
        with pytest.raises(kp.DeviceError):
            client.topk(X, failing_node.FATAL_ERROR)
        wait_until(lambda: health_of(node.target) == "NOT_SERVING", 5)
        assert node.process.wait(20) == 3
        assert node.events("internal_error")[0]["error"] == "KeyError"
        assert "31337" not in node.log()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "drain"])
def test_losing_one_of_three_replicas_loses_no_call(stop):
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(running_server(*CPU, wait=False)) for _ in range(3)]
        client = stack.enter_context(kp.Client(",".join(node.target for node in nodes)))
        done = threading.Event()

        def keep_calling(number):
            x = np.full(1 << 20 if number % 2 else 8, number, np.float32)
            while not done.is_set():
                assert (client.elementwise("a + 1", x) == number + 1).all()

        def streams(node):
            return node.metric("kernelproof_calls_total", rpc="RunStream", status="OK")

        with ThreadPoolExecutor(8) as threads:
            callers = [threads.submit(keep_calling, number) for number in range(8)]
            try:
                wait_until(lambda: all(map(streams, nodes)))
                wait_until(lambda: nodes[0].metric("kernelproof_bytes_in_flight") > 1 << 20)
                nodes[0].process.send_signal(stop)
                assert nodes[0].process.wait(30) == (0 if stop == signal.SIGTERM else -stop)
                so_far = streams(nodes[1])
                wait_until(lambda: streams(nodes[1]) > so_far + 3)
            finally:
                done.set()
        for caller in callers:
            caller.result()


def test_a_client_finds_a_restarted_server():
    with running_server(*CPU) as first, kp.Client(first.target, timeout=math.inf) as client:
        client.info()
        first.process.kill()
        first.process.wait()
        with running_server(*CPU, "--port", first.port):
            assert client.topk(X, 1)[0] == X[0]


def test_no_server_and_a_closed_client_are_unavailable(node):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{unused.getsockname()[1]}"
        with kp.Client(target) as client, pytest.raises(kp.Unavailable, match=f"no answer from {target}"):
            client.info()
    with kp.Client(node.target) as client:
        client.info()
    with pytest.raises(kp.Unavailable, match="closed"):
        client.info()


@pytest.mark.gpu
def test_the_gpu_running_out_of_memory_fails_one_call():
    roomy = "--max-output-bytes", "2TiB", "--max-bytes-in-flight", "2TiB", "--max-work", "1e16"
    with running_server("--device", "cuda", *roomy) as node, kp.Client(node.target) as client:
        column = np.ones((1 << 19, 1), np.float32)
        with pytest.raises(kp.ResourceExhausted, match="out of memory on cuda"):
            client.elementwise("a + b", column, column.T)
        assert client.check(kp.Elementwise("a + b"), column[:99], column[:99].T)


@pytest.mark.gpu
def test_a_dead_cuda_context_stops_the_node():
    script = (
        "import cupy, signal, kernelproof_cli\n"
        "fail = cupy.RawKernel('extern \"C\" __global__ void fail() { assert(false); }', 'fail')\n"
        "signal.signal(signal.SIGUSR1, lambda *_: fail((1,), (1,), ()))\n"
        "kernelproof_cli.main()"
    )
    with running_server("--device", "cuda", command=(sys.executable, "-c", script)) as node:
        client = kp.Client(node.target)

        def fails():
            try:
                return client.topk(X, 1)[0] != X[0]
            except kp.DeviceError:
                return True

        assert not fails()
        node.process.send_signal(signal.SIGUSR1)
        wait_until(fails)
        wait_until(lambda: health_of(node.target) == "NOT_SERVING", 5)
        assert node.process.wait(20) == 3
