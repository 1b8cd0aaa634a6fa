import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from .._arguments import Shape, flag, normalise, refuse
from .._draw.draw import Draw, DrawnInputs
from .._draw.genes import ANY_WIDTH
from .._dtypes import DType
from .._errors import InvalidArgument
from .._tensors import TensorSpec
from .contraction import EPILOGUE_FLAG, PRECISION_FLAG, Contraction
from .op import GivenShape, Output, Specs, Work, as_flag

_LINEAR = {"ndim": 2, "w": "matrix", "transpose_x": False, "transpose_w": True}
_HEADS = {"ndim": 4, "w": "batch", "transpose_x": False, "batch0": 2, "batch1": 4, "x is shared": 0, "m": 128}
_LAYERS = (
    _LINEAR | {"m": 64, "n": ANY_WIDTH, "k": 128},  # a projection up
    _LINEAR | {"m": 64, "n": 128, "k": ANY_WIDTH},  # a projection down
    _LINEAR | {"m": 1, "n": 128, "k": ANY_WIDTH},  # decoding one token
    _LINEAR | {"transpose_x": True, "transpose_w": False, "m": 64, "n": 64, "k": 4096},  # a weight gradient
    _HEADS | {"transpose_w": True, "n": 128, "k": 64},  # attention's scores
    _HEADS | {"transpose_w": False, "n": 64, "k": 128},  # attention's values
)


class Sizes(NamedTuple):
    """A Matmul as a batch of products of m x k and k x n matrices. A 1-D x is one row, and a 1-D w one column."""

    batch: Shape
    m: int
    n: int
    k: int
    has_rows: bool  # The output lacks this axis if x is 1-D.
    has_columns: bool  # The output lacks this axis if w is 1-D.

    @property
    def output_shape(self) -> Shape:
        return (*self.batch, *[self.m] * self.has_rows, *[self.n] * self.has_columns)

    def as_matrices(self, shape: Shape) -> Shape:
        """Gives a shape that broadcasts to the output's all the batch axes, then rows and columns."""
        full = [*[1] * (len(self.output_shape) - len(shape)), *shape]
        columns = full.pop() if self.has_columns else 1
        rows = full.pop() if self.has_rows else 1
        return (*full, rows, columns)


@dataclass(frozen=True)
class Matmul(Contraction):
    """x @ w + bias, as in PyTorch: batch axes broadcast. Inputs: x, w[, bias or None, *extras of the epilogue]."""

    transpose_x: bool = field(default=False, metadata=as_flag("x is stored as K x M."))
    transpose_w: bool = field(default=False, metadata=as_flag("w is stored as N x K, as in a linear layer."))
    precision: str = field(default="ieee", metadata=PRECISION_FLAG)
    epilogue: str | None = field(default=None, metadata=EPILOGUE_FLAG)

    _quantized_inputs = ("x", "w")

    def __post_init__(self) -> None:
        normalise(
            self, transpose_x=flag("transpose_x", self.transpose_x), transpose_w=flag("transpose_w", self.transpose_w)
        )
        super().__post_init__()

    def output_shape(self, *shapes: GivenShape) -> Shape:
        named = self._shapes(shapes)
        output = self._sizes(named["x"], named["w"]).output_shape
        if "bias" in named:
            self._check_broadcasts("bias", named["bias"], output)
        self._check_extras(named, output)
        return output

    def _sizes(self, x: Shape, w: Shape) -> Sizes:
        m, k = _outer_and_inner("x", x, inner_last=not self.transpose_x)
        n, k_of_w = _outer_and_inner("w", w, inner_last=self.transpose_w)
        if k != k_of_w:
            axis = "last" if self.transpose_w or len(w) == 1 else "second to last"
            advice = f"; is transpose_w={not self.transpose_w} meant?" if n == k and len(w) > 1 else ""
            raise InvalidArgument(f"w: expected {k} in its {axis} axis, to match x {x}, got shape {w}{advice}")
        pairs = list(itertools.zip_longest(reversed(x[:-2]), reversed(w[:-2]), fillvalue=1))
        if any(of_x != of_w and 1 not in (of_x, of_w) for of_x, of_w in pairs):
            raise refuse("w", f"batch axes that broadcast with those of x, {x[:-2]}", w[:-2])
        batch = tuple(of_w if of_x == 1 else of_x for of_x, of_w in reversed(pairs))
        return Sizes(batch, m, n, k, has_rows=len(x) > 1, has_columns=len(w) > 1)

    def _scale_steps(self, name: str, rank: int, channels: int, terms: int) -> Shape:
        """For each axis of an operand, how many cells share a scale that covers so many rows or columns, and terms."""
        terms_last = self.transpose_w if name == "w" else not self.transpose_x
        return (terms,) if rank == 1 else (*[1] * (rank - 2), *((channels, terms) if terms_last else (terms, channels)))

    def _sizes_of(self, specs: Specs) -> Sizes:
        return self._sizes(specs["x"].shape, specs["w"].shape)

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        sizes = self._sizes_of(specs)
        batch = ["batch"] if len(sizes.batch) == 1 else [f"batch axis {axis}" for axis in range(len(sizes.batch))]
        names = (*batch, *["row"] * sizes.has_rows, *["column"] * sizes.has_columns)
        return (Output("values", TensorSpec(sizes.output_shape, out_dtype), names or self._axis_names(0)),)

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work(multiply_adds=output.size * self._sizes_of(specs).k)

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # Weights are scaled so that long sums stay well inside float16.
        if name != "w" or not shape:
            return 0.0, 1.0
        return 0.0, max(_outer_and_inner(name, shape, self.transpose_w)[1], 1) ** -0.5

    def _case_params(self, specs: Specs) -> dict[str, object]:
        sizes = self._sizes_of(specs)
        counts = {"batch": math.prod(sizes.batch), "m": sizes.m, "n": sizes.n, "k": sizes.k}
        return super()._case_params(specs) | counts

    @classmethod
    def _example(cls) -> Self:
        return cls()

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        draw.genes.layers(_LAYERS)
        genes, x, w = draw.genes, draw.given(0), draw.given(1)
        op = cls(
            transpose_x=draw.parameter("transpose_x", (False, True), {False: 3}),
            transpose_w=draw.parameter("transpose_w", (False, True)),
            precision=draw.parameter("precision", ["ieee"]),
            epilogue=cls._draw_epilogue(draw),
        )
        m, n = (genes.size(name, 9, 300, boldness=1.5, alignable=True) for name in "mn")
        k = genes.size("k", 20, 4096, boldness=2, alignable=True)
        if x is None:
            rank = draw.ndim({1: 0.4, 2: 6, 3: 3, 4: 1.5})
            batch = tuple(genes.size(f"batch{axis}", 3, 16, boldness=0.5) for axis in range(rank - 2))
            k = k if w is None else _outer_and_inner("w", w, op.transpose_w)[1]
            own = draw.broadcast("x", batch, keep_rank=True) if genes.weighted("x is shared", {0: 4, 1: 1}) else batch
            x = (k,) if rank == 1 else (*own, *((k, m) if op.transpose_x else (m, k)))
        else:
            batch, k = x[:-2], _outer_and_inner("x", x, not op.transpose_x)[1]
        if w is None:
            matrix = (n, k) if op.transpose_w else (k, n)
            forms = {"matrix": matrix, "batch": (*batch, *matrix), "vector": (k,)}
            forms["broadcast"] = (*draw.broadcast("w", (2, *batch)), *matrix)
            w = forms[genes.pick("w", list(forms), {"matrix": 4, "batch": 6, "vector": 0.7})]
        output = op._sizes(x, w).output_shape
        bias = None
        if draw.has("bias"):
            bias = draw.broadcast("bias", output) if genes.weighted("any bias", {0: 3, 1: 1}) else output[-1:]
        return op, (x, w, bias, *op._draw_extras(draw, x, w))


def _outer_and_inner(name: str, shape: Shape, inner_last: bool) -> tuple[int, int]:
    """The size that an operand gives the output, and the one that is summed over. A vector has no transpose."""
    if not shape:
        raise refuse(name, "a shape with at least one axis", shape)
    if len(shape) == 1:
        return 1, shape[0]
    return (shape[-2], shape[-1]) if inner_last else (shape[-1], shape[-2])
