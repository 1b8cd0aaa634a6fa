"""What a Client promises, whichever transport and device are behind it."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof._expression import MAX_DEPTH
from kernelproof._wire.chunks import CHUNK_BYTES
from tests.support.servers import shared_server

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
X = np.array([[[1, 4, 2, 3, -5]]], np.float32)
W = np.array([[[1, 10]]], np.float32)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module", params=["local", "grpc"])
def target(request):
    return "local" if request.param == "local" else shared_server().target


@pytest.fixture(scope="module")
def client(target, device):
    with kp.Client(target, device=device) as client:
        yield client


def data(*shape, dtype="float32", seed=0):
    return kp.Fill("normal", shape, dtype, seed=seed).array()


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (kp.Conv(), (X, W), [41, 24, 32, -47]),
        (kp.Conv(stride=2, padding=[(1, 0)]), (X, W, np.float32([100])), [110, 124, 53]),
        (kp.Conv(dilation=2, padding="same"), (X, W), [40, 21, 34, -48, 3]),
        (
            kp.Conv(layout="NWC", groups=2),
            (np.float32([[[1, 2], [3, 4]]]), np.float32([[[5]], [[6]]])),
            [5, 12, 15, 24],
        ),
        (kp.Conv(precision="tf32", epilogue="relu(y - a)"), (X, W, None, np.float32([30])), [11, 0, 2, 0]),
        (kp.Pool("max", 2, ceil_mode=True), (X,), [4, 3, -5]),
        (kp.Pool("min", 2, stride=1, dilation=2), (X,), [1, 3, -5]),
        (kp.Pool("absmax", None), (X,), [5]),
        (kp.Pool("avg", 2, padding=1), (X,), [0.5, 3, -1]),
        (kp.Pool("avg", 2, padding=1, count_include_pad=False), (X,), [1, 3, -1]),
        (kp.Pool("sum", 1, layout="channels_last"), (X,), [1, 4, 2, 3, -5]),
        (kp.Elementwise("relu"), (X,), [1, 4, 2, 3, 0]),
        (kp.Elementwise("a - (b - -2)"), (X, 1.0), [-2, 1, -1, 0, -8]),
        (kp.Elementwise("clip(a, -inf, 2)"), (X,), [1, 2, 2, 2, -5]),
        (kp.Elementwise("neg(" * (MAX_DEPTH - 1) + "a" + ")" * (MAX_DEPTH - 1)), (X,), [-1, -4, -2, -3, 5]),
    ],
)
def test_known_answers(client, op, inputs, expected):
    output = client.run(op, *inputs)
    assert (output.ravel().tolist(), output.dtype, output.flags.writeable) == (expected, np.float32, True)


def test_ops_with_indices(client):
    def lists(outputs):
        assert outputs[1].dtype == np.int64
        return [output.ravel().tolist() for output in outputs]

    assert lists(client.topk(X, 2)) == [[4, 3], [1, 3]]
    assert lists(client.topk(X.T, 2, axis=0, largest=False)) == [[-5, 1], [4, 0]]
    assert lists(client.pool(X, "max", 2, return_indices=True)) == [[4, 3], [1, 3]]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", BFLOAT16, "int8", "uint8", "int32", "int64"])
def test_dtypes(client, dtype):
    values, _ = client.topk(np.array([3, 100, 7]).astype(dtype), 2)
    assert (values.dtype, values.tolist()) == (dtype, [100, 7])


def test_out_dtype(client):
    output = client.elementwise("a + 1", np.float16([2048]), out_dtype="float32")
    assert (output.dtype, output.tolist()) == (np.float32, [2049])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-1, ::2],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(BFLOAT16).T,
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: x[:0],
        lambda x: x[0, 0],
    ],
)
@pytest.mark.parametrize("columns", [5, CHUNK_BYTES // 2 + 3], ids=["unary", "stream"])
def test_any_strides_and_sizes(client, arrange, columns):
    x = arrange(np.arange(3 * columns, dtype=np.float32).reshape(3, columns))
    np.testing.assert_array_equal(client.elementwise("neg", x), -x, strict=True)


def test_small_inputs_with_a_large_output(client):
    column = np.arange(1500, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(client.elementwise("a - b", column, column.T), column - column.T)


@pytest.mark.parametrize(
    "fill",
    [
        kp.Fill("uniform", (3, 4), "float16", seed=2**64 - 1, low=-2, high=0),
        kp.Fill("normal", (300, 1000), seed=0, mean=1, std=2),
        kp.Fill("integers", (9,), seed=1, low=-5, high=5),
        kp.Fill("sequence", (9,), "float64", start=3, step=0),
        kp.Fill("constant", (), BFLOAT16, value=-np.inf),
    ],
)
def test_fills_are_the_same_on_the_node(client, fill):
    np.testing.assert_array_equal(client.elementwise("a", fill), fill.array(), strict=True)


def test_check_names_what_ran(client, device):
    report = client.check(kp.Conv(padding=1), data(2, 8, 9, 9), kp.Fill("normal", (4, 8, 3, 3), seed=1))
    assert (report.verdict, report.device.kind, report.stats.count) == ("pass", device, 2 * 4 * 9 * 9)
    assert report.kernel
    assert report.device in client.info().devices


def verify_cases():
    x, big, huge = data(4, 33), data(600, 600), np.int64([2**62 + 1, 2**62 + 3])
    spoiled, relu, top = np.maximum(x, 0), kp.Elementwise("relu"), kp.TopK(1)
    spoiled[2, 5:8] = np.nan, np.inf, 7
    half = x.astype(np.float16)
    return [
        ("pass", kp.Elementwise("sigmoid"), half, {"actual": 1 / (1 + np.exp(-half)), "allow": "narrow_steps"}),
        ("pass", relu, x, {"actual": np.maximum(x, 0)}),
        ("wrong", relu, x, {"actual": spoiled}),
        ("wrong", relu, x, {"actual": x[:2].copy()}),
        ("wrong", relu, x, {"actual": x > 0}),
        ("wrong", relu, x, {"actual": (np.maximum(x, 0), -x, -x)}),
        ("pass", relu, x, {"actual": np.maximum(x, 0) + 0.1, "atol": 0.2}),
        ("wrong", relu, x, {"actual": np.maximum(x, 0) + 0.1, "rtol": 0.0}),
        ("imprecise", relu, x, {"actual": np.maximum(x, 0).astype(np.float16)}),
        ("pass", relu, x, {"actual": np.maximum(x, 0).astype(np.float16), "allow": "narrow_output"}),
        ("pass", relu, big, {"actual": np.maximum(big, 0)}),
        ("wrong", relu, big, {"actual": np.maximum(big, 0).T}),
        ("pass", top, big, {"actual": (None, big.argmax(-1)[:, None].astype(np.uint16))}),
        ("pass", top, x, {"actual": (x.max(-1, keepdims=True), None)}),
        ("wrong", top, huge, {"actual": (huge[[0]], np.int64([0]))}),
    ]


@pytest.mark.parametrize(("verdict", "op", "x", "options"), verify_cases())
def test_reports_are_those_of_the_embedded_engine(client, verdict, op, x, options):
    def comparable(report):
        assert report.timings["total"] > 0
        report = dataclasses.replace(report, timings={})
        document = json.loads(report.to_json())
        for name in ("rms_error", "relative_l2") if report.stats else ():
            # Two processes may add up a norm in different orders, which moves its last bits.
            document["stats"][name] = f"{getattr(report.stats, name):.10g}"
        return document, str(report)

    report = client.verify(op, x, **options)
    assert report.verdict == verdict
    assert comparable(report) == comparable(kp.Client("local").verify(op, x, **options))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.conv(X, np.ones((1, 2, 2), np.float32)), "w: expected 1 input channels"),
        (lambda client: client.conv(X, W, stride=0), "stride: expected an integer of at least 1"),
        (lambda client: client.conv(X, W.astype(np.float16)), "w: expected the dtype of x"),
        (lambda client: client.topk(X, 6), "k: expected at most 5"),
        (lambda client: client.elementwise("rleu(a)", X), "expression: unknown function 'rleu'"),
        (lambda client: client.elementwise("a + b", X, W), "b: expected a shape that broadcasts"),
        (lambda client: client.verify(kp.TopK(1), X, actual=None), "actual: expected the kernel's output"),
        (lambda client: client.check(kp.TopK(1), X, allow="anything"), "allow: expected one of"),
    ],
)
def test_bad_input_names_the_argument(client, call, message):
    with pytest.raises(kp.InvalidArgument, match=message.replace("+", r"\+")):
        call(client)
    assert client.topk(X, 1)[0].item() == 4


def test_a_missing_gpu_is_never_replaced(target):
    with kp.Client(target, device="cuda:999") as client, pytest.raises(kp.Unavailable, match="device: "):
        client.topk(X, 1)


def test_timeout(target):
    x, w = kp.Fill("constant", (64, 256, 64, 64), value=1), kp.Fill("constant", (256, 256, 7, 7), value=1)
    with kp.Client(target, device="cpu", timeout=0.1) as client, pytest.raises(kp.DeadlineExceeded, match="0.1 s"):
        client.conv(x, w)


def test_threads_share_a_client(client):
    def own_answer(number):
        x = np.full(CHUNK_BYTES // 2 if number % 16 == 0 else 7, number, np.float32)
        return bool((client.elementwise("a * 2", x) == 2 * number).all())

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(own_answer, range(64)))


@pytest.mark.slow
def test_three_gibibytes_make_the_round_trip(device):
    x = np.arange(3 << 28, dtype=np.uint32).view(np.float32)
    with kp.Client(shared_server().target, device=device) as client:
        y = client.elementwise("neg", x)
    assert y.nbytes == 3 << 30
    bits = y.view(np.uint32)
    bits ^= x.view(np.uint32)
    assert bits.min() == bits.max() == 1 << 31


def test_an_output_in_the_memory_of_an_input_is_refused(client):
    x = data(8)
    with pytest.raises(kp.InvalidArgument, match="shares memory with the input a"):
        client.verify(kp.Elementwise("relu"), x, actual=np.abs(x, out=x))


def test_a_mask_is_promoted(client):
    op, mask = kp.Elementwise("a * b"), X > 1
    np.testing.assert_array_equal(client.run(op, X, mask), X * mask, strict=True)
    assert client.check(op, X, mask)
