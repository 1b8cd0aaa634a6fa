import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..narrowing import Narrowing
from ..op_options import OpOptions
from ..options import Access, Allow, Json, Junit, Seed, Server, split_commas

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

    from ..case_folders import claim_folder
    from ..kernels import CommandKernel, load_function
    from ..output import check_destinations
    from ..sweep_output import keep_failures, publish_sweeps

    if (kernel is None) == (command is None) or (command and tensors != "numpy"):
        raise kp.InvalidArgument(
            "KERNEL: expected module:function (with any --tensors), or else --exec 'COMMAND {case}'"
        )
    keywords_by_op = narrowing.keywords_by_op(parameters)
    check_destinations([], junit=junit)
    if output:
        claim_folder(output)
    program = None
    if command is not None:
        program = CommandKernel(command, _COMMAND_TIMEOUT if access.timeout is None else access.timeout)
        access = dataclasses.replace(access, timeout=None)
    # What the kernel prints must not end up in the JSON.
    with access.client(server) as client, contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        function = program or load_function(kernel or "")
        results = {
            op_type.__name__: kp.sweep(
                function,
                op_type,
                cases=cases,
                seed=seed,
                tensors=tensors,
                device=device,
                allow=split_commas(allow),
                client=client,
                deterministic=deterministic,
                **keywords,
            )
            for op_type, keywords in keywords_by_op.items()
        }
    keep_failures(results, output, program)
    raise Exit(publish_sweeps(results, as_json, junit))
