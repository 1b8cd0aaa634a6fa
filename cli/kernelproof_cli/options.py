"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Problems = Annotated[
    list[str] | None,
    Argument(help="MIOpenDriver, ckProfiler or benchdnn lines; files or logs of them; or JSON.", show_default=False),
]
Server = Annotated[
    str | None, Option(metavar="HOST:PORT", help="The node to use. Default: $KERNELPROOF_SERVER, else this process.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of text.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write the result as one HTML page.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write the result as JUnit XML.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same data.")]
OutDtype = Annotated[str | None, Option(metavar="DTYPE", help="The output's dtype, if not that of the inputs.")]
Reference = Annotated[
    str, Option(metavar="WHERE", help="Compute the reference on the cpu or the gpu; or on both, and compare them.")
]
Rtol = Annotated[float | None, Option(metavar="X", help="Use the classic rule, not the derived bound.")]
Atol = Annotated[float | None, Option(metavar="X", help="Likewise. The one that is left out is 0.")]
Ulps = Annotated[
    float | None, Option(metavar="N", help="Widen each bound to N ulps of the output, for a chip's stated accuracy.")
]
Allow = Annotated[
    list[str] | None,
    Option(metavar="KIND", help="Accept a kind of cheaper arithmetic, such as tf32. Repeat it, or use commas."),
]


def split_commas(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",")]
