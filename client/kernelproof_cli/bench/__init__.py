"""The bench command."""

from typing import Annotated

from typer import Argument, Exit

from ..options import Device, Json


def bench(
    groups: Annotated[
        list[str] | None,
        Argument(metavar="[GROUPS]...", help="conv, pool, elementwise or topk, or one group: conv-tf32. Default: all."),
    ] = None,
    device: Device = "cuda",
    json: Json = False,
) -> None:
    """Verify this machine's GPU kernels, then time them beside PyTorch, if it is installed."""
    from .kernels import measure_kernels
    from .problems import select_problems
    from .table import print_results

    results = measure_kernels(select_problems(groups or []), device)
    print_results(results, as_json=json)
    if any(row.verdict != "pass" for row in results.rows):
        raise Exit(1)
