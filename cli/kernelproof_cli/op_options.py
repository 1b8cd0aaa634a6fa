"""The ops' parameters as flags."""

import dataclasses
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from kernelproof._ops import Op

_PER_DIMENSION = ("window", "stride", "padding", "dilation")
_WORDS: dict[str, dict[str, Any]] = {"window": {"global": None}, "padding": {"same": "same", "valid": "valid"}}


@dataclass(frozen=True)
class OpOptions:
    """None means that the flag was not given."""

    stride: Annotated[str | None, Option(metavar="N[,N..]", help="Conv, Pool: one value, or one a dimension.")] = None
    padding: Annotated[
        str | None, Option(metavar="N[,N..]", help="Conv, Pool: 1, or 1,2, or before:after as 0:1,0:1, or same.")
    ] = None
    dilation: Annotated[str | None, Option(metavar="N[,N..]", help="Conv, Pool: 1 is dense.")] = None
    layout: Annotated[
        str | None, Option(metavar="NAME", help="Conv, Pool: channels_first (NCHW) or channels_last (NHWC).")
    ] = None
    groups: Annotated[int | None, Option(metavar="N", help="Conv: the number of channel groups.")] = None
    precision: Annotated[str | None, Option(metavar="NAME", help="Conv: ieee or tf32.")] = None
    epilogue: Annotated[
        str | None, Option(metavar="TEXT", help="Conv: an expression over y and the extra inputs: 'relu(y + a)'.")
    ] = None
    kind: Annotated[str | None, Option(metavar="NAME", help="Pool: max, min, absmax, avg or sum.")] = None
    window: Annotated[str | None, Option(metavar="N[,N..]", help="Pool: the window's size, or global.")] = None
    ceil_mode: Annotated[bool | None, Option(help="Pool: round the output's size up.", show_default=False)] = None
    count_include_pad: Annotated[bool | None, Option(help="Pool: count padding in an average.", show_default=False)] = (
        None
    )
    return_indices: Annotated[bool | None, Option(help="Pool: give indices too.", show_default=False)] = None
    expression: Annotated[
        str | None, Option("--expression", "-e", metavar="TEXT", help="Elementwise: such as 'silu(a) * b'.")
    ] = None
    k: Annotated[int | None, Option("--k", "-k", metavar="N", help="TopK: how many values.")] = None
    axis: Annotated[int | None, Option(metavar="N", help="TopK: the axis to select along.")] = None
    largest: Annotated[
        bool | None,
        Option("--largest/--smallest", " /--no-largest", help="TopK: which end to take.", show_default=False),
    ] = None
    sorted: Annotated[bool | None, Option(help="TopK: whether the values are in order.", show_default=False)] = None

    def given(self) -> dict[str, Any]:
        """The flags that were given, as arguments of an op."""
        return {
            name: _per_dimension(name, value) if name in _PER_DIMENSION else value
            for name, value in vars(self).items()
            if value is not None
        }

    def given_for(self, op_type: "type[Op]") -> dict[str, Any]:
        from kernelproof import InvalidArgument

        given, names = self.given(), [field.name for field in dataclasses.fields(op_type)]
        if foreign := [name for name in given if name not in names]:
            raise InvalidArgument(
                f"{flag(foreign[0])}: {op_type.__name__} has no such parameter; expected {', '.join(map(flag, names))}"
            )
        return given

    def make(self, name: str) -> "Op":
        from kernelproof import InvalidArgument

        from .formats.op_document import op_type_named

        op_type = op_type_named("OP", name)
        given = self.given_for(op_type)
        for field in dataclasses.fields(op_type):
            if field.default is dataclasses.MISSING and field.name not in given:
                raise InvalidArgument(f"{flag(field.name)}: {op_type.__name__} needs this option")
        return op_type(**given)


def flag(parameter: str) -> str:
    return "-k" if parameter == "k" else "--" + parameter.replace("_", "-")


def _per_dimension(name: str, text: str) -> Any:
    from kernelproof._arguments import refuse

    words = _WORDS.get(name, {})
    if text.lower() in words:
        return words[text.lower()]
    try:
        sides = [tuple(map(int, item.split(":"))) for item in re.split("[,x]", text.strip("()[] "))]
    except ValueError:
        forms = ["2", "2,1", *(["0:1,0:1 (before:after)"] if name == "padding" else []), *words]
        raise refuse(flag(name), "a value like " + " or ".join(forms), text) from None
    values = tuple(side[0] if len(side) == 1 else side for side in sides)
    return values[0] if len(values) == 1 and isinstance(values[0], int) else values
