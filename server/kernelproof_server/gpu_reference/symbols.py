"""Defines arrays that record what NumPy code does to one of their elements, as CUDA source.

That lets the GPU run the very formulas that the CPU holds an output to. A symbol answers max() and min() with NaN,
any() with True and all() with False, so the code takes none of its shortcuts.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kernelproof._dtypes import FLOAT64, DType

from .tape import Formula, Step, Tape

_C_TYPES = {"float64": "double", "float32": "float", "int64": "i64", "bool": "bool"}
_SAME_NAME = (
    "sqrt exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh erf erfc floor ceil rint trunc copysign "
    "fmin fmax minimum maximum isnan isinf isfinite signbit"
)
_OPERATORS = {"add": "+", "subtract": "-", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_UFUNCS = {
    **{name: f"{name}({{}})" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}({{}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"{{1}} {sign} {{2}}" for name, sign in (_OPERATORS | _COMPARISONS).items()},
    "multiply": "product({})",
    "divide": "quotient({})",
    "square": "product({1}, {1})",
    "power": "pow({})",
    "absolute": "fabs({})",
    "ndtr": "normcdf({})",
    "negative": "-{1}",
    "reciprocal": "1 / {1}",
    "invert": "!{1}",
}


class Tracer:
    def __init__(self) -> None:
        self._tape = Tape()

    def operand(self) -> "Symbol":
        return Symbol(self, self._tape.operand(), FLOAT64)

    def step(self, text: str, dtype: DType, unless: tuple[str, str] | None = None) -> "Symbol":
        return Symbol(self, self._tape.record(Step(_C_TYPES[dtype.name], text, unless)), dtype)

    def lift(self, value: Any, dtype: DType | None = None) -> "Symbol":
        """Turns a symbol, a number or an array of one number into a symbol."""
        if isinstance(value, Symbol):
            return value if dtype is None or dtype == value.dtype else self.step(value.name, dtype)
        number = np.asarray(value, dtype).reshape(())
        text = self._tape.constant(float(number)) if number.dtype.kind == "f" else f"{int(number)}LL"
        return self.step(text, number.dtype)

    def formula(self, results: Mapping[str, Any]) -> Formula:
        symbols = {name: self.lift(result) for name, result in results.items()}
        return self._tape.formula({name: Step(_C_TYPES[each.dtype.name], each.name) for name, each in symbols.items()})


class Symbol(NDArrayOperatorsMixin):
    shape, size, ndim = (1,), 1, 1

    def __init__(self, tracer: Tracer, name: str, dtype: DType) -> None:
        self.tracer, self.name, self.dtype = tracer, name, dtype

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError("a symbol has no value, so the formula must not ask for one")

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple["Symbol", ...] = ()) -> Any:
        if method != "__call__" or ufunc.__name__ not in _UFUNCS:
            return NotImplemented
        *wanted, dtype = ufunc.resolve_dtypes((*map(_type_of, inputs), None))
        names = [self.tracer.lift(value, kind).name for value, kind in zip(inputs, wanted, strict=True)]
        result = self.tracer.step(_UFUNCS[ufunc.__name__].format(", ".join(names), *names), dtype)
        return out[0]._become(result) if out else result

    def __array_function__(self, function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if (known := _FUNCTIONS.get(function)) is None:
            return NotImplemented
        return known(self.tracer, *args, **kwargs)

    def __getitem__(self, mask: "Symbol") -> "Symbol":
        """Ignores the mask: the elements outside it are worked on too, and dropped when assigned back."""
        return self.copy()

    def __setitem__(self, mask: "Symbol", value: Any) -> None:
        self._become(_where(self.tracer, mask, value, self))

    def copy(self) -> "Symbol":
        return Symbol(self.tracer, self.name, self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        converted = self.tracer.lift(self, np.dtype(dtype))
        return converted.copy() if copy else converted

    def view(self, dtype: Any) -> "Symbol":
        casts = {("float64", "int64"): "bits_of", ("int64", "float64"): "from_bits"}
        cast = casts[self.dtype.name, np.dtype(dtype).name]
        return self.tracer.step(f"{cast}({self.name})", np.dtype(dtype))

    def max(self) -> float:
        return math.nan

    min = max

    def any(self) -> bool:
        return True

    def all(self) -> bool:
        return False

    def _become(self, other: "Symbol") -> "Symbol":
        self.name = self.tracer.lift(other, self.dtype).name
        return self


def _type_of(value: Any) -> Any:
    """Returns the type to promote with. Python's own numbers take the type of the other operand."""
    return type(value) if type(value) in (int, float) else getattr(value, "dtype", np.dtype(bool))


def _where(tracer: Tracer, condition: Any, *choices: Any) -> Symbol:
    dtype = np.result_type(*(choice.dtype if isinstance(choice, Symbol) else choice for choice in choices))
    yes, no = (tracer.lift(choice, dtype).name for choice in choices)
    return tracer.step(no, dtype, unless=(tracer.lift(condition).name, yes))


def _clip(tracer: Tracer, values: Any, low: Any, high: Any, out: Symbol | None = None) -> Any:
    clipped: Any = np.minimum(np.maximum(values, low), high)
    return clipped if out is None else out._become(clipped)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.copy: lambda tracer, value: value.copy(),
    np.broadcast_arrays: lambda tracer, *values: [tracer.lift(value) for value in values],
    np.nan_to_num: lambda tracer, value: tracer.step(f"finite_or_nearest({value.name})", FLOAT64),
}
