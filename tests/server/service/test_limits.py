import resource
import sys

import numpy as np
import pytest

import kernelproof as kp
from kernelproof.v1 import kernelproof_pb2 as pb
from tests.support.rpc import OpenUpload, announced, channel_to, expression, health_of, ones, refusal, start, status_of
from tests.support.servers import running_server, wait_until

LIMITS = {
    "max_tensor_bytes": 1 << 30,
    "max_output_bytes": 2 << 30,
    "max_message_bytes": 2 << 20,
    "max_rank": 5,
    "max_expression_nodes": 20,
    "max_expression_depth": 6,
    "max_work": 10**12,
    "max_bytes_in_flight": 3 << 30,
    "max_calls_in_flight": 2,
    "max_queued_calls": 2,
}
SPARE_MEMORY = 900 << 20  # less than one tensor at the limit
SOON = 1.0

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps and measures memory as Linux does")


@pytest.fixture(scope="module")
def node():
    environment = {f"KERNELPROOF_{name.upper()}": str(value) for name, value in LIMITS.items()}
    flags = "--device", "cpu", "--metrics-port", 0, "--max-tensor-bytes", "1GiB"
    with running_server(*flags, env=environment | {"KERNELPROOF_MAX_TENSOR_BYTES": "1"}) as node:
        yield node


@pytest.fixture
def capped(node):
    """The server cannot allocate what the requests here ask for, so a late check fails with another message."""
    pid = node.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_AS)
    size = int(node.metric("process_virtual_memory_bytes"))
    resource.prlimit(pid, resource.RLIMIT_AS, (size + SPARE_MEMORY, before[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_AS, before)


def fill(*shape):
    return kp.Fill("constant", shape, value=1)


def wait_for(node, in_flight, queued=0):
    names = "kernelproof_calls_in_flight", "kernelproof_queued_calls"
    wait_until(lambda: tuple(map(node.metric, names)) == (in_flight, queued))


def test_info_shows_the_limits_from_flags_and_environment(node):
    assert kp.Client(node.target).info().limits == LIMITS


@pytest.mark.usefixtures("capped")
@pytest.mark.parametrize("method", ["run", "check"])
@pytest.mark.parametrize(
    ("limit", "op", "inputs"),
    [
        ("max_tensor_bytes", kp.TopK(1), [fill(2**28 + 1)]),
        ("max_tensor_bytes", kp.TopK(1), [np.broadcast_to(np.float32(1), (2**40,))]),
        ("max_output_bytes", kp.Elementwise("a + b"), [fill(2**20, 1), fill(2**20)]),
        ("max_output_bytes", kp.Conv(padding=10**6), [fill(1, 1, 1, 1), fill(1, 1, 1, 1)]),
        ("max_rank", kp.Elementwise("relu"), [fill(1, 1, 1, 1, 1, 1)]),
        ("max_expression_nodes", kp.Elementwise(" + ".join(["(a * a + a * a)"] * 3)), [fill(1)]),
        ("max_expression_depth", kp.Elementwise("a" + " + 1" * 6), [fill(1)]),
        ("max_expression_depth", kp.Conv(epilogue="y" + " + 1" * 6), [fill(1, 1, 1), fill(1, 1, 1)]),
        ("max_work", kp.Conv(), [fill(1, 1, 2**22), fill(1, 1, 2**21)]),
        ("max_work", kp.Pool("max", 2**20, stride=1, padding=2**20 - 1), [fill(1, 1, 1)]),
        ("max_bytes_in_flight", kp.Elementwise("a + b + c"), [fill(2**28)] * 3),
    ],
)
def test_a_call_over_a_limit_is_refused_from_its_header(node, method, limit, op, inputs):
    with kp.Client(node.target, timeout=SOON) as client:
        with pytest.raises(kp.ResourceExhausted, match=f"{limit} of {LIMITS[limit]}"):
            getattr(client, method)(op, *inputs)
        assert client.topk(np.float32([1, 2]), 1)[0] == 2


def test_the_output_to_be_judged_counts_too(channel):
    request = pb.VerifyRequest(top_k={"x": ones(1), "k": 1}, actual={"values": announced(2**30)})
    status, details = refusal(channel, "VerifyStream", pb.VerifyStreamRequest(header=request), timeout=SOON)
    assert (status, details.split(",")[0]) == ("RESOURCE_EXHAUSTED", "actual.values: has 4294967296 bytes")


def test_what_does_not_fit_in_one_message_is_refused(channel):
    request = pb.ElementwiseRequest(inputs=[ones(2**20)], expression=expression(0))
    status, details = refusal(channel, "Elementwise", request, timeout=SOON)
    assert (status, details.rpartition("; ")[2]) == ("RESOURCE_EXHAUSTED", "use RunStream")
    assert refusal(channel, "TopK", pb.TopKRequest(x={"data": bytes(3 << 20)}))[0] == "RESOURCE_EXHAUSTED"


@pytest.mark.usefixtures("capped")
def test_running_out_of_memory_fails_one_call(node):
    with kp.Client(node.target) as client:
        for x in (fill(2**28), np.broadcast_to(np.float32(1), (2**28,))):
            with pytest.raises(kp.ResourceExhausted, match="out of host memory"):
                client.topk(x, 1)
        assert client.topk(fill(3), 1)[0] == 1


def test_calls_queue_within_a_bound_while_health_answers(node, channel):
    uploads = []
    for state in [(1, 0), (2, 0), (2, 1), (2, 2)]:
        uploads.append(OpenUpload(channel))
        wait_for(node, *state)
    with kp.Client(node.target, timeout=SOON) as client:
        with pytest.raises(kp.ResourceExhausted, match="busy.*max_queued_calls is 2"):
            client.topk(fill(1), 1)
        assert client.info().limits
    assert health_of(node.target) == "SERVING"
    uploads.pop(2).call.cancel()
    wait_for(node, 2, 1)
    for upload in uploads:
        upload.finish()
    wait_for(node, 0)


def test_bytes_in_flight_hold_a_call_back_in_its_turn(node, channel):
    first = OpenUpload(channel, 2**28)
    wait_for(node, 1)
    second = OpenUpload(channel, 2**28)
    wait_for(node, 1, 1)
    small = OpenUpload(channel)
    wait_for(node, 1, 2)
    second.call.cancel()
    small.finish()
    first.call.cancel()
    wait_for(node, 0)


@pytest.mark.parametrize("ending", ["CANCELLED", "DEADLINE_EXCEEDED"])
def test_an_abandoned_call_stops_and_frees_its_memory(node, channel, ending):
    def resident():
        return node.metric("process_resident_memory_bytes")

    before, size = resident(), 256 << 20
    request = pb.ConvRequest(x=ones(16, 1, size // 64), w=ones(1, 1, 8192), stride=[2])  # minutes of work
    call = start(
        channel, "RunStream", [pb.RunStreamRequest(header={"conv": request})], 60 if ending == "CANCELLED" else 2
    )
    wait_until(lambda: resident() > before + size * 0.9)
    if ending == "CANCELLED":
        call.cancel()
    assert status_of(call) == ending
    wait_for(node, 0)
    wait_until(lambda: resident() < before + size / 4, 5)
    wait_until(lambda: node.metric("kernelproof_calls_total", status=ending) > 0)


def test_stalled_peers_are_dropped():
    flags = "--device", "cpu", "--metrics-port", 0, "--stall-seconds", 0.5
    with running_server(*flags) as node, channel_to(node.target) as channel:
        silent, busy_but_empty = OpenUpload(channel), OpenUpload(channel)
        request = pb.ElementwiseRequest(inputs=[ones(2**25)], expression=expression(0))
        unread = start(channel, "RunStream", [pb.RunStreamRequest(header={"elementwise": request})])

        def all_dropped():
            busy_but_empty.send(pb.RunStreamRequest(chunk=b""))
            return node.metric("kernelproof_stalled_calls_total") == 3

        wait_until(all_dropped)
        assert [status_of(call) for call in (silent.call, busy_but_empty.call, unread)] == ["CANCELLED"] * 3
        assert node.metric("kernelproof_bytes_in_flight") == 0
