"""Finds the GPU and the peer, and measures each problem on them."""

from kernelproof import InvalidArgument
from kernelproof._call import as_device
from kernelproof._problem import Problem
from kernelproof._progress import progress_bar
from kernelproof_server.engine import Engine

from .results import Results


def measure_kernels(problems: list[tuple[str, Problem]], device: str) -> Results:
    if as_device(device) == "cpu":
        raise InvalidArgument("--device: expected cuda or cuda:N, since bench times GPU kernels")
    gpu = Engine().backend("cuda" if device == "auto" else device)
    # These need CuPy, whose absence the line above explains.
    from .judging import verdicts_of
    from .rig import Rig

    verdicts, rig, rows = verdicts_of(gpu, [problem for _, problem in problems]), Rig(gpu), []
    with progress_bar("Measuring", len(problems)) as advance:
        for (group, problem), verdict in zip(problems, verdicts, strict=True):
            rows.append(rig.measure(group, problem, verdict))
            advance()
    return Results(gpu.device, rig.peer and rig.peer.describe(), rig.limits, rows)
