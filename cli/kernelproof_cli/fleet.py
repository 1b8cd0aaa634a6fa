"""Finds every device behind a list of servers, and checks them side by side. No device stands in for another."""

import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

from kernelproof import Error, InvalidArgument, Unavailable
from kernelproof._progress import progress_bar
from kernelproof._report import Device
from kernelproof._report.text import device_text
from kernelproof._results import Run
from kernelproof._targets import parse_target

from .access import LOCAL, Access
from .checking import Plan, check_device, error_result
from .output import remark
from .results import interrupted

_MOST_AT_ONCE = 256
_MOST_CASES_AT_ONCE = 24  # on one node; more would only contend for its interpreter
_CALL_LIMITS = ("max_calls_in_flight", "max_queued_calls")
_TICK = 0.2


class _Seat(NamedTuple):
    """One device of one address. A run that has no device holds the reason."""

    run: Run
    address: str = ""
    device: str = ""
    host_name: str | None = None  # what the certificate is checked against
    at_once: int = 1  # cases


def check_fleet(servers: Sequence[str], device: str, access: Access, plan: Plan) -> list[Run]:
    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(_MOST_AT_ONCE)
        # After an interrupt the report must not wait for a node that hangs: a scheduler's SIGKILL soon follows.
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        addresses = dict(pair for found in pool.map(_addresses, dict.fromkeys(servers)) for pair in found)
        surveys = [pool.submit(_seats, address, name, device, access) for address, name in addresses.items()]
        seats = [seat for survey in surveys for seat in survey.result()]
        live = [seat for seat in seats if seat.run.device]
        clients = [stack.enter_context(access.client(seat.address, seat.device, seat.host_name)) for seat in live]
        advance = stack.enter_context(progress_bar("Checking", plan.duration or len(live) * len(plan.problems)))
        stack.callback(plan.stop.set)
        count_case = partial(advance, 0 if plan.duration else 1)
        futures = {
            seat.run: pool.submit(check_device, client, seat.run, plan, count_case, seat.at_once)
            for seat, client in zip(live, clients, strict=True)
        }
        try:
            last = time.monotonic()
            while wait(futures.values(), _TICK).not_done:
                last, elapsed = time.monotonic(), time.monotonic() - last
                advance(elapsed if plan.duration else 0)
        except KeyboardInterrupt as interrupt:
            return [_outcome(seat.run, futures.get(seat.run), interrupt) for seat in seats]
        for future in futures.values():
            future.result()
    return [seat.run for seat in seats]


def _outcome(run: Run, work: Future[None] | None, interrupt: KeyboardInterrupt) -> Run:
    """A run that is still going is copied, since its thread may yet add to it."""
    if work is None or (work.done() and not work.exception()):
        return run
    so_far = run.copy()
    so_far.add(interrupted(interrupt))
    return so_far


def _addresses(server: str) -> list[tuple[str, str | None]]:
    """Each address of the server, with the host name that it came from."""
    if server == LOCAL:
        return [(LOCAL, None)]
    [endpoint] = parse_target(server)
    try:
        found = endpoint.resolve()
    except Unavailable:
        return [(server, None)]  # its row will say that the name is not found
    # A host that has both kinds of address is one node, and often listens on only the first.
    chosen = [address for address in found if ":" not in address.host] or found
    if len(chosen) < len(found) and not endpoint.is_loopback:
        remark(f"{server}: checking its IPv4 addresses, and not {', '.join(map(str, found[len(chosen) :]))}")
    return [(str(address), None if address == endpoint else endpoint.host) for address in chosen]


def _seats(address: str, host_name: str | None, device: str, access: Access) -> list[_Seat]:
    try:
        with access.client(address, device, host_name) as client:
            node = client.info()
        if address == LOCAL and device != "cpu" and node.devices[0].kind == "cpu":
            _refuse_unusable_gpu("auto")
        chosen = _chosen(node.devices, device, address)
    except InvalidArgument:
        raise
    except Error as error:
        run = Run(address, address)
        run.add(error_result("no case ran", error))
        return [_Seat(run)]
    # A node's GPUs share its limits. No more cases are sent than it could run, or than its queue could hold.
    calls = min(_MOST_CASES_AT_ONCE, *(node.limits.get(name, _MOST_CASES_AT_ONCE) for name in _CALL_LIMITS))
    seats = [_seat(found, node.version, address, name, host_name) for name, found in chosen.items()]
    return [seat._replace(at_once=max(calls // len(seats), 1)) for seat in seats]


def _seat(device: Device, version: str, address: str, name: str, host_name: str | None) -> _Seat:
    title = _title(device, address)
    try:
        if address == LOCAL and device.kind == "cuda":
            _refuse_unusable_gpu(name)
    except Error as error:
        run = Run(title, address)
        run.add(error_result("no case ran", error))
        return _Seat(run)
    return _Seat(Run(title, address, device, version), address, name, host_name)


def _refuse_unusable_gpu(name: str) -> None:
    from kernelproof_server.cuda import refuse_unusable_gpu
    from kernelproof_server.engine import Engine

    refuse_unusable_gpu(Engine().backend(name))


def _title(device: Device, address: str) -> str:
    text = device_text(device) + f" ({device.uuid})" * bool(device.uuid)
    return text if address == LOCAL else f"{text} at {address}"


def _chosen(devices: Sequence[Device], wanted: str, address: str) -> dict[str, Device]:
    """From the name that selects each device on its node to the device."""
    gpus = [device for device in devices if device.kind == "cuda"]
    if wanted == "cpu" or (wanted == "auto" and address == LOCAL and not gpus):
        return {"cpu": devices[-1]}
    if not gpus:
        node = "this machine" if address == LOCAL else address
        raise Unavailable(f"{node} has no GPU that kernelproof can use; to check its CPU kernels, pass --device cpu")
    if len(gpus) == 1:  # a node that is confined to one GPU may know it by any number
        return {wanted if ":" in wanted else "cuda": gpus[0]}
    numbered = {f"cuda:{number}": gpu for number, gpu in enumerate(gpus)}
    if ":" in wanted and wanted not in numbered:
        raise Unavailable(f"{address} has no {wanted}, only {', '.join(numbered)}")
    return {wanted: numbered[wanted]} if ":" in wanted else numbered
