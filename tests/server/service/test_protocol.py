"""The contract as other languages see it: defaults, streams, and what is said to a malformed request."""

import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import kernelproof as kp
from kernelproof._dtypes import TENSOR_DTYPES
from kernelproof._wire.tensors import DTYPES
from kernelproof.v1 import kernelproof_pb2 as pb
from kernelproof.v1.kernelproof_pb2_grpc import KernelServiceStub
from tests.support.rpc import (
    COMPUTE_RPCS,
    SERVICE,
    announced,
    expression,
    good_requests,
    health_of,
    ones,
    refusal,
    start,
    status_of,
    tensor,
)

X = tensor([[[1, 4, 2, 3]]])
TOP = pb.TopKRequest(x=X, k=1)
HEADER = pb.RunStreamRequest(header={"top_k": pb.TopKRequest(x=announced(4), k=1)})


def floats(message):
    return np.frombuffer(message.data, np.float32).tolist()


def chunk(size):
    return pb.RunStreamRequest(chunk=bytes(size))


def unary(*nodes):
    return pb.ElementwiseRequest(inputs=[X], expression=expression(*nodes))


def test_fields_left_out_take_the_documented_defaults(channel):
    stub = KernelServiceStub(channel)
    assert floats(stub.Conv(pb.ConvRequest(x=X, w=ones(1, 1, 2))).values) == [5, 6, 5]
    assert floats(stub.Conv(pb.ConvRequest(x=X, w=ones(1, 1, 2), padding={"same": True})).values) == [5, 6, 5, 3]
    assert floats(stub.Conv(pb.ConvRequest(x=X, w=ones(1, 1, 4), padding={"after": [1]})).values) == [10, 9]
    assert floats(stub.Pool(pb.PoolRequest(x=X, kind="KIND_AVG")).values) == [2.5]
    padded = pb.PoolRequest(x=X, kind="KIND_AVG", window=[2], padding={"before": [1]})
    assert floats(stub.Pool(padded).values) == [0.5, 3, 1.5]
    assert floats(stub.TopK(pb.TopKRequest(x=X, k=3)).values) == [4, 3, 2]
    assert floats(stub.Run(pb.RunRequest(top_k=TOP)).values) == [4]
    assert floats(stub.Elementwise(unary(0, 1.0, "sub")).values) == [0, 3, 1, 2]


def test_verify_says_whose_output_it_judged(channel):
    verify = KernelServiceStub(channel).Verify
    own = verify(pb.VerifyRequest(top_k=TOP, node_kernel={})).report
    callers = verify(pb.VerifyRequest(top_k=TOP, actual={"values": tensor([[[3]]])})).report
    assert (own.verdict, own.HasField("kernel")) == (pb.Report.VERDICT_PASS, True)
    assert (callers.verdict, callers.HasField("kernel")) == (pb.Report.VERDICT_WRONG, False)


@pytest.mark.parametrize("size", [1, 5, 24])
def test_chunks_may_be_cut_anywhere(channel, size):
    data = np.arange(6, dtype=np.float32).tobytes()
    inputs = [announced(3), tensor([100]), ones(), announced(3)]
    request = pb.ElementwiseRequest(inputs=inputs, expression=expression(0, 1, 2, 3, "add", "add", "add"))
    chunks = [pb.RunStreamRequest(chunk=data[first : first + size]) for first in range(0, len(data), size)]
    messages = [pb.RunStreamRequest(header={"elementwise": request}), chunk(0), *chunks, chunk(0)]
    header, body = KernelServiceStub(channel).RunStream(iter(messages))
    assert (header.header.values.shape, np.frombuffer(body.chunk, np.float32).tolist()) == ([3], [104, 106, 108])


@pytest.mark.parametrize(
    ("rpc", "messages", "complaint"),
    [
        ("Conv", [pb.ConvRequest(x=X)], "w: expected a tensor"),
        ("Conv", [pb.ConvRequest(x=X, w=ones(1, 2, 2))], "w: expected 1 input channels"),
        ("Conv", [pb.ConvRequest(x=X, w=X, stride=[0])], "stride: expected an integer of at least 1, got 0"),
        ("Conv", [pb.ConvRequest(x=X, w=X, groups=0)], "groups: expected an integer of at least 1"),
        ("Conv", [pb.ConvRequest(x=X, w=X, layout=9)], "layout: expected one of LAYOUT_CHANNELS_FIRST"),
        ("Conv", [pb.ConvRequest(x=X, w=X, padding={"same": True, "before": [1]})], "padding: expected either"),
        ("Conv", [pb.ConvRequest(x=X, w=X, padding={"before": [1, 1], "after": [1] * 3})], "padding: expected one"),
        ("Pool", [pb.PoolRequest(x=X)], "kind: expected one of KIND_MAX"),
        ("TopK", [pb.TopKRequest(x=X)], "k: expected an integer"),
        ("TopK", [pb.TopKRequest(x=X, k=5)], "k: expected at most 4"),
        ("TopK", [pb.TopKRequest(x=X, k=1, device="tpu")], "device: expected auto, cpu"),
        ("TopK", [pb.TopKRequest(x=announced(4), k=1)], "x.data: expected 16 bytes for float32[4], got 0"),
        ("TopK", [pb.TopKRequest(x={"dtype": 2, "shape": [1], "data": b"12345"}, k=1)], "x.data: expected 4 bytes"),
        ("TopK", [pb.TopKRequest(x={"shape": [1], "data": b"1234"}, k=1)], "x.dtype: expected one of DTYPE_FLOAT64"),
        ("TopK", [pb.TopKRequest(x=announced(-1), k=1)], "x.shape: expected an integer of at least 0"),
        ("TopK", [pb.TopKRequest(x={"dtype": 2, "fill": {"kind": 1}}, k=1)], "x: Fill seed"),
        ("TopK", [b"\xff\xff"], "message: expected a TopKRequest"),
        ("TopK", [TOP.SerializeToString() + b"\xf8\x01\x01"], "message: expected only the fields"),
        ("TopK", [], "message: expected a request"),
        ("Elementwise", [unary(0, "système")], "expression: unknown function 'syst"),
        ("Elementwise", [unary(0, "add")], "expression: expected 2 argument(s) before add"),
        ("Elementwise", [unary(0, 0)], "expression: expected nodes that make one tree"),
        ("Elementwise", [unary(0, 6, "add")], "expression: expected an input from 0 to 5"),
        ("Elementwise", [unary(0, *["neg"] * 100)], "expression: expected at most 100 levels"),
        ("Verify", [pb.VerifyRequest(top_k=TOP)], "actual: expected the output to judge"),
        ("Verify", [pb.VerifyRequest(top_k=TOP, actual={})], "actual: expected the output to judge"),
        ("Verify", [pb.VerifyRequest(top_k=TOP, actual={"values": ones(1)})], "actual: expected a kernel's data"),
        ("Verify", [pb.VerifyRequest(node_kernel={})], "op: expected one of conv"),
        ("Verify", [pb.VerifyRequest(top_k=TOP, node_kernel={}, rtol=-1)], "rtol: expected a number of at least 0"),
        ("Verify", [pb.VerifyRequest(top_k=TOP, actual={"further": {"lse": X}})], "actual.further: expected only"),
        ("Run", [pb.RunRequest()], "op: expected one of conv"),
        ("Run", [b"\xfa\x7f\x00"], "message: expected only the fields"),  # an op of some later release
        ("RunStream", [chunk(16)], "header: expected the first message"),
        ("RunStream", [HEADER, chunk(15)], "x: expected 16 bytes for float32[4]; the stream ended at 15"),
        ("RunStream", [HEADER, chunk(17)], "chunk: expected the stream to end"),
        ("RunStream", [HEADER, chunk(16), chunk(1)], "chunk: expected the stream to end"),
        ("RunStream", [HEADER, HEADER], "chunk: expected a chunk"),
    ],
)
def test_bad_requests_are_refused_by_name(channel, rpc, messages, complaint):
    status, details = refusal(channel, rpc, *messages)
    assert (status, details[: len(complaint)]) == ("INVALID_ARGUMENT", complaint)
    assert status_of(start(channel, rpc, good_requests()[rpc])) == "OK"


def test_health_reflection_and_info(node, channel):
    assert health_of(node.target) == health_of(node.target, SERVICE) == "SERVING"
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    [service] = database.FindFileContainingSymbol(SERVICE).service
    assert {method.name for method in service.method} == {*COMPUTE_RPCS, "GetInfo"}
    assert KernelServiceStub(channel).GetInfo(pb.GetInfoRequest()).version == kp.__version__


def test_every_dtype_has_its_own_number():
    assert {DTYPES.encode(dtype.name) for dtype in TENSOR_DTYPES} == set(pb.Dtype.values()) - {0}
