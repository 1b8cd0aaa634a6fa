from dataclasses import dataclass, field, replace
from typing import Self

from .._arguments import Shape, flag, normalise
from .._draw.draw import Draw, DrawnInputs
from .._tensors import TensorSpec
from . import rows
from .op import GivenShape, Op, Specs, Work, as_flag


@dataclass(frozen=True)
class Softmax(Op):
    """exp(x) over its sum along an axis, or the logarithm of that. A row that is all -inf gives NaN."""

    axis: int = field(default=-1, metadata=as_flag("the axis to normalise along."))
    log: bool = field(default=False, metadata=as_flag("give the logarithm."))

    _inputs = ("x",)
    _adds_up = True

    def __post_init__(self) -> None:
        normalise(self, axis=rows.as_axis(self.axis), log=flag("log", self.log))

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with its axis counted from the front, for an x of this shape."""
        return replace(self, axis=self.axis % len(self.output_shape(*shapes)))

    def output_shape(self, *shapes: GivenShape) -> Shape:
        x = self._shapes(shapes)["x"]
        rows.from_front(self.axis, x)
        return x

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work(steps=rows.NORMALISING_STEPS * output.size)

    def _case_params(self, specs: Specs) -> dict[str, object]:
        return super()._case_params(specs) | rows.sizes_around(self.axis, specs["x"].shape)

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # Logits of a few units give probabilities of many sizes.
        return 0.0, 2.0

    @classmethod
    def _example(cls) -> Self:
        return cls()

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        rank = rows.draw_rank(draw)
        op = cls(rows.draw_axis(draw, rank), draw.parameter("log", (False, True), {False: 2}))
        return op, (rows.draw_rows(draw, rank, op.axis),)
