"""A named op with its inputs: what check, cases, sweep and bench all work through."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._call import Call
from ._dtypes import Array, DType
from ._ops import Op
from ._signature import Signature
from ._tensors import Operand, Tensor


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    op: Op
    inputs: tuple[Operand | None, ...]
    out_dtype: DType | None = None
    is_known_answer: Callable[[tuple[Array, ...]], bool] | None = None  # It knows one from outside this project.

    @property
    def signature(self) -> Signature[Any]:
        return Call(self.op, self.inputs, self.out_dtype).signature

    @property
    def tensors(self) -> list[Tensor | None]:
        """The inputs as kernels take them."""
        return Call(self.op, self.inputs, self.out_dtype).tensors
