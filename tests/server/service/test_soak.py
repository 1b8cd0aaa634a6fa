"""Many clients, mixed calls, some cancelled and some bad. Every call has data of its own, and checks its answer."""

import collections
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._ops import OPS
from kernelproof._tensors import outputs_in
from kernelproof.v1 import kernelproof_pb2 as pb
from kernelproof_server import cpu
from tests.ops.record import record_of, right_kernel
from tests.support.rpc import OpenUpload, announced, channel_to, expression, ones, refusal, start, status_of
from tests.support.servers import running_server, wait_until
from tests.support.wrong_calls import WRONG_AND_EMPTY, WRONG_CALLS, wrong_call

CLIENTS = 32
ROUNDS = 10
STREAMED = 300_000  # floats
MAX_BYTES_IN_FLIGHT = 128 << 20
LOCAL = kp.Client("local", device="cpu")


class Caller:
    def __init__(self, target, device, seed):
        self.client, self.channel = kp.Client(target, device=device), channel_to(target)
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.op_types, self.met = itertools.islice(itertools.cycle(OPS.values()), seed, None), set()

    def call_many(self, count):
        weights = {
            self.conv: 10,
            self.pool: 10,
            self.topk: 10,
            self.elementwise: 10,
            self.quantized: 3,
            self.any_op: 20,
            self.stream: 5,
            self.verify: 9,
            self.check: 5,
            self.wrong_and_large: 7,
            self.wrong_and_empty: 14,
            self.bad: 7,
            self.too_large: 3,
            self.cancel_upload: 5,
            self.cancel_work: 5,
        }
        calls = self.random.choices(list(weights), list(weights.values()), k=count)
        for call in calls:
            call()
        return collections.Counter(call.__name__ for call in calls)

    def data(self, *shape):
        """Small integers, so that every answer is exact."""
        return self.numbers.integers(-99, 100, shape).astype(np.float32)

    def conv(self):
        x, w = self.data(1, 1, self.random.randint(8, 200)), self.data(1, 1, 3)
        assert np.array_equal(self.client.conv(x, w).ravel(), np.correlate(x.ravel(), w.ravel()))

    def pool(self):
        x = self.data(2, 3, 2 * self.random.randint(1, 100))
        assert np.array_equal(self.client.pool(x, "max", 2), x.reshape(2, 3, -1, 2).max(-1))

    def topk(self):
        x = self.data(4, self.random.randint(5, 300))
        assert np.array_equal(self.client.topk(x, 5)[1], np.argsort(-x, kind="stable")[:, :5])

    def elementwise(self, size=100):
        a, b = self.data(size), self.data(size)
        assert np.array_equal(self.client.elementwise("a * b", a, b), a * b)

    def quantized(self):
        x, w = self.data(self.random.randint(1, 40), 32), self.data(32, 16).astype(np.int8)
        assert np.array_equal(self.client.run(kp.Matmul(), x, kp.Quantized(w, 0.5, 1)), x @ ((w - 1) / 2))

    def any_op(self):
        """Takes the ops in turn, so that a short run meets them all. The node's kernel is judged in this process."""
        op_type = next(self.op_types)
        sample = self.random.choice(record_of(op_type).samples)
        op, inputs = sample.op, sample.inputs
        run = self.client.run if op_type in cpu.KERNELS else right_kernel
        values, *others = outputs_in(run(op, *inputs))
        assert LOCAL.verify(op, *inputs, actual=(values, *others))
        assert self.client.verify(op, *inputs, actual=(values, *others))
        spoiled = np.where(values == 0, 99, 0).astype(values.dtype)
        assert self.client.verify(op, *inputs, actual=(spoiled, *others)).passed == (values.size == 0)
        self.met.add(op_type)

    def stream(self):
        self.elementwise(STREAMED)

    def verify(self):
        x = self.data(self.random.choice([50] * 9 + [STREAMED]))
        actual, spoiled = -x, self.random.choice([None, self.random.randrange(x.size)])
        if spoiled is not None:
            actual[spoiled] += 1
        report = self.client.verify(kp.Elementwise("neg"), x, actual=actual)
        assert report.stats.count == x.size
        assert report.passed if spoiled is None else (report.verdict, report.worst[0].index) == ("wrong", (spoiled,))

    def check(self):
        size = self.random.randint(1, 100)
        report = self.client.check(kp.Pool("sum", 1), self.data(1, 2, size))
        assert (report.verdict, report.stats.count) == ("pass", 2 * size)

    def wrong_and_large(self):
        """From 2 MiB of tensors up to the node's limit, with each doubling a third as common."""
        doublings = self.random.choices(range(7), [3**-step for step in range(7)])[0]
        op, inputs, actual = wrong_call(self.random.choice(WRONG_CALLS), MAX_BYTES_IN_FLIGHT >> (6 - doublings))
        assert self.client.verify(op, *inputs, actual=actual).verdict == "wrong"

    def wrong_and_empty(self):
        op, inputs, actual = self.random.choice(WRONG_AND_EMPTY)
        assert not self.client.verify(op, *inputs, actual=actual)

    def bad(self):
        size = self.random.randint(1, 10**6)
        status, details = refusal(self.channel, "TopK", pb.TopKRequest(x=announced(size), k=1))
        assert (status, f"float32[{size}]" in details) == ("INVALID_ARGUMENT", True)

    def too_large(self):
        with pytest.raises(kp.ResourceExhausted):
            self.client.topk(kp.Fill("constant", 2**50, value=0), 1)

    def cancel_upload(self):
        upload = OpenUpload(self.channel, STREAMED)
        upload.send(pb.RunStreamRequest(chunk=bytes(STREAMED)))
        time.sleep(self.random.uniform(0, 0.05))
        assert upload.call.cancel()

    def cancel_work(self):
        request = pb.ElementwiseRequest(inputs=[ones(1000, 1), ones(1000)], expression=expression(0, 1, "add"))
        header = pb.RunStreamRequest(header={"elementwise": request})
        call = start(self.channel, "RunStream", [header], timeout=self.random.uniform(0.001, 0.05))
        assert status_of(call) in ("OK", "DEADLINE_EXCEEDED")


@pytest.mark.parametrize(
    ("device", "calls"),
    [
        ("cpu", 320),
        pytest.param("cpu", 20_160, marks=pytest.mark.slow),
        pytest.param("cuda", 1600, marks=pytest.mark.gpu),
    ],
)
def test_answers_stay_right_and_memory_stays_bounded(device, calls):
    flags = "--device", device, "--metrics-port", 0, "--max-bytes-in-flight", MAX_BYTES_IN_FLIGHT
    with running_server(*flags) as node, ThreadPoolExecutor(CLIENTS) as threads:
        callers = [Caller(node.target, device, seed) for seed in range(CLIENTS)]
        counts, mebibytes = collections.Counter(), []
        for _ in range(ROUNDS):
            for done in threads.map(lambda caller: caller.call_many(calls // CLIENTS // ROUNDS), callers):
                counts += done
            wait_until(
                lambda: node.metric("kernelproof_bytes_in_flight") + node.metric("kernelproof_queued_calls") == 0
            )
            mebibytes.append(int(node.metric("process_resident_memory_bytes")) >> 20)
        print(f"{counts.total()} calls, {dict(counts)}; resident MiB after each round: {mebibytes}")
        assert node.metric("kernelproof_calls_total", status="CANCELLED") > 0
        assert set().union(*(caller.met for caller in callers)) == set(OPS.values())
        assert not node.events("internal_error")
        print(f"peak: {node.peak_bytes() >> 20} MiB")
        if device == "cpu":  # CUDA's own memory comes on top
            assert node.peak_bytes() <= 2 * MAX_BYTES_IN_FLIGHT + (256 << 20)
    if calls > 1000:  # a shorter run is still warming up
        assert min(mebibytes[-4:]) < min(mebibytes[2:6]) * 1.25
