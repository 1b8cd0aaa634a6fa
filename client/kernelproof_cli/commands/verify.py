from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..op_options import OpOptions
from ..options import Access, Allow, Device, Html, Json, Junit, OutDtype, Reference, Server, split_commas


def verify(
    subject: Annotated[
        str, Argument(metavar="OP|FOLDER", help="conv, pool, elementwise or topk; or a folder that `cases` wrote.")
    ],
    files: Annotated[
        list[str] | None,
        Argument(
            help="The inputs, in order: .npy, .npz, .safetensors, or x.bin:float16:1x56x56x64.", show_default=False
        ),
    ] = None,
    *,
    actual: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="The output to judge. For values and indices: one archive, or this option twice."),
    ] = None,
    parameters: OpOptions,
    out_dtype: OutDtype = None,
    allow: Allow = None,
    rtol: Annotated[float | None, Option(metavar="X", help="Use the classic rule, not the derived bound.")] = None,
    atol: Annotated[float | None, Option(metavar="X", help="Likewise. The one that is left out is 0.")] = None,
    reference: Reference = "cpu",
    server: Server = None,
    device: Device = "auto",
    as_json: Json = False,
    html: Html = None,
    junit: Junit = None,
    access: Access,
) -> None:
    """Judge a kernel's output, and say where and why it is wrong."""
    from kernelproof import InvalidArgument
    from kernelproof._arguments import refuse
    from kernelproof._criteria import Criteria

    from ..formats.op_document import OP_TYPES
    from ..output import check_destinations, say, write_text
    from ..publish import publish, write_files
    from ..results import Result, Run
    from ..tensor_files import read_actual, read_inputs

    criteria: dict[str, Any] = vars(Criteria(tuple(split_commas(allow)), rtol, atol, reference))
    check_destinations([*(files or ()), *(actual or ())], html=html, junit=junit)
    if Path(subject).is_dir() and not (files and subject.lower() in OP_TYPES):
        from ..case_folders import verify_folder

        if files or actual or out_dtype or parameters.given():
            raise InvalidArgument("FOLDER: its manifests give the op and the files; expected one folder, and neither")
        with access.client(server, device) as client:
            runs = [verify_folder(client, Path(subject), criteria)]
        raise Exit(publish(runs, as_json=as_json, html=html, junit=junit, every_case=True))
    if subject.lower() not in OP_TYPES:
        raise refuse("OP|FOLDER", f"one of {', '.join(OP_TYPES)}, or a folder that exists", subject)
    op = parameters.make(subject)
    if not actual:
        raise InvalidArgument("--actual: expected the file that holds the kernel's output")
    with access.client(server, device) as client:
        inputs, outputs = read_inputs(op, files or []), read_actual(actual)
        report = client.verify(op, *inputs, actual=outputs, out_dtype=out_dtype, **criteria)
    if as_json:
        print(report.to_json())
    else:
        say(str(report))
    if html:
        write_text(html, report.to_html())
    write_files([Run(" ".join(actual), results=[Result(report.problem, report.verdict, report)])], None, junit)
    raise Exit(0 if report else 1)
