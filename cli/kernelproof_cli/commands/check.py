import contextlib
from typing import Annotated

from typer import Exit, Option

from ..access import Access, default_server
from ..options import Allow, Device, Html, Json, Junit, Problems, Reference, Seed, Ulps, split_commas


def check(
    problems: Problems = None,
    *,
    server: Annotated[
        list[str] | None,
        Option(metavar="HOST:PORT", help="A node to check. Repeat it for several; a DNS name means all its addresses."),
    ] = None,
    device: Device = "auto",
    duration: Annotated[
        str | None, Option(metavar="TIME", help="Burn in for this long (90, 30m, 8h), comparing repeats bit for bit.")
    ] = None,
    seed: Seed = 0,
    allow: Allow = None,
    ulps: Ulps = None,
    reference: Reference = "cpu",
    verbose: Annotated[bool, Option("--verbose", "-v", help="A row for each case, not for each kernel.")] = False,
    as_json: Json = False,
    html: Html = None,
    junit: Junit = None,
    access: Access,
) -> None:
    """Run a suite on each GPU of a node, and verify every case.

    With no PROBLEMS it runs the built-in suite, and with the names of ops, their part of it.
    """
    from kernelproof._call import as_device
    from kernelproof._criteria import Criteria
    from kernelproof._results import Result
    from kernelproof._results.provenance import Provenance

    from ..checking import Plan
    from ..destinations import check_destinations
    from ..fleet import check_fleet
    from ..formats import Loaded, load_problems
    from ..formats.op_document import are_op_names
    from ..output import remark
    from ..publish import publish
    from ..suite import built_in_suite, reference_cases

    criteria = Criteria(tuple(split_commas(allow)), reference=reference, ulps=ulps)
    seconds = None if duration is None else _seconds(duration)
    built_in = are_op_names(problems or [])
    loaded = Loaded(built_in_suite(problems or [])) if built_in else load_problems(problems or [])
    check_destinations([*loaded.files, *access.files()], html=html, junit=junit)
    for text in loaded.remarks:
        remark(text)
    of_reference = reference_cases(loaded.problems) if built_in else []
    plan = Plan(loaded.problems, of_reference, seed, criteria, seconds if loaded.problems else None, small=built_in)
    provenance = Provenance.now(criteria, seed)
    runs = check_fleet(split_commas(server or [default_server()]), as_device(device), access, plan)
    for name, reason in loaded.skipped:
        runs[0].counts["skipped"] += 1
        runs[0].results.append(Result(name, "skipped", reason=reason))
    every_case = verbose or (not built_in and len(runs) == 1)
    raise Exit(publish(runs, provenance, as_json=as_json, html=html, junit=junit, every_case=every_case))


def _seconds(text: str) -> float:
    from humanfriendly import InvalidTimespan, parse_timespan

    from kernelproof._arguments import refuse

    with contextlib.suppress(InvalidTimespan):
        if seconds := float(parse_timespan(text)):
            return seconds
    raise refuse("--duration", "a time above zero, like 90, 30m or 8h", text)
