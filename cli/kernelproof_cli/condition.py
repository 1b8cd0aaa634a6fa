"""The condition of --where: a Python expression over the inputs' shapes and the op's parameters."""

import ast
import dataclasses
import math
from collections.abc import Callable
from types import SimpleNamespace

from kernelproof import InvalidArgument
from kernelproof._arguments import Shape, refuse
from kernelproof._ops import Op

_FUNCTIONS = {"len": len, "min": min, "max": max, "prod": math.prod}
_SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Constant),
    *(ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Load, ast.boolop, ast.operator, ast.unaryop, ast.cmpop),
)


def condition(texts: list[str], example: Op) -> Callable[..., bool]:
    """A sweep's `where`, which is true if all the texts are. They may use the example's inputs and parameters."""
    codes = {text: compile(_checked(text, example), "--where", "eval") for text in texts}

    def holds(op: Op, *shapes: Shape | None) -> bool:
        named = dict.fromkeys(op._inputs, ()) | {name: s for name, s in zip(op._inputs, shapes, strict=False) if s}
        for text, code in codes.items():
            try:
                if not eval(
                    code, {"__builtins__": {}, **_FUNCTIONS, **named, "op": SimpleNamespace(**_parameters(op))}
                ):
                    return False
            except (IndexError, NameError, ZeroDivisionError):  # This case lacks the axis or the input.
                return False
            except (TypeError, ValueError, ArithmeticError, AttributeError) as error:
                raise InvalidArgument(f"--where: cannot evaluate {text!r}: {error}") from None
        return True

    return holds


def _parameters(op: Op) -> dict[str, object]:
    """Those of an op that it holds count as its own, as they do among the flags."""
    own = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    return (_parameters(own.pop("op")) if "op" in own else {}) | own


def _checked(text: str, example: Op) -> ast.Expression:
    """Only arithmetic gets through, so the text can run nothing else."""
    inputs, parameters = example._inputs, _parameters(example)
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        raise refuse("--where", "a Python expression such as 'x[1] % 8 == 0'", text) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            known = node.id in (*inputs, *_FUNCTIONS, "op")
        elif isinstance(node, ast.Attribute):
            known = node.attr in parameters
        else:
            known = isinstance(node, _SYNTAX)
        if not known:
            names = ", ".join([*inputs, *(f"op.{name}" for name in parameters), *_FUNCTIONS])
            raise refuse("--where", f"arithmetic and comparisons on {names}", ast.unparse(node))
    return tree
