"""The bench command."""

from typing import Annotated

from typer import Argument, Exit, Option

from ..options import Device, Json

HOST_GROUPS = ("run", "verify", "verify-gpu", "memory", "wire", "startup")
_GROUPS_HELP = (
    "GPU kernels, all by default: an op such as conv, or one group such as conv-tf32. "
    f"Wall time, Verify and the wire: {', '.join(HOST_GROUPS)}."
)


def bench(
    groups: Annotated[list[str] | None, Argument(metavar="[GROUPS]...", help=_GROUPS_HELP)] = None,
    shrink: Annotated[int, Option(min=1, metavar="N", help="Divide every batch by this, for a small machine.")] = 1,
    device: Device = "cuda",
    json: Json = False,
) -> None:
    """Measure this machine's GPU kernels, verified first, or Verify itself, each beside a peer in the same run."""
    from kernelproof._arguments import choice

    from .host import measure_host
    from .kernels import measure_kernels
    from .problems import group_names, select_problems, with_batch
    from .table import print_results

    names = [choice("GROUPS", name, [*group_names(), *HOST_GROUPS]) for name in groups or group_names()]
    problems = [(group, with_batch(problem, 1 / shrink)) for group, problem in select_problems(names)]
    kernels = measure_kernels(problems, device) if problems else None
    print_results(kernels, measure_host(names, shrink), as_json=json)
    if kernels and any(row.verdict != "pass" for row in kernels.rows):
        raise Exit(1)
