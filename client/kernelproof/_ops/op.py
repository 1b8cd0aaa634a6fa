"""What every op provides, to the client and the server alike."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from .._arguments import Shape, as_shape, refuse
from .._draw.data import make_data
from .._draw.draw import Draw, DrawnInputs
from .._dtypes import FLOATS, INT64, Array, DType, as_dtype
from .._errors import InvalidArgument
from .._tensors import Tensor, TensorSpec

if TYPE_CHECKING:
    from .window import Geometry

GivenShape = Sequence[int] | None
# These are the inputs that a call has, by name and in order. An optional one that it lacks is left out.
Specs = Mapping[str, TensorSpec]


class Output(NamedTuple):
    name: str  # This is "values", "indices", or a name of the op's own.
    spec: TensorSpec
    axis_names: tuple[str, ...]

    def indices(self) -> "Output":
        """The output that says where each of these values came from."""
        return Output("indices", TensorSpec(self.spec.shape, INT64), self.axis_names)


class Work(NamedTuple):
    """What an op does beyond reading its inputs, evaluating its expression and writing its first output."""

    multiply_adds: int = 0  # These run on tensor cores or BLAS.
    steps: int = 0


class ExpressionField(NamedTuple):
    """The parameter that holds an op's expression."""

    name: str
    variables: str
    offset: int = 0  # Variable i stands for input i + offset, except for an epilogue's y.


class Flag(NamedTuple):
    """How a parameter is given on the command line. Its field's type says how a value is read."""

    help: str
    choices: Sequence[str] = ()  # A sweep takes several of these, with commas between them.
    words: Mapping[str, object] = {}  # These stand for values that are not numbers.
    spellings: tuple[str, ...] = ()  # These replace the flag that is named after the field.


def as_flag(help: str, **details: Any) -> dict[str, Flag]:
    """The metadata that every field of an op has, but for one that holds another op."""
    return {"flag": Flag(help, **details)}


@dataclass(frozen=True)
class Op(ABC):
    """An op is a frozen dataclass of parameters, which checks them in `__post_init__`.

    Users see only its fields, `output_shape` and `resolve`. The names with an underscore are for the rest of
    kernelproof, which reads most of them through a Signature. Those that take `specs` are called on the resolved op.

    An op that is derived from another, as a gradient is, holds it in a field named `op`.
    """

    _expression: ClassVar[ExpressionField | None] = None
    _quantized_inputs: ClassVar[tuple[str, ...]] = ()  # These may be Quantized, or bare data of such a dtype.
    _usual_ndims: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)  # A sweep draws from these, unless it is given `ndim`.
    _legal_ndims: ClassVar[tuple[int, int]] = (1, 8)
    _size_keywords: ClassVar[tuple[str, ...]] = ()  # A sweep takes these too, with a size or one for each dimension.

    @abstractmethod
    def output_shape(self, *shapes: GivenShape) -> Shape:
        """The first output's shape. Raises InvalidArgument unless inputs of these shapes fit the op."""

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with every parameter spelled out, for inputs of these shapes."""
        self.output_shape(*shapes)
        return self

    # Inputs and outputs

    @property
    @abstractmethod
    def _inputs(self) -> tuple[str, ...]:
        """The names of all the inputs that the op can take, in order."""

    @property
    def _optional_inputs(self) -> tuple[str, ...]:
        """These may be None, and a Signature always has slots for them."""
        return ()

    @property
    def _unread_inputs(self) -> tuple[str, ...]:
        """Only the shapes of these matter. Their data is not sent, and kernels and references are given None."""
        return ()

    def _shapes(self, shapes: Sequence[GivenShape]) -> dict[str, Shape]:
        """The shapes by name, less those of absent inputs. Raises InvalidArgument if there are too few or too many."""
        variables = self._expression.variables if self._expression else ()
        required = [name for name in self._inputs if name not in (*self._optional_inputs, *variables)]
        if len(shapes) > len(self._inputs):
            raise refuse("inputs", f"at most {len(self._inputs)} for {type(self).__name__}", len(shapes))
        if len(shapes) < len(required):
            listed = " and ".join(filter(None, [", ".join(required[:-1]), required[-1]]))
            raise InvalidArgument(f"inputs: {type(self).__name__} expects {listed}; got {len(shapes)}")
        named = dict(zip(self._inputs, shapes, strict=False))
        for name, shape in named.items():
            if shape is None and name not in self._optional_inputs:
                raise refuse(name, "a tensor", None)
        return {name: as_shape(name, shape) for name, shape in named.items() if shape is not None}

    def _adapt(self, given: tuple[object, ...], tensors: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        """The inputs that a client sends, from the caller's own objects and the tensors that they were read as."""
        return tensors

    @property
    def _dtypes(self) -> tuple[DType, ...]:
        """The dtypes that the data may have."""
        return FLOATS

    def _data_dtype(self, specs: Specs) -> DType:
        """Checks every input's dtype, and returns the one that the op works on. By default all must have the same."""
        first = next(iter(specs))
        dtype = as_dtype(first, specs[first].dtype, self._dtypes)
        for name, spec in specs.items():
            if spec.dtype != dtype:
                raise InvalidArgument(f"{name}: expected the dtype of {first}, {dtype.name}, got {spec.dtype.name}")
        return dtype

    def _out_dtypes(self, data_dtype: DType) -> tuple[DType, ...]:
        """The dtypes that the first output may have, with the default first."""
        return tuple(dict.fromkeys((data_dtype, *FLOATS))) if data_dtype in FLOATS else (data_dtype,)

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        shape = self.output_shape(*self._in_order(specs))
        return (Output("values", TensorSpec(shape, out_dtype), self._axis_names(len(shape))),)

    def _axis_names(self, rank: int) -> tuple[str, ...]:
        """What findings call the axes of the first output. A scalar is judged as one element on one axis."""
        return tuple(f"axis {axis}" for axis in range(rank or 1))

    @abstractmethod
    def _work(self, specs: Specs, output: TensorSpec) -> Work: ...

    def _geometry(self, *shapes: GivenShape) -> "Geometry":
        raise TypeError(f"{type(self).__name__} slides no window")

    def _in_order(self, specs: Specs) -> list[Shape | None]:
        """The shapes as `output_shape` takes them."""
        slots = [name for name in self._inputs if name in specs or name in self._optional_inputs]
        return [specs[name].shape if name in specs else None for name in slots]

    # Generated problems

    @classmethod
    @abstractmethod
    def _example(cls) -> "Op":
        """An instance that takes every dtype of its class, and stays legal if any one parameter is replaced."""

    @classmethod
    @abstractmethod
    def _draw(cls, draw: Draw) -> tuple["Op", DrawnInputs]:
        """One case of a sweep. It may raise InvalidArgument, or be illegal, and another is then drawn."""

    @property
    def _adds_up(self) -> bool:
        """Whether an output sums many inputs, so that a sweep should favour other data than for a selection."""
        return False

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        return make_data(pattern, *spec, seed)

    def _fitted_input(self, name: str, specs: Specs, seed: int) -> Array | None:
        """Random data for an input whose legal values depend on the shapes, as indices do, or else None."""
        return None

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        """The mean and deviation of the Fill for an input that is given as a shape, which may yet prove illegal."""
        return 0.0, 1.0

    def _case_params(self, specs: Specs) -> dict[str, object]:
        """The op's part of a case's params.txt: its parameters, and the sizes that a plain loop nest needs."""
        return dataclasses.asdict(self)
