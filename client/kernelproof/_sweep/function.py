"""A PyTorch function as an op that a sweep can draw cases of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arguments import Shape
from .._draw.data import make_data
from .._draw.draw import Draw, DrawnInputs
from .._dtypes import FLOATS, Array, DType
from .._errors import InvalidArgument
from .._fill import Fill
from .._function import Function as AnyFunction
from .._function import outputs_and_work
from .._ops import Op
from .._ops.op import GivenShape, Output, Specs, Work
from .._tensors import TensorSpec
from .convention import Convention
from .libraries import library_for

# Inputs may have this many elements, or a few times what their fixed lengths alone give.
_MOST_ELEMENTS, _TIMES_THE_LEAST = 400_000, 8
# A function that refuses this many different inputs, and takes none, is not traced again.
_MOST_REFUSALS = 100


class Template(NamedTuple):
    """One input. A name stands for a length that is drawn."""

    name: str
    dimensions: tuple[str | int, ...]
    dtype: DType | None = None  # Without one, it has the case's.
    limits: tuple[int, int] | None = None  # Integers stay within an example's range, since they may be indices.

    @property
    def least_size(self) -> int:
        return math.prod(length for length in self.dimensions if isinstance(length, int))


class Subject(NamedTuple):
    function: AnyFunction
    templates: tuple[Template, ...]
    device: str
    import_line: str  # This gives a snippet the function, by the name `op`.
    traces: dict[object, tuple[Sequence[TensorSpec], int] | str]  # Inputs give outputs and work, or an error.


@dataclass(frozen=True, eq=False)
class Function(Op):
    """A problem's text shows an op's fields, so the only one is the function's name."""

    name: str

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def of(cls, name: str, subject: Subject) -> "Function":
        op = cls(name)
        vars(op)["_subject"] = subject
        return op

    @property
    def subject(self) -> Subject:
        subject: Subject = vars(self)["_subject"]
        return subject

    def __getstate__(self) -> dict[str, Any]:
        """Another process only calls the kernel, and the function may not be one that can be pickled."""
        return vars(self) | {"_subject": self.subject._replace(function=abs, traces={})}

    def on_device(self, inputs: Sequence[Array | None]) -> tuple[AnyFunction, Sequence[object]]:
        """Returns the function itself, and copies of the inputs as it takes them."""
        library = library_for(Convention("torch", self.subject.device))
        return self.subject.function, [library.upload(np.array(values)) for values in inputs]

    def output_shape(self, *shapes: GivenShape) -> Shape:
        raise TypeError("a function's shapes depend on its dtypes too")

    def resolve(self, *shapes: GivenShape) -> "Function":
        return self

    @property
    def _inputs(self) -> tuple[str, ...]:
        return tuple(template.name for template in self.subject.templates)

    def _data_dtype(self, specs: Specs) -> DType:
        dtypes = [spec.dtype for spec in specs.values()]
        return next((dtype for dtype in dtypes if dtype in FLOATS), dtypes[0])

    def _out_dtypes(self, data_dtype: DType) -> tuple[DType, ...]:
        return tuple(dict.fromkeys((data_dtype, *FLOATS)))

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        return tuple(
            Output(f"output {position}", spec, self._axis_names(len(spec.shape)))
            for position, spec in enumerate(self._trace(specs)[0])
        )

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work(steps=self._trace(specs)[1])

    def _trace(self, specs: Specs) -> tuple[Sequence[TensorSpec], int]:
        traces, key = self.subject.traces, tuple(specs.values())
        if key not in traces:
            function, device = self.subject.function, self.subject.device
            is_hopeless = len(traces) >= _MOST_REFUSALS and all(isinstance(one, str) for one in traces.values())
            try:
                traces[key] = next(iter(traces.values())) if is_hopeless else outputs_and_work(function, key, device)
            except InvalidArgument as error:
                traces[key] = str(error)
        if isinstance(found := traces[key], str):
            raise InvalidArgument(found)
        return found

    @classmethod
    def _example(cls) -> Op:
        raise TypeError("a function has no parameters")

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Op, DrawnInputs]:
        op: Function = draw.choices["function"][0]
        templates = op.subject.templates
        names = dict.fromkeys(name for template in templates for name in template.dimensions if isinstance(name, str))
        lengths: dict[str | int, int] = {
            name: draw.genes.size(f"length of {name}", 12, 512, boldness=1.5, alignable=True) for name in names
        }
        shapes = [tuple(lengths.get(one) or int(one) for one in template.dimensions) for template in templates]
        # Tracing takes a while, so a case that is plainly too large is turned down before it.
        least = sum(template.least_size for template in templates)
        if sum(map(math.prod, shapes)) > max(_MOST_ELEMENTS, _TIMES_THE_LEAST * least):
            raise InvalidArgument("inputs: they are too large")
        return op, tuple(
            shape if template.dtype is None else TensorSpec(shape, template.dtype)
            for template, shape in zip(templates, shapes, strict=True)
        )

    @property
    def _adds_up(self) -> bool:
        return True

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        """Later inputs stay moderate, so that the output still says something about the first."""
        position = self._inputs.index(name)
        if limits := self.subject.templates[position].limits:
            uniform = Fill("uniform", spec.shape, "float64", seed=seed).array()
            return np.asarray(limits[0] + np.floor(uniform * (limits[1] - limits[0] + 1))).astype(spec.dtype)
        return make_data(pattern if not position or pattern in ("integers", "positive") else "normal", *spec, seed)


def as_given(op: Op) -> Op | AnyFunction:
    """Returns what the caller asked to sweep."""
    return op.subject.function if isinstance(op, Function) else op
