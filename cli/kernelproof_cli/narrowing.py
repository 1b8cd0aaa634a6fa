"""The flags that say which problems to generate, for `sweep` and `cases`."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from .op_options import OpOptions
from .options import split_commas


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
        list[str] | None, Option(metavar="NxN..", help="Only this shape for the first input. Repeat it for several.")
    ] = None
    bias: Annotated[
        bool | None, Option(help="Always or never a bias, for the ops that take one.", show_default=False)
    ] = None
    specials: Annotated[
        bool | None,
        Option(help="Whether data may be NaN, infinite, huge or subnormal. Default: it may.", show_default=False),
    ] = None

    def keywords_by_op(self, parameters: OpOptions) -> dict[str, dict[str, Any]]:
        """kp.sweep's keywords, `op` included, for each op that was named or else that they fit."""
        from kernelproof import InvalidArgument
        from kernelproof._ops import OPS
        from kernelproof._sweep.cases import generate
        from kernelproof._sweep.space import make_space

        from .formats.op_document import op_type_named
        from .tensor_files import parse_shape

        shared: dict[str, Any] = {
            "dtypes": split_commas(self.dtype) or None,
            "ndim": self.ndim or None,
            "shapes": [(parse_shape("--shape", text),) for text in self.shape or ()] or None,
            "bias": self.bias,
            "specials": self.specials is not False,
        }
        found, complaints = {}, []
        for name in split_commas(self.op) or OPS:
            op_type = op_type_named("--op", name)
            try:
                keywords = shared | parameters.given_for(op_type, several_choices=True)
                keywords["op"] = parameters.wrapped(op_type)
                next(generate(make_space(**keywords), 0), None)
                found[op_type.__name__] = keywords
            except InvalidArgument as error:
                if self.op:
                    raise
                complaints.append(str(error))
        if not found:
            raise InvalidArgument("no op fits these options:\n" + "\n".join(dict.fromkeys(complaints)))
        return found
