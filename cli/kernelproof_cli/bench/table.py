"""Prints the benchmark's results."""

from dataclasses import asdict
from statistics import geometric_mean

from ..output import print_json, print_table, say
from .comparison import Comparison
from .results import Results, summarise


def print_results(kernels: Results | None, host: list[Comparison], *, as_json: bool) -> None:
    if as_json:
        measured = kernels and asdict(kernels) | {"summaries": [asdict(row) for row in summarise(kernels.rows)]}
        print_json({"kernels": measured, "host": [asdict(row) | {"advantage": row.advantage} for row in host]})
        return
    if kernels:
        _print_kernels(kernels)
    if host:
        _print_host(host)


def _print_host(rows: list[Comparison]) -> None:
    def amount(value: float, unit: str) -> str:
        return f"{value / 2**20:.0f} MiB" if unit == "bytes" else f"{value * 1000:.4g} ms"

    print_table(
        ("group", "problem", ">ours", ">baseline", ">baseline / ours", "baseline is"),
        (
            (
                r.group,
                r.name,
                amount(r.ours, r.unit),
                amount(r.baseline, r.unit),
                f"{r.advantage:.2f}x",
                r.baseline_name,
            )
            for r in rows
        ),
    )
    advantages: dict[str, list[float]] = {}
    for row in rows:
        if row.group.startswith("verify"):
            for group in (row.group, row.group.split()[0]):
                advantages.setdefault(group, []).append(row.advantage)
    for group, values in sorted(advantages.items()):
        say(f"{group}: geometric mean {geometric_mean(values):.2f}x, worst {min(values):.2f}x")


def _print_kernels(results: Results) -> None:
    summaries = summarise(results.rows)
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
