import contextlib
import itertools
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..access import Access
from ..op_options import OpOptions
from ..options import Allow, Atol, Device, Html, Json, Junit, OutDtype, Reference, Rtol, Server, Ulps, split_commas
from ..quantization import Quantization


def verify(
    subject: Annotated[
        str, Argument(metavar="OP|FOLDER", help="One of the ops below, or a folder that `cases` wrote.")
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
        Option(metavar="FILE", help="The output to judge. For several: one archive, or this option for each."),
    ] = None,
    parameters: OpOptions,
    quantization: Quantization,
    out_dtype: OutDtype = None,
    allow: Allow = None,
    ulps: Ulps = None,
    rtol: Rtol = None,
    atol: Atol = None,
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
    from kernelproof._ops import OPS
    from kernelproof._results import Result, Run
    from kernelproof._results.junit import junit_xml
    from kernelproof._results.provenance import Provenance

    from ..destinations import check_destinations
    from ..output import say
    from ..publish import publish
    from ..tensor_files import paths_of, read_actual
    from ..writing import write_text

    criteria = Criteria(tuple(split_commas(allow)), rtol, atol, reference, ulps)
    if Path(subject).is_dir() and not (files and subject.lower() in OPS):
        from ..case_folders import case_files, recorded_seed, verify_folder

        if files or actual or out_dtype or parameters.given or quantization.given:
            raise InvalidArgument("FOLDER: its manifests give the op and the files; expected one folder, and neither")
        check_destinations(itertools.chain(case_files(Path(subject)), access.files()), html=html, junit=junit)
        provenance = Provenance.now(criteria, recorded_seed(Path(subject)))
        with access.client(server, device) as client:
            runs = [verify_folder(client, Path(subject), vars(criteria))]
        raise Exit(publish(runs, provenance, as_json=as_json, html=html, junit=junit, every_case=True))
    if subject.lower() not in OPS:
        raise refuse("OP|FOLDER", f"one of {', '.join(OPS)}, or a folder that exists", subject)
    op = parameters.make(subject)
    if not actual:
        raise InvalidArgument("--actual: expected the file that holds the kernel's output")
    sources = [*(files or ()), *quantization.files(), *actual]
    check_destinations([*paths_of(sources), *access.files()], html=html, junit=junit)
    provenance = Provenance.now(criteria)
    with access.client(server, device) as client:
        inputs = quantization.read_inputs(op, files or [])
        outputs = read_actual(actual, client._call(op, inputs, out_dtype).signature.output_names)
        report = client.verify(op, *inputs, actual=outputs, out_dtype=out_dtype, **vars(criteria))
    with contextlib.ExitStack() as last_first:  # Each form is tried whatever becomes of the others.
        if as_json:
            last_first.callback(print, report.to_json())
        else:
            last_first.callback(say, str(report))
        if html:
            last_first.callback(write_text, html, report.to_html())
        if junit:
            run = Run(" ".join(actual), results=[Result(report.problem, report.verdict, report)])
            write_text(junit, junit_xml([run], provenance))
    raise Exit(0 if report else 1)
