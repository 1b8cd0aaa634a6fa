import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from ..access import Access, default_server
from ..options import Json, split_commas

if TYPE_CHECKING:
    from kernelproof import Error
    from kernelproof._transport import NodeInfo


def info(
    *,
    server: Annotated[
        list[str] | None,
        Option(metavar="HOST:PORT", help="The nodes to show, with commas between. Default: $KERNELPROOF_SERVER."),
    ] = None,
    as_json: Json = False,
    access: Access,
) -> None:
    """Show each node's version, devices and limits."""
    from concurrent.futures import ThreadPoolExecutor

    from kernelproof import Error, InvalidArgument
    from kernelproof._errors import outcome_of

    from ..output import print_json

    def ask(name: str) -> "NodeInfo | Error":
        try:
            with access.client(name) as client:
                return client.info()
        except Error as error:
            if len(names) == 1 or isinstance(error, InvalidArgument):
                raise
            return error

    names = list(dict.fromkeys(split_commas(server or [default_server()])))
    with ThreadPoolExecutor(len(names)) as pool:
        answers = dict(zip(names, pool.map(ask, names), strict=True))
    errors = [answer for answer in answers.values() if isinstance(answer, Error)]
    if as_json:
        nodes = [_document(name, answer) for name, answer in answers.items()]
        first = next((node for node in nodes if "error" not in node), nodes[0])
        print_json({**first, "nodes": nodes})
    else:
        _print_text(answers)
    raise Exit(max((outcome_of(error).exit_code for error in errors), default=0))


def _document(server: str, answer: "NodeInfo | Error") -> dict[str, Any]:
    return {"server": server} | (
        {"error": str(answer)} if isinstance(answer, Exception) else dataclasses.asdict(answer)
    )


def _print_text(answers: "dict[str, NodeInfo | Error]") -> None:
    from kernelproof._printable import printable

    from ..output import print_table, say

    for position, (server, node) in enumerate(answers.items()):
        if position:
            say()
        if isinstance(node, Exception):
            say(f"ERROR: {printable(f'{server}: {node}')}")
            continue
        say(printable(f"kernelproof {node.version} ({server})") + "\n")
        rows = [[value or "-" for value in dataclasses.astuple(device)] for device in node.devices]
        print_table(["Device", "Name", "UUID", "Host", "Driver"], rows)
        if not any(device.kind == "cuda" for device in node.devices):
            say("\nNo GPU is in use: ops run on the CPU.")
        if node.limits:
            say()
            print_table(["Limit", ">Value"], [(name, f"{value:,}") for name, value in sorted(node.limits.items())])
