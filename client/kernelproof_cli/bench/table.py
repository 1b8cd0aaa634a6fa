"""Prints the benchmark's results."""

from dataclasses import asdict

from ..output import print_json, print_table, say
from .results import Results, summarise


def print_results(results: Results, *, as_json: bool) -> None:
    summaries = summarise(results.rows)
    if as_json:
        print_json(asdict(results) | {"summaries": [asdict(summary) for summary in summaries]})
        return
    limits = (
        f"{name} {value / 1e12:.3g} {'TB' if name == 'bandwidth' else 'TFLOP'}/s"
        for name, value in results.limits.items()
    )
    say(f"{results.device.name}, beside {results.peer or 'no peer: PyTorch with CUDA is not installed'}")
    say(f"Measured limits: {', '.join(limits)}\n")
    print_table(
        ("group", "problem", "kernel", "verdict", ">ours, us", ">PyTorch, us", ">speed-up", ">share", "of limit"),
        (
            (
                *(row.group, row.name, row.kernel, row.verdict),
                *(_figure("{:.1f}", seconds and seconds * 1e6) for seconds in (row.seconds, row.peer_seconds)),
                *(_figure("{:.2f}x", row.speedup), _figure("{:.0%}", row.share_of_limit), row.limited_by or "-"),
            )
            for row in results.rows
        ),
    )
    say()
    print_table(
        ("group", ">mean speed-up", ">worst", ">mean share of limit"),
        (
            (
                s.group,
                _figure("{:.2f}x", s.mean_speedup),
                _figure("{:.2f}x", s.worst_speedup),
                f"{s.mean_share_of_limit:.0%}",
            )
            for s in summaries
        ),
    )


def _figure(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)
