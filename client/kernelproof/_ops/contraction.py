"""What the ops that sum products of x and w share: their inputs, their dtypes, TF32, a bias and an epilogue."""

from collections.abc import Mapping
from dataclasses import replace

from .._arguments import Shape, choice, refuse
from .._draw.data import make_data
from .._draw.draw import Draw, Shapes
from .._dtypes import FLOAT32, FLOATS, PROMOTED, Array, DType, as_dtype
from .._errors import InvalidArgument
from .._expression import EPILOGUE_NAMES, input_count, parse
from .._tensors import TensorSpec
from .op import ExpressionField, Op, Specs, as_flag

PRECISION_FLAG = as_flag("ieee or tf32.")
EPILOGUE_FLAG = as_flag("an expression over y and the extra inputs: 'relu(y + a)'.")
EXTRAS = tuple(EPILOGUE_NAMES[1:])
_EPILOGUES = (None, "relu(y)", "relu(y + a)", "gelu(y)", "silu(y) * a")
_HEADROOM = 1024  # Huge data stays this far below overflow, so that most sums are finite.


class Contraction(Op):
    _inputs = ("x", "w", "bias", *EXTRAS)
    _optional_inputs = ("bias",)
    _expression = ExpressionField("epilogue", EPILOGUE_NAMES, offset=2)
    _adds_up = True

    # Each subclass declares these as fields, in the order of its own arguments.
    precision: str
    epilogue: str | None

    def __post_init__(self) -> None:
        choice("precision", self.precision, ("ieee", "tf32"))
        if self.epilogue is not None:
            parse("epilogue", self.epilogue, EPILOGUE_NAMES)

    def _check_extras(self, shapes: Mapping[str, Shape], output: Shape) -> None:
        extras = {name: shape for name, shape in shapes.items() if name in EXTRAS}
        if self.epilogue is None:
            if extras:
                expected = f"at most x, w and bias, since this {type(self).__name__} has no epilogue"
                raise refuse("inputs", expected, 3 + len(extras))
            return
        try:
            parse("epilogue", self.epilogue, EPILOGUE_NAMES, 1 + len(extras))
        except InvalidArgument as error:
            raise InvalidArgument(f"{error}; pass x, w, bias or None, then the extras") from None
        for name, shape in extras.items():
            self._check_broadcasts(name, shape, output)

    @staticmethod
    def _check_broadcasts(name: str, shape: Shape, output: Shape) -> None:
        pairs = zip(reversed(shape), reversed(output), strict=False)
        if len(shape) > len(output) or any(size not in (1, full) for size, full in pairs):
            raise refuse(name, f"a shape that broadcasts to the output's, {output}", shape)

    def _data_dtype(self, specs: Specs) -> DType:
        dtype = super()._data_dtype({name: specs[name] for name in ("x", "w")})
        if "bias" in specs:
            as_dtype("bias", specs["bias"].dtype, (dtype, FLOAT32) if dtype.itemsize == 2 else (dtype,))
        for name in EXTRAS:
            if name in specs:
                as_dtype(name, specs[name].dtype, FLOATS + PROMOTED)
        return dtype

    @staticmethod
    def _draw_epilogue(draw: Draw) -> str | None:
        epilogue: str | None = draw.parameter("epilogue", _EPILOGUES if draw.takes_extras else [None], {None: 4})
        return epilogue

    def _draw_extras(self, draw: Draw, x: Shape, w: Shape) -> Shapes:
        if self.epilogue is None:
            return ()
        output = replace(self, epilogue=None).output_shape(x, w)  # type: ignore[call-arg]
        return tuple(draw.broadcast(name, output) for name in EXTRAS[: input_count(self.epilogue, EPILOGUE_NAMES) - 1])

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        # The other inputs stay finite and moderate, so that the output still says something about x.
        keeps_pattern = name == "x" or pattern in ("integers", "positive")
        return make_data(pattern if keeps_pattern else "normal", *spec, seed, _HEADROOM)

    def _case_params(self, specs: Specs) -> dict[str, object]:
        return super()._case_params(specs) | {"bias": "bias" in specs}
