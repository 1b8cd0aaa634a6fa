"""The problems that a sweep of a PyTorch function may draw from."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._arguments import choice, flag, refuse
from .._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, as_dtype
from .._errors import InvalidArgument
from .._function import Function as AnyFunction
from .._function import name_of, require_torch
from .._tensors import as_array
from .convention import Convention
from .function import Function, Subject, Template
from .space import Space, several, takes

# With this many elements in its fixed lengths, a case is as large as the caller made it, and is run at any cost.
_CALLERS_SIZE = 30_000
_NAMES_IN_SNIPPETS = frozenset(
    {"op", "kernel", "np", "kp", "torch", "out", "call", "bits", "place", "answer", "before"}
)


def function_tensors(tensors: str | None) -> str:
    require_torch()
    return choice("tensors", tensors or "torch", ("torch",))


def usual_device(function: AnyFunction, keywords: dict[str, Any]) -> object:
    """Returns the GPU that holds an example or the module, if one does."""
    inputs = keywords.get("inputs")
    held = [*(inputs if isinstance(inputs, Sequence) else ()), *getattr(function, "parameters", tuple)()]
    return next((tensor.device for tensor in held if getattr(tensor, "is_cuda", False)), None)


def function_space(
    kernel: Callable[..., object],
    function: AnyFunction,
    convention: Convention,
    *,
    inputs: Any = None,
    dtypes: Any = None,
    specials: Any = False,
    where: Any = None,
    out_dtype: Any = None,
    large: Any = False,
    **others: Any,
) -> Space:
    for name in others:
        choice("a keyword for a function", name, ("inputs", "dtypes", "specials", "where"))
    if flag("large", large):
        raise InvalidArgument("large: it is for named ops; give a function an example tensor of the size to try")
    if isinstance(inputs, str) or not isinstance(inputs, Sequence) or not inputs:
        raise refuse("inputs", 'a list with an entry for each input, such as ["m k", "k n"]', inputs)
    if not takes(kernel, len(inputs), *convention.keywords):
        raise refuse("kernel", f"a function of {len(inputs)} tensor(s){' and out=' * convention.out}", kernel)
    if where is not None and not callable(where):
        raise refuse("where", "a function of (function, *shapes)", where)
    templates = tuple(map(_template, _input_names(function, len(inputs)), inputs))
    op = Function.of(name_of(function), Subject(function, templates, _device(convention), _import_line(function), {}))
    dtypes = _usual_dtypes(function, templates) if dtypes is None else dtypes
    wanted = [as_dtype("dtypes", dtype, FLOATS) for dtype in several("dtypes", dtypes)]
    is_fixed = not any(isinstance(length, str) for template in templates for length in template.dimensions)
    space = Space(Function, {"function": (op,)}, tuple(wanted), (), (), flag("specials", specials), where)
    return replace(
        space,
        shapes=((),) if is_fixed or sum(template.least_size for template in templates) > _CALLERS_SIZE else (),
        out_dtype=None if out_dtype is None else as_dtype("out_dtype", out_dtype, FLOATS),
        convention=convention,
    )


def _usual_dtypes(function: AnyFunction, templates: Sequence[Template]) -> list[object]:
    """Drawn inputs have the float types of the module and the examples, if those have any."""
    held = [
        one.dtype
        for one in getattr(function, "parameters", tuple)()
        if one.dtype.itemsize > 1 and one.is_floating_point()
    ]
    held += [template.dtype for template in templates if template.dtype is not None and template.dtype in FLOATS]
    return held or [FLOAT32, FLOAT16, BFLOAT16]


def _device(convention: Convention) -> str:
    import torch

    if convention.device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return str(convention.device or "cpu")


def _import_line(function: AnyFunction) -> str:
    module, name = getattr(function, "__module__", ""), name_of(function)
    if getattr(sys.modules.get(module), name, None) is not function:
        return f"# op is the function that the kernel should compute, {name}"
    return f"op = {name}" if module == "__main__" else f"from {module} import {name} as op"


def _input_names(function: AnyFunction, count: int) -> list[str]:
    """Uses the function's own names, if a snippet can."""
    try:
        parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())[:count]
    except (TypeError, ValueError):
        parameters = []
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    usable = len(names) == count and _NAMES_IN_SNIPPETS.isdisjoint(names)
    return names if usable else [f"x{position}" for position in range(count)]


def _template(name: str, entry: Any) -> Template:
    if isinstance(entry, str):
        words = entry.split()
        if not all(word.isdecimal() or word.isidentifier() for word in words):
            raise refuse("inputs", 'names and whole numbers with spaces between them, such as "batch 3 n"', entry)
        return Template(name, tuple(int(word) if word.isdecimal() else word for word in words))
    if not hasattr(entry, "shape"):
        raise refuse("inputs", "a string of dimensions, or an example tensor, for each input", entry)
    example = as_array("inputs", entry)
    limits = (int(example.min()), int(example.max())) if example.dtype.kind in "iu" and example.size else None
    return Template(name, example.shape, example.dtype, limits)
