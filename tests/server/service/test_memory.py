"""A node's peak of resident memory stays within twice --max-bytes-in-flight and 256 MiB."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelproof as kp
from kernelproof.v1 import kernelproof_pb2 as pb
from tests.support.rpc import OpenUpload, channel_to, start, status_of, tensor
from tests.support.servers import running_server, wait_until
from tests.support.wrong_calls import WRONG_AND_EMPTY, WRONG_CALLS, wrong_call

MIB = 1 << 20
LIMIT = 32 * MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux does")


@pytest.fixture(scope="module")
def small_node():
    with running_server("--device", "cpu", "--metrics-port", 0, "--max-bytes-in-flight", LIMIT) as node:
        yield node


@pytest.fixture
def node(small_node):
    yield small_node
    assert small_node.peak_bytes() // MIB <= 2 * LIMIT // MIB + 256


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def test_failing_verdicts_at_the_limit_and_on_empty_tensors(node):
    calls = [wrong_call(name, LIMIT) for name in WRONG_CALLS] + WRONG_AND_EMPTY
    with kp.Client(node.target) as client:
        reports = at_once(lambda call: client.verify(call[0], *call[1], actual=call[2]), calls)
    assert not any(reports)


@pytest.mark.parametrize("call", WRONG_AND_EMPTY, ids=lambda call: type(call[0]).__name__)
def test_checking_the_nodes_kernel_on_empty_tensors(node, call):
    with kp.Client(node.target) as client:
        assert client.check(call[0], *call[1])


def test_many_small_calls_that_each_need_much_working_memory(node):
    x = kp.Fill("normal", (1, 1, 32, 32, 32), seed=1)
    with kp.Client(node.target) as client:
        shapes = at_once(lambda _: client.pool(x, "avg", 5, stride=1).shape, range(16))
    assert shapes == [(1, 1, 28, 28, 28)] * 16


def test_a_kernel_whose_copies_could_never_fit_is_refused(node):
    with kp.Client(node.target) as client, pytest.raises(kp.ResourceExhausted, match="with its working copies"):
        client.topk(kp.Fill("constant", 2 * MIB, "int8", value=1), 2 * MIB)


def test_uploads_that_wait_in_the_queue(node):
    x = np.ones(2 * MIB, np.float32)
    with kp.Client(node.target) as client, channel_to(node.target) as channel, ThreadPoolExecutor(100) as threads:
        blocker = OpenUpload(channel, LIMIT // 8)
        wait_until(lambda: node.metric("kernelproof_calls_in_flight") == 1)
        answers = [threads.submit(client.topk, x, 0) for _ in range(100)]
        wait_until(lambda: node.metric("kernelproof_queued_calls") == 100)
        blocker.call.cancel()
        assert {answer.result()[0].size for answer in answers} == {0}


def test_a_flood_of_the_largest_messages(node):
    with kp.Client(node.target) as client:
        most = client.info().limits["max_message_bytes"]
    assert most == LIMIT // 16
    request = pb.TopKRequest(x=tensor(np.ones(most // 4 - 100)), k=1).SerializeToString()
    with channel_to(node.target) as channel:
        statuses = at_once(lambda _: status_of(start(channel, "TopK", [request])), range(200))
    assert {"OK"} <= set(statuses) <= {"OK", "RESOURCE_EXHAUSTED"}


def test_a_peer_that_sends_nothing_does_not_keep_others_out(node):
    nothing = queue.SimpleQueue()
    with channel_to(node.target) as channel, kp.Client(node.target, timeout=20) as client:
        silent = start(channel, "TopK", iter(nothing.get, None))
        assert [client.topk([1.0, 2.0], 1)[0][0] for _ in range(3)] == [2] * 3
        assert silent.cancel()
        nothing.put(None)
