"""The list of commands."""

from collections.abc import Sequence
from typing import Annotated

from typer import Exit, Option, Typer

from .bench import bench
from .commands.cases import cases
from .commands.check import check
from .commands.info import info
from .commands.run import run
from .commands.sweep import sweep
from .commands.verify import verify
from .op_options import with_implied_values
from .option_groups import with_option_groups
from .serve import serve
from .signals import stopping_on_signals

_TAKE_OPS = (verify, sweep, cases, run)


def _print_version(wanted: bool) -> None:
    if wanted:
        from kernelproof import __version__

        print(f"kernelproof {__version__}")
        raise Exit


def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Is this kernel's output right, and if not, where and why?"""


def run_command_line(arguments: Sequence[str]) -> None:
    app = Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # rich takes longer to import than all the rest of --help
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        epilog="Exit status: 0 pass, 1 verification failed, 2 bad usage or input, 3 server or device unavailable.",
    )
    app.callback()(_root)
    chosen = next((argument for argument in arguments if not argument.startswith("-")), None)
    for command in (check, verify, sweep, cases, run, info, bench):
        # The ops' flags need NumPy, so a command that is only listed in --help is given no options.
        if command.__name__ != chosen:
            app.command(command.__name__, help=command.__doc__)(lambda: None)
            continue
        epilog = None
        if command in _TAKE_OPS:
            from kernelproof._ops import OPS

            epilog, arguments = f"Ops: {', '.join(OPS)}.", with_implied_values(arguments)
        app.command(epilog=epilog)(stopping_on_signals()(with_option_groups(command)))
    app.command()(serve)  # It has its own way with signals.
    app(args=arguments, prog_name="kernelproof")
