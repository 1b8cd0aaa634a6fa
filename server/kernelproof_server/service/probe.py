"""The image's health check. It finds the node through the environment that the two share."""

import os
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc


def main() -> None:
    port = os.environ.get("KERNELPROOF_HEALTH_PORT") or os.environ.get("KERNELPROOF_PORT") or 50051
    with grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5).status
        except grpc.RpcError as error:
            sys.exit(f"no answer on port {port}: {error.details()}")
    if status != health_pb2.HealthCheckResponse.SERVING:
        sys.exit("not serving")


if __name__ == "__main__":
    main()
