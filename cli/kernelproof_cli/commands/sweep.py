import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..access import Access
from ..narrowing import Narrowing
from ..op_options import OpOptions
from ..options import Allow, Json, Junit, Seed, Server, Ulps, split_commas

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
    cases: Annotated[int, Option(min=1, metavar="N", help="How many for each op.")] = 200,
    seed: Seed = 0,
    narrowing: Narrowing,
    parameters: OpOptions,
    tensors: Annotated[str, Option(metavar="KIND", help="What KERNEL takes: numpy, torch or cupy.")] = "numpy",
    device: Annotated[str | None, Option(metavar="NAME", help="Where torch or CuPy tensors are put.")] = None,
    deterministic: Annotated[bool, Option(help="Whether two answers to one input must have the same bits.")] = True,
    allow: Allow = None,
    ulps: Ulps = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FOLDER", help="Keep the shrunk failures here, as cases."),
    ] = None,
    server: Server = None,
    as_json: Json = False,
    junit: Junit = None,
    access: Access,
) -> None:
    """Find a kernel's bugs on generated problems, and shrink them."""
    import kernelproof as kp
    from kernelproof._criteria import Criteria
    from kernelproof._sweep.result import Unfinished

    from ..case_folders import MANIFEST, claim_folder
    from ..command_kernel import CommandKernel
    from ..destinations import check_destinations
    from ..output import KernelOutput
    from ..provenance import Provenance
    from ..python_kernel import imported_files, load_function
    from ..sweep_output import Sweeps, keep_failures, publish_sweeps

    if (kernel is None) == (command is None) or (command and tensors != "numpy"):
        raise kp.InvalidArgument(
            "KERNEL: expected module:function (with any --tensors), or else --exec 'COMMAND {case}'"
        )
    keywords_by_op = narrowing.keywords_by_op(parameters)
    sweeps = Sweeps(Provenance.now(Criteria(tuple(split_commas(allow)), ulps=ulps), seed))
    program = None
    if command is not None:
        program = CommandKernel(command, _COMMAND_TIMEOUT if access.timeout is None else access.timeout)
        access = dataclasses.replace(access, timeout=None)
    with access.client(server) as client, contextlib.redirect_stdout(KernelOutput(sys.stderr)):
        function = program or load_function(kernel or "")
        sources = program.named_files() if program else imported_files()
        check_destinations([*sources, *access.files(), *([output, output / MANIFEST] if output else [])], junit=junit)
        if output:
            claim_folder(output)
        try:
            for name, keywords in keywords_by_op.items():
                sweeps.results[name] = kp.sweep(
                    function,
                    cases=cases,
                    seed=seed,
                    tensors=tensors,
                    device=device,
                    allow=split_commas(allow),
                    ulps=ulps,
                    client=client,
                    deterministic=deterministic,
                    **keywords,
                )
        except KeyboardInterrupt as interrupt:
            sweeps.interrupt = interrupt
            if isinstance(interrupt.__cause__, Unfinished):
                sweeps.results[name] = interrupt.__cause__.result
    try:
        keep_failures(sweeps, output, program, seed)
    finally:
        exit_code = publish_sweeps(sweeps, as_json, junit)
    raise Exit(exit_code)
