"""kernelproof serve. Every flag can also be set in the environment: --max-rank is KERNELPROOF_MAX_RANK."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

_LONGEST_WAIT = 1e6


def _amount(text: str | int) -> int:
    import bitmath

    try:
        return round(float(bitmath.parse_string(text, strict=False, system=bitmath.SI).bytes))
    except (ValueError, OverflowError):
        raise BadParameter(f"expected a number like 1000000, 1e6, 1MB or 1MiB, got {text!r}") from None


def _flag(name: str, metavar: str, help: str, *spellings: str, **more: Any) -> Any:
    return Option(*spellings, envvar=f"KERNELPROOF_{name.upper()}", metavar=metavar, help=help, **more)


def _secret(name: str, metavar: str, help: str) -> Any:
    # load_security reads the variable, because typer would take an empty one for an unset one.
    return Option(metavar=metavar, help=f"{help}  [env var: KERNELPROOF_{name.upper()}]")


def _port(name: str, help: str) -> Any:
    return _flag(name, "PORT", help, min=0, max=65535)


def _limit(name: str, help: str, **more: Any) -> Any:
    return _flag(f"max_{name}", "N", help, parser=_amount, **more)


def serve(
    host: Annotated[str, _flag("host", "ADDRESS", "Where to listen; 0.0.0.0 is every interface.")] = "127.0.0.1",
    port: Annotated[int, _port("port", "0 takes a free one, and prints it.")] = 50051,
    device: Annotated[str, _flag("device", "NAME", "auto, cpu, cuda or cuda:N.")] = "auto",
    token: Annotated[str | None, _secret("token", "TEXT", "Require this bearer token. Others can see a flag.")] = None,
    token_file: Annotated[Path | None, _secret("token_file", "FILE", "Require the bearer token in this file.")] = None,
    tls_cert: Annotated[Path | None, _secret("tls_cert", "FILE", "Serve TLS with this PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _secret("tls_key", "FILE", "The certificate's private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _secret("tls_client_ca", "FILE", "Require client certificates that this authority signed.")
    ] = None,
    insecure: Annotated[
        bool, _flag("insecure", "", "Listen off loopback without mutual TLS, or TLS and a token.", "--insecure")
    ] = False,
    health_port: Annotated[int | None, _port("health_port", "Also answer health checks here, without TLS.")] = None,
    metrics_port: Annotated[int | None, _port("metrics_port", "Serve Prometheus metrics here.")] = None,
    log_level: Annotated[str, _flag("log_level", "LEVEL", "info (every call), warning or error.")] = "info",
    stall_seconds: Annotated[
        float, _flag("stall_seconds", "S", "Drop a call whose peer sends or reads nothing for this long.")
    ] = 30,
    drain_seconds: Annotated[
        float, _flag("drain_seconds", "S", "After SIGTERM, give the calls in flight this long.")
    ] = 60,
    max_tensor_bytes: Annotated[int, _limit("tensor_bytes", "Of one input.", show_default="16GiB")] = 16 << 30,
    max_output_bytes: Annotated[int, _limit("output_bytes", "Of a call's outputs.", show_default="16GiB")] = 16 << 30,
    max_message_bytes: Annotated[int, _limit("message_bytes", "Of one message.", show_default="64MiB")] = 64 << 20,
    max_rank: Annotated[int, _limit("rank", "Axes of a tensor.")] = 32,
    max_expression_nodes: Annotated[int, _limit("expression_nodes", "Inputs, numbers and functions.")] = 1024,
    max_expression_depth: Annotated[int, _limit("expression_depth", "Levels of nesting.")] = 100,
    max_work: Annotated[int, _limit("work", "Multiply-adds a call, or their like.", show_default="1e13")] = 10**13,
    max_bytes_in_flight: Annotated[
        int | None, _limit("bytes_in_flight", "Of all running calls' memory.", show_default="half of memory")
    ] = None,
    max_calls_in_flight: Annotated[int, _limit("calls_in_flight", "Calls that run at once.")] = 16,
    max_queued_calls: Annotated[int, _limit("queued_calls", "Calls that wait; any more are refused.")] = 256,
) -> None:
    """Serve this machine's GPU, or its CPU, over gRPC."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON
    from kernelproof import __version__
    from kernelproof._arguments import choice, refuse
    from kernelproof._targets import Endpoint
    from kernelproof_server.cuda import refuse_unusable_gpu
    from kernelproof_server.engine import Engine
    from kernelproof_server.service.limits import Limits, half_of_memory
    from kernelproof_server.service.logs import json_logging
    from kernelproof_server.service.node import Node, Settings
    from kernelproof_server.service.security import load_security

    if not 0 < stall_seconds <= _LONGEST_WAIT:
        raise refuse("--stall-seconds", f"a number above 0 and at most {_LONGEST_WAIT:g}", stall_seconds)
    if not 0 <= drain_seconds <= _LONGEST_WAIT:
        raise refuse("--drain-seconds", f"a number from 0 to {_LONGEST_WAIT:g}", drain_seconds)
    limits = Limits(
        max_tensor_bytes=max_tensor_bytes,
        max_output_bytes=max_output_bytes,
        max_message_bytes=max_message_bytes,
        max_rank=max_rank,
        max_expression_nodes=max_expression_nodes,
        max_expression_depth=max_expression_depth,
        max_work=max_work,
        max_bytes_in_flight=half_of_memory() if max_bytes_in_flight is None else max_bytes_in_flight,
        max_calls_in_flight=max_calls_in_flight,
        max_queued_calls=max_queued_calls,
    )
    security = load_security(token, token_file, tls_cert, tls_key, tls_client_ca)
    # One address: given a name with two, gRPC is content if either of them is free.
    address = Endpoint(host.strip("[]"), port).resolve()[0]
    if not insecure:
        security.refuse_exposure_at(address)
    settings = Settings(address, health_port, metrics_port, stall_seconds, drain_seconds, limits, security)
    with json_logging(choice("--log-level", log_level.lower(), ("info", "warning", "error"))):
        engine = Engine(device, pinned=True)
        if device != "cpu":
            refuse_unusable_gpu(engine.backend(device))
        node = Node(engine, settings)
        others = "".join(f", {name} on {where}" for name, where in node.addresses.items() if name != "grpc")
        hardware = node.device.name if node.device.kind == "cuda" else "the CPU"
        print(f"kernelproof {__version__} listening on {node.addresses['grpc']}, using {hardware}{others}", flush=True)
        node.serve_until_stopped()
