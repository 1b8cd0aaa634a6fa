"""Python text that reproduces a case."""

import base64
import dataclasses
import sys
import zlib
from collections.abc import Sequence

import numpy as np

from .._criteria import Criteria
from .._dtypes import BFLOAT16, FLOATS, Array
from .._ops import Op
from .._signature import input_names

_MOST_SPELLED_OUT = 512


def python_snippet(
    kernel: object,
    op: Op,
    inputs: Sequence[Array | None],
    tensors: str,
    device: object,
    criteria: Criteria,
    repeat: bool,
) -> str:
    """With `repeat`, it also looks for changed inputs and for a second answer that differs."""
    arrays = [array for array in inputs if array is not None]
    imports = ["base64", "zlib"] * any(array.size > _MOST_SPELLED_OUT for array in arrays)
    imports += ["ml_dtypes"] * any(array.dtype == BFLOAT16 for array in arrays)
    imports += ["numpy as np", *[tensors] * (tensors != "numpy"), "kernelproof as kp"]
    names = input_names(op, len(inputs))
    listed = ", ".join(names)
    given = [
        name if array is None else _as_tensor(name, array, tensors, device)
        for name, array in zip(names, inputs, strict=True)
    ]
    allowance = f", allow={list(criteria.allow)!r}" if criteria.allow else ""
    allowance += "" if criteria.ulps is None else f", ulps={criteria.ulps:g}"
    name, origin = _kernel_name(kernel)
    lines = [*(f"import {module}" for module in imports), origin, "", f"op = {_constructor(op)}"]
    lines += [f"{name} = {_literal(array)}" for name, array in zip(names, inputs, strict=True)]
    if repeat:
        host = {"numpy": "np.asarray(t)", "torch": "t.detach().cpu().double().numpy()", "cupy": "t.get()"}[tensors]
        lines += [
            "def bits(tensors):",
            "    several = tensors if isinstance(tensors, tuple | list) else [tensors]",
            f"    return [t is None or {host}.tobytes() for t in several]",
            f"given = [{', '.join(given)}]",
            f"before, first = bits(given), bits({name}(op, *given))",
            'assert bits(given) == before, "an input changed"',
            f'assert all(bits({name}(op, *given)) == first for _ in range(20)), "the answers differ"',
        ]
    lines.append(f"kp.assert_correct(op, {listed}, actual={name}(op, {', '.join(given)}){allowance})")
    return "\n".join(lines) + "\n"


def _constructor(op: Op) -> str:
    texts = []
    for field in dataclasses.fields(op):
        if (value := getattr(op, field.name)) != field.default:
            texts.append(f"{field.name}={_constructor(value) if isinstance(value, Op) else repr(value)}")
    return f"kp.{type(op).__name__}({', '.join(texts)})"


def _kernel_name(kernel: object) -> tuple[str, str]:
    module, name = getattr(kernel, "__module__", ""), getattr(kernel, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is not kernel or not name.isidentifier():
        return "kernel", "# kernel is the function that was swept"
    if module == "__main__" or not all(part.isidentifier() for part in module.split(".")):
        return name, f"# {name} is the function that was swept"
    return "kernel", f"from {module} import {name}" + " as kernel" * (name != "kernel")


def _as_tensor(name: str, array: Array, tensors: str, device: object) -> str:
    if tensors != "torch":
        return f"{name}.copy()" if tensors == "numpy" else f"cupy.array({name})"
    place = "" if device is None else f", device={str(device)!r}"
    if array.dtype == BFLOAT16:
        return f"torch.tensor({name}.view(np.int16){place}).view(torch.bfloat16)"
    return f"torch.tensor({name}{place})"


def _literal(array: Array | None) -> str:
    if array is None:
        return "None"
    dtype = "ml_dtypes.bfloat16" if array.dtype == BFLOAT16 else f"np.{array.dtype.name}"
    if array.size > _MOST_SPELLED_OUT:
        packed = base64.b64encode(zlib.compress(array.tobytes())).decode()
        return f'np.frombuffer(zlib.decompress(base64.b64decode("{packed}")), {dtype}).reshape({array.shape})'
    values = ", ".join(map(_float if array.dtype in FLOATS else str, array.reshape(-1)))
    return f"np.array([{values}], {dtype}).reshape({array.shape})"


def _float(value: np.floating) -> str:
    number = float(value)
    if not np.isfinite(number):
        return "-" * bool(np.signbit(number)) + ("np.nan" if np.isnan(number) else "np.inf")
    with np.errstate(over="ignore"):
        shorter = (float(f"{number:.{digits}g}") for digits in range(1, 18))
        return repr(next(short for short in shorter if type(value)(short) == value))
