"""The flags that say how `sweep` calls a Python kernel."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from kernelproof._sweep.convention import Convention


@dataclass(frozen=True)
class Calling:
    tensors: Annotated[str, Option(metavar="KIND", help="What KERNEL takes: numpy, torch or cupy.")] = "numpy"
    device: Annotated[str | None, Option(metavar="NAME", help="Where torch or CuPy tensors are put.")] = None
    strided: Annotated[
        str | None, Option(metavar="[rows]", help="Pass views of every kind; with rows, keep the last axis dense.")
    ] = None
    out: Annotated[bool, Option("--out", help="Pass out=, a dirty buffer that KERNEL must fill.")] = False
    inplace: Annotated[bool, Option("--inplace", help="Let KERNEL write over its first input.")] = False
    resolved: Annotated[bool, Option(help="Whether KERNEL gets the op spelled out, or as users write it.")] = True

    def convention(self) -> "Convention":
        from kernelproof._sweep.convention import Convention

        word = (self.strided or "false").lower()
        strided = word == "true" if word in ("true", "false") else word
        return Convention(self.tensors, self.device, strided, self.out, self.inplace, self.resolved)
