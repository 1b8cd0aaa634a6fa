from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..access import Access
from ..op_options import OpOptions
from ..options import Device, Json, OutDtype, Server
from ..quantization import Quantization


def run(
    op_name: Annotated[str, Argument(metavar="OP", help="One of the ops below.")],
    files: Annotated[
        list[str], Argument(help="The inputs, in order: .npy, .npz, .safetensors, or x.bin:float16:1x56x56x64.")
    ],
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help=".npy, .npz, .safetensors, or else raw. Default: print it."),
    ] = None,
    parameters: OpOptions,
    quantization: Quantization,
    out_dtype: OutDtype = None,
    server: Server = None,
    device: Device = "auto",
    as_json: Json = False,
    access: Access,
) -> None:
    """Run an op on tensors in files."""
    from kernelproof._printable import printable
    from kernelproof._report.text import device_text
    from kernelproof._tensors import spec_of

    from ..destinations import check_destinations
    from ..output import print_json, say
    from ..tensor_files import check_container, paths_of, write_tensors

    op = parameters.make(op_name)
    check_destinations([*paths_of([*files, *quantization.files()]), *access.files()], output=output)
    with access.client(server, device) as client:
        call = client._call(op, quantization.read_inputs(op, files), out_dtype)
        if output:
            check_container("--output", output, call.signature.output_names)
        execution = client._transport.run(call)
    tensors = dict(zip(call.signature.output_names, execution.outputs, strict=True))
    replaced = bool(output and output.exists())
    if output:
        write_tensors(output, tensors)
    if as_json:
        outputs = [
            {"name": name, "dtype": array.dtype.name, "shape": array.shape, "data": None if output else array.tolist()}
            for name, array in tensors.items()
        ]
        ran = {"device": vars(execution.device), "kernel": execution.kernel, "seconds": execution.seconds}
        print_json({"problem": str(call.signature), "outputs": outputs, "file": output and str(output), **ran})
        return
    say(printable(f"Ran {call.signature} with {execution.kernel} on {device_text(execution.device)}"))
    if output:
        written = " and ".join(f"{name} {spec_of(array)}" for name, array in tensors.items())
        say(f"Wrote {written} {'over' if replaced else 'to'} {printable(str(output))}")
    else:
        say("\n".join(f"{name} {spec_of(array)}\n{array}" for name, array in tensors.items()))
