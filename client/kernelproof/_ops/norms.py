import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .._arguments import Shape, normalise, real, refuse
from .._draw.data import make_data
from .._draw.draw import Draw, DrawnInputs
from .._dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, as_dtype
from .._tensors import TensorSpec
from . import rows
from .op import GivenShape, Op, Specs, Work, as_flag

_EPS_FLAG = as_flag("what is added under the root.")
_LARGE_MEAN = 1000  # Beside a spread of 1, this makes a float32 variance cancel if it is taken in one pass.


@dataclass(frozen=True)
class Norm(Op):
    """Normalises the last axis. Beside 16-bit data, a weight or a bias may be float32."""

    eps: float

    _adds_up = True

    def __post_init__(self) -> None:
        normalise(self, eps=real("eps", self.eps))
        if self.eps < 0:
            raise refuse("eps", "a number of at least 0", self.eps)

    def output_shape(self, *shapes: GivenShape) -> Shape:
        named = self._shapes(shapes)
        x = named.pop("x")
        rows.from_front(-1, x)
        for name, shape in named.items():
            if shape != x[-1:]:
                raise refuse(name, f"shape {x[-1:]}, the last axis of x", shape)
        return x

    def _data_dtype(self, specs: Specs) -> DType:
        dtype = as_dtype("x", specs["x"].dtype, self._dtypes)
        for name, spec in specs.items():
            as_dtype(name, spec.dtype, (dtype, FLOAT32) if dtype.itemsize == 2 else (dtype,))
        return dtype

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work(steps=rows.NORMALISING_STEPS * output.size)

    def _case_params(self, specs: Specs) -> dict[str, object]:
        x = specs["x"].shape
        sizes = rows.sizes_around(len(x) - 1, x)
        present = {f"has_{name}": name in specs for name in self._optional_inputs}
        return super()._case_params(specs) | {"rows": sizes["outer"], "length": sizes["length"]} | present

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        if name != "x":  # Extreme values here would only hide what the kernel did with x.
            return make_data(pattern if pattern == "integers" else "normal", *spec, seed)
        if pattern == "close" and spec.dtype.itemsize > 2:  # The mean's own rounding would hide a spread of a few ulps.
            return np.asarray(make_data("normal", *spec, seed) + _LARGE_MEAN)
        # Huge squares may overflow float16, but not the type that they are summed in, where kernels differ.
        largest_sum = float(np.finfo(FLOAT64 if spec.dtype == FLOAT64 else FLOAT32).max)
        headroom = 1 if spec.dtype == FLOAT16 else 4 * math.sqrt(largest_sum) * math.sqrt(spec.shape[-1])
        return make_data(pattern, *spec, seed, headroom)

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # A mean of 0 would hide a kernel that does not subtract it, and a deviation of 1 one that does not divide.
        return (0.5, 2.0) if name == "x" else (0.0, 1.0)

    @classmethod
    def _example(cls) -> Self:
        return cls(1e-5)

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        x = rows.draw_rows(draw, rows.draw_rank(draw), -1)
        op = cls(draw.parameter("eps", (1e-5, 1e-6, 1e-12, 0.1), {1e-5: 3, 1e-6: 3}))
        return op, (x, *(x[-1:] if draw.has(name) else None for name in op._optional_inputs))


@dataclass(frozen=True)
class LayerNorm(Norm):
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis. The variance is divided by its length."""

    eps: float = field(default=1e-5, metadata=_EPS_FLAG)

    _inputs = ("x", "weight", "bias")
    _optional_inputs = ("weight", "bias")


@dataclass(frozen=True)
class RMSNorm(Norm):
    """x / sqrt(mean(x * x) + eps) * weight, over the last axis."""

    eps: float = field(default=1e-6, metadata=_EPS_FLAG)

    _inputs = ("x", "weight")
    _optional_inputs = ("weight",)
