"""What the wire costs, beside bare grpcio. Each server is a process of its own, on loopback."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

from kernelproof import Client, Pool, TopK, Unavailable

from .comparison import Comparison, median_seconds

_CHUNK_BYTES = 1 << 20


def measure_wire(mebibytes: int = 256, rounds: int = 9) -> list[Comparison]:
    """Medians, with ours and the baseline taking turns."""
    large, small = np.ones((1, 1, mebibytes << 18), np.float32), np.ones(16, np.float32)
    first_cell, top = Pool("max", 1, stride=large.size), TopK(1)  # the first has next to no work to do
    with (
        _server("kernelproof_cli", "serve", "--host", "127.0.0.1", "--port", "0", "--device", "cpu") as our_target,
        _server(__name__) as bare_target,
        Client(our_target, token="", tls=False) as client,
        grpc.insecure_channel(bare_target, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        empty: Any = channel.unary_unary("/Bare/Empty")
        discard: Any = channel.stream_unary("/Bare/Discard")

        def bare_stream() -> None:
            data = large.reshape(-1).view(np.uint8)
            discard(data[first : first + _CHUNK_BYTES].tobytes() for first in range(0, data.size, _CHUNK_BYTES))

        return [
            _race(f"upload of {mebibytes} MiB", lambda: client.run(first_cell, large), bare_stream, rounds, 1),
            _race("small call", lambda: client.run(top, small), lambda: empty(b""), rounds, 200),
        ]


def _race(name: str, ours: Callable[[], object], baseline: Callable[[], object], rounds: int, calls: int) -> Comparison:
    median_seconds(ours, baseline, repeats=1, calls=calls)  # a warm-up
    our_seconds, bare_seconds = median_seconds(ours, baseline, repeats=rounds, calls=calls)
    return Comparison("wire", name, our_seconds, bare_seconds, "s", "bare grpcio")


@contextlib.contextmanager
def _server(*module_and_arguments: str) -> Iterator[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KERNELPROOF_")}
    with subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
        text=True,
    ) as process:
        try:
            if not (process.stdout and (address := re.search(r"127\.0\.0\.1:\d+", process.stdout.readline()))):
                raise Unavailable("a server for the benchmark did not start")
            yield address[0]
        finally:
            process.kill()


def _serve_bare() -> None:
    """No protobuf, and no use of the bytes: it does not even keep them."""

    def discard(chunks: Iterator[bytes], _: object) -> bytes:
        return str(sum(map(len, chunks))).encode()

    methods: dict[str, Any] = {
        "Empty": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "Discard": grpc.stream_unary_rpc_method_handler(discard),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Bare", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    _serve_bare()
