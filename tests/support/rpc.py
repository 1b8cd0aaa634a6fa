"""Talks to a server with the generated stubs alone, as a client in another language would."""

import contextlib
import queue

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from kernelproof.v1 import kernelproof_pb2 as pb

SERVICE = "kernelproof.v1.KernelService"
COMPUTE_RPCS = ("Run", "Conv", "Pool", "Elementwise", "TopK", "Verify", "RunStream", "VerifyStream")


def channel_to(target, credentials=None):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.secure_channel(target, credentials, options) if credentials else grpc.insecure_channel(target, options)


def tensor(values, dtype="float32"):
    array = np.asarray(values, dtype)
    return pb.Tensor(dtype=f"DTYPE_{dtype.upper()}", shape=array.shape, data=array.tobytes())


def announced(*shape):
    return pb.Tensor(dtype="DTYPE_FLOAT32", shape=shape)


def ones(*shape):
    return pb.Tensor(dtype="DTYPE_FLOAT32", shape=shape, fill=pb.Fill(kind="KIND_CONSTANT", value=1))


def expression(*nodes):
    fields = {int: "input", float: "number", str: "function"}
    return pb.Expression(nodes=[{fields[type(node)]: node} for node in nodes])


def good_requests():
    """The messages of a small, valid call to each compute RPC."""
    x = tensor([[[1, 4, 2, 3]]])
    top = pb.TopKRequest(x=x, k=1)
    verify = pb.VerifyRequest(top_k=top, actual={"values": tensor([[[4]]])})
    streamed = pb.TopKRequest(x=announced(1, 1, 4), k=1)
    scaling = pb.Scaling(scale=ones(2, 1), zero_point=ones(1), block=[2, 1])
    quantized = pb.Tensor(dtype="DTYPE_INT4", shape=[4, 1], data=bytes([1, 2, 3, 15]), scalings=[scaling])
    return {
        "Conv": [pb.ConvRequest(x=x, w=ones(1, 1, 2), padding={"before": [1]}, epilogue=expression(0, "relu"))],
        "Pool": [pb.PoolRequest(x=x, kind="KIND_MAX", window=[2], return_indices=True)],
        "Elementwise": [pb.ElementwiseRequest(inputs=[x, ones(2, 1)], expression=expression(0, 1, "add", 2.0, "mul"))],
        "TopK": [top],
        "Run": [pb.RunRequest(matmul={"x": x, "w": quantized})],
        "Verify": [verify],
        "RunStream": [pb.RunStreamRequest(header={"top_k": streamed}), pb.RunStreamRequest(chunk=x.data)],
        "VerifyStream": [
            pb.VerifyStreamRequest(header={"top_k": streamed, "node_kernel": {}}),
            pb.VerifyStreamRequest(chunk=x.data),
        ],
    }


def start(channel, rpc, messages, timeout=30, **options):
    """Send messages, or raw bytes, to any RPC. Iterate over the result for the serialised replies."""
    serialised = (message if isinstance(message, bytes) else message.SerializeToString() for message in messages)
    return channel.stream_stream(f"/{SERVICE}/{rpc}")(serialised, timeout=timeout, **options)


def status_of(call):
    with contextlib.suppress(grpc.RpcError):
        list(call)
    return call.code().name


def refusal(channel, rpc, *messages, **options):
    call = start(channel, rpc, messages, **options)
    with pytest.raises(grpc.RpcError):
        list(call)
    return call.code().name, call.details()


def health_of(target, service=""):
    with channel_to(target) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=5)
        except grpc.RpcError as error:
            return error.code().name
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


class OpenUpload:
    """A RunStream that negates `count` floats, and has sent only its header. It keeps its place and burns no CPU."""

    def __init__(self, channel, count=4, timeout=30):
        self._count, self._outbox = count, queue.SimpleQueue()
        request = pb.ElementwiseRequest(inputs=[announced(count)], expression=expression(0, "neg"))
        self.send(pb.RunStreamRequest(header={"elementwise": request}))
        self.call = start(channel, "RunStream", iter(self._outbox.get, None), timeout)
        self.call.add_done_callback(lambda _: self._outbox.put(None))

    def send(self, message):
        self._outbox.put(message)

    def finish(self):
        """Send the data, and check the answer."""
        values = np.arange(self._count, dtype=np.float32)
        self.send(pb.RunStreamRequest(chunk=values.tobytes()))
        self.send(None)
        answer = b"".join(pb.RunStreamResponse.FromString(reply).chunk for reply in self.call)
        assert answer == (-values).tobytes()
