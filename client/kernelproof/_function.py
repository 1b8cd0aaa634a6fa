"""Hands a PyTorch function to the judge in this process. A node never runs code that is sent to it."""

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from ._criteria import Criteria
from ._dtypes import FLOATS, as_dtype
from ._errors import InvalidArgument
from ._ops import Op
from ._report import Report
from ._tensors import TensorSpec
from ._timed_engine import start_clock

Function = Callable[..., Any]


def is_function(op: object) -> TypeGuard[Function]:
    """A class can be called too, but it is an op that lacks its parentheses."""
    return callable(op) and not isinstance(op, type | Op)


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise InvalidArgument("op: a function is judged with PyTorch, which is not installed; pip install torch")


def name_of(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def outputs_and_work(function: Function, specs: Sequence[TensorSpec], device: str) -> tuple[list[TensorSpec], int]:
    from kernelproof_server.ops.function import shapes

    return shapes.outputs_and_work(function, specs, device)


def verify_function(
    function: Function,
    inputs: Sequence[object],
    actual: object,
    criteria: Criteria,
    out_dtype: object,
    timeout: float | None,
    local_verify: Callable[..., Report],
) -> Report:
    require_torch()
    from kernelproof_server.ops.function import verification

    dtype = None if out_dtype is None else as_dtype("out_dtype", out_dtype, FLOATS)
    verify_op = functools.partial(local_verify, **vars(criteria))
    clock = start_clock(timeout or math.inf)
    report = verification.verify_function(function, inputs, actual, criteria, dtype, clock, verify_op)
    return criteria.recorded_in(report)
