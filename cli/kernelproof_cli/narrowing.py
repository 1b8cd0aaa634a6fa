"""The flags that say which problems to generate, for `sweep` and `cases`."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from .op_options import OpOptions
from .options import OutDtype, split_commas


@dataclass(frozen=True)
class Narrowing:
    op: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this op. Default: each that fits the other options."),
    ] = None
    dtype: Annotated[
        list[str] | None, Option("--dtype", "--dtypes", metavar="NAME", help="Only these dtypes: float32,float16.")
    ] = None
    ndim: Annotated[
        list[int] | None, Option(metavar="N", help="Only this many spatial dimensions; for other ops, axes.")
    ] = None
    shape: Annotated[
        list[str] | None,
        Option(metavar="NxN..[:NxN..]", help="Only this shape for the first input, or these for each. Repeatable."),
    ] = None
    filter_size: Annotated[
        list[str] | None, Option(metavar="N[xN..]", help="Only this size for a Conv's filter. Repeatable.")
    ] = None
    where: Annotated[
        list[str] | None,
        Option(metavar="CONDITION", help="Only cases for which this is true: 'x[1] % 8 == 0 and op.groups == 1'."),
    ] = None
    bias: Annotated[
        bool | None, Option(help="Always or never a bias, for the ops that take one.", show_default=False)
    ] = None
    specials: Annotated[
        bool | None,
        Option(help="Whether data may be NaN, infinite, huge or subnormal. Default: it may.", show_default=False),
    ] = None
    quantized: Annotated[
        list[str] | None,
        Option(metavar="SCHEME", help="Quantise so: x=int8:tensor,w=uint4:1x128:zero_point; or all. Repeatable."),
    ] = None
    out_dtype: OutDtype = None

    def keywords_by_op(self, parameters: OpOptions) -> dict[str, dict[str, Any]]:
        """kp.sweep's keywords, `op` included, for each op that was named or else that they fit."""
        from kernelproof import InvalidArgument
        from kernelproof._ops import OPS
        from kernelproof._sweep.cases import generate
        from kernelproof._sweep.space import make_space

        from .condition import condition
        from .formats.op_document import op_type_named
        from .tensor_files import parse_shape

        shared: dict[str, Any] = {
            "dtypes": split_commas(self.dtype) or None,
            "ndim": self.ndim or None,
            "shapes": [_input_shapes(text) for text in self.shape or ()] or None,
            "bias": self.bias,
            "specials": self.specials is not False,
            "out_dtype": self.out_dtype,
            "quantized": self.quantized == ["all"] or self.quantized,
        }
        if self.filter_size:
            shared["filter_size"] = {parse_shape("--filter-size", text) for text in self.filter_size}
        found, complaints = {}, []
        for name in split_commas(self.op) or OPS:
            op_type = op_type_named("--op", name)
            try:
                keywords = shared | parameters.given_for(op_type, several_choices=True)
                op = keywords["op"] = parameters.wrapped(op_type)
                example = op_type._example() if op is op_type else dataclasses.replace(op, op=op_type._example())
                keywords["where"] = condition(self.where, example) if self.where else None
                next(generate(make_space(**keywords), 0), None)
                found[op_type.__name__ if op is op_type else f"{type(op).__name__}({op_type.__name__})"] = keywords
            except InvalidArgument as error:
                if self.op:
                    raise
                complaints.append(str(error))
        if not found:
            raise InvalidArgument("no op fits these options:\n" + "\n".join(dict.fromkeys(complaints)))
        return found


def _input_shapes(text: str) -> tuple[tuple[int, ...] | None, ...]:
    """Colons part the inputs' shapes, and "none" stands for an absent input."""
    from .tensor_files import parse_shape

    return tuple(None if part.lower() == "none" else parse_shape("--shape", part) for part in text.split(":"))
