import contextlib
import dataclasses
import functools
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..access import Access
from ..narrowing import Narrowing
from ..op_options import OpOptions
from ..options import Allow, Atol, Html, Json, Junit, Reference, Rtol, Seed, Server, Ulps, split_commas
from ..sweep_calling import Calling

_COMMAND_TIMEOUT = 10.0


def sweep(
    kernel: Annotated[
        str | None, Argument(help="module:function or file.py:function, called as f(op, *inputs).", show_default=False)
    ] = None,
    *,
    command: Annotated[
        str | None,
        Option(
            "--exec",
            metavar="COMMAND",
            help=f"In place of KERNEL, a command with {{case}} for a case's folder. It has --timeout, by default "
            f"{_COMMAND_TIMEOUT:g} seconds, to write actual.bin there, or to exit with 77 to skip the case.",
        ),
    ] = None,
    cases: Annotated[
        int | None,
        Option(min=1, metavar="N", help="How many for each op. Default: 200, or more to cover all its functions."),
    ] = None,
    seed: Seed = 0,
    narrowing: Narrowing,
    parameters: OpOptions,
    calling: Calling,
    large: Annotated[bool, Option("--large", help="Add three cases of more than 2^31 elements.")] = False,
    deterministic: Annotated[bool, Option(help="Whether two answers to one input must have the same bits.")] = True,
    allow: Allow = None,
    ulps: Ulps = None,
    rtol: Rtol = None,
    atol: Atol = None,
    reference: Reference = "cpu",
    jobs: Annotated[int, Option("--jobs", "-j", min=1, max=1024, metavar="N", help="Run this many cases at once.")] = 1,
    shrink: Annotated[bool, Option(help="Whether to shrink failures, which takes up to 400 more cases each.")] = True,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FOLDER", help="Keep the progress here, and the failures as cases."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from an interrupted run into the same --output.")] = False,
    server: Server = None,
    as_json: Json = False,
    html: Html = None,
    junit: Junit = None,
    access: Access,
) -> None:
    """Find a kernel's bugs on generated problems, and shrink them."""
    from kernelproof import InvalidArgument, __version__
    from kernelproof._criteria import Criteria
    from kernelproof._results.provenance import Provenance
    from kernelproof._sweep.conduct import conduct
    from kernelproof._sweep.result import Unfinished
    from kernelproof._sweep.space import fitted_to, make_space
    from kernelproof._sweep.trial import Bench
    from kernelproof._sweep.workers import Workers

    from ..case_folders import MANIFEST
    from ..command_kernel import CommandKernel
    from ..destinations import check_destinations
    from ..output import KernelOutput
    from ..python_kernel import imported_files, load_function
    from ..sweep_journal import PROGRESS, FileJournal
    from ..sweep_output import Sweeps, keep_failures, publish_sweeps

    if (kernel is None) == (command is None):
        raise InvalidArgument("KERNEL: expected module:function, or else --exec 'COMMAND {case}'")
    if command and dataclasses.replace(calling, device=None) != Calling():
        raise InvalidArgument("--exec: --tensors, --strided, --out, --inplace and --no-resolved are only for a KERNEL")
    if resume and not output:
        raise InvalidArgument("--resume: expected --output too, with the folder of the interrupted run")
    criteria, convention = Criteria(tuple(split_commas(allow)), rtol, atol, reference, ulps), calling.convention()
    keywords_by_op = narrowing.keywords_by_op(parameters)
    spaces = {name: make_space(large=large, **keywords) for name, keywords in keywords_by_op.items()}
    sweeps, program, journal = Sweeps(Provenance.now(criteria, seed)), None, None
    if command is not None:
        program = CommandKernel(command, _COMMAND_TIMEOUT if access.timeout is None else access.timeout)
        access = dataclasses.replace(access, timeout=None)
    else:
        loader = functools.partial(load_function, kernel or "")
        with contextlib.redirect_stdout(KernelOutput(sys.stderr)):
            function = loader()
        spaces = {name: fitted_to(space, function, convention) for name, space in spaces.items()}
    sources = program.named_files() if program else imported_files()
    kept = [output, output / MANIFEST, output / PROGRESS] if output else []
    check_destinations([*sources, *access.files(), *kept], html=html, junit=junit)
    runner = program or Workers(function, loader, convention, quiet=False)
    with access.client(server) as client, contextlib.closing(runner):
        if output:
            settings = {"kernel": kernel or command, "version": __version__, "deterministic": deterministic}
            settings |= {"out_dtype": narrowing.out_dtype, **vars(convention), **vars(criteria)}
            journal = FileJournal(output, settings, resume)
        try:
            for name, space in spaces.items():
                bench = Bench(runner, client, criteria, space.out_dtype, deterministic)
                sweeps.results[name] = conduct(bench, space, cases, seed, jobs=jobs, shrink=shrink, journal=journal)
        except KeyboardInterrupt as interrupt:
            sweeps.interrupt = interrupt
            if isinstance(interrupt.__cause__, Unfinished):
                sweeps.results[name] = interrupt.__cause__.result
    try:
        keep_failures(sweeps, output, program, seed)
        if journal and sweeps.interrupt is None:
            journal.finish()
    finally:
        exit_code = publish_sweeps(sweeps, as_json, html, junit)
    raise Exit(exit_code)
