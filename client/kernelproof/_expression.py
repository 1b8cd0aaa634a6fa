"""The expression language of Elementwise and of Conv's epilogue: its tree, parser and printer."""

import ast
import difflib
import functools
import math
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from ._arguments import real, refuse
from ._errors import InvalidArgument

ELEMENTWISE_NAMES = "abcdef"
EPILOGUE_NAMES = "yabcdef"
MAX_DEPTH = 100  # every walk of the tree recurses
MAX_LENGTH = 20_000

_UNARY = (
    "neg abs square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc floor ceil round trunc sign relu sigmoid silu softplus gelu gelu_tanh hardsigmoid "
    "hardswish mish"
)
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
ARITY: dict[str, int] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "min", "max", "leaky_relu", "elu", *COMPARISONS), 2),
    **dict.fromkeys(_UNARY.split(), 1),
    "clip": 3,
    "where": 3,
}
_DEFAULT_LAST_ARGUMENT = {"leaky_relu": 0.01, "elu": 1.0}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_INFIX = {
    **{name: (symbol, 0) for name, symbol in COMPARISONS.items()},
    "add": ("+", 1),
    "sub": ("-", 1),
    "mul": ("*", 2),
    "div": ("/", 2),
}
# These mix elements, so no expression has them. Each gives the op to use.
_NAMED_OPS = {
    **{name: f"Reduce({name!r})" for name in ("sum", "mean", "argmax", "argmin")},
    "softmax": "Softmax()",
    "log_softmax": "Softmax(log=True)",
    "layer_norm": "LayerNorm()",
    "rms_norm": "RMSNorm()",
    "matmul": "Matmul()",
}
_parsing = threading.Lock()  # neither ast.parse, in early 3.11 releases, nor catch_warnings is thread-safe


@dataclass(frozen=True)
class Input:
    index: int


@dataclass(frozen=True)
class Number:
    value: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and self.value.hex() == other.value.hex()  # 0.0 is not -0.0

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(frozen=True)
class Apply:
    function: str
    arguments: tuple["Node", ...]


Node = Input | Number | Apply


def parse(argument: str, text: object, names: str, input_count: int | None = None) -> Node:
    """The tree of `text`. With `input_count`, it must use exactly that many of `names`, from the first on."""
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_LENGTH:
        raise refuse(argument, f"an expression of at most {MAX_LENGTH} characters, like 'relu({names[0]})'", text)
    return _parse(argument, " ".join(text.split()), names, input_count)


def input_count(text: str, names: str) -> int:
    """How many of `names` a valid expression takes."""
    return 1 + max(node.index for node in walk(parse("expression", text, names)) if isinstance(node, Input))


def walk(node: Node) -> Iterator[Node]:
    """Every node, arguments before the function that takes them."""
    if isinstance(node, Apply):
        for child in node.arguments:
            yield from walk(child)
    yield node


def is_comparison(node: Node) -> bool:
    return isinstance(node, Apply) and node.function in COMPARISONS


def to_text(node: Node, names: str = ELEMENTWISE_NAMES, binding: int = 0) -> str:
    """Text that parses back to the same tree."""
    if isinstance(node, Input):
        return names[node.index]
    if isinstance(node, Number):
        return repr(node.value)
    if node.function not in _INFIX:
        return f"{node.function}({', '.join(to_text(child, names) for child in node.arguments)})"
    symbol, strength = _INFIX[node.function]
    left, right = node.arguments  # A comparison is bracketed on the left too, or Python would read a chain.
    text = f"{to_text(left, names, max(strength, 1))} {symbol} {to_text(right, names, strength + 1)}"
    return f"({text})" if strength < binding else text


@functools.lru_cache(maxsize=256)
def _parse(argument: str, text: str, names: str, input_count: int | None) -> Node:
    if text in ARITY:
        fewest = ARITY[text] - (text in _DEFAULT_LAST_ARGUMENT)
        text = f"{text}({', '.join(names[: ARITY[text] if input_count == ARITY[text] else fewest])})"
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refuse(argument, f"an expression like 'relu({names[0]} + {names[1]})'", text) from None
    tree = _Reader(argument, names).read(syntax, 1)
    used = {node.index for node in walk(tree) if isinstance(node, Input)}
    needed = max(used, default=0) + 1
    if skipped := set(range(needed)) - used:
        order = ", ".join(names)
        raise InvalidArgument(f"{argument}: {text!r} never uses {names[min(skipped)]}; inputs are {order}, in order")
    if input_count not in (None, needed):
        given = ", ".join(names[:input_count]) or "none"
        raise InvalidArgument(f"{argument}: {text!r} takes the inputs {', '.join(names[:needed])}, but got {given}")
    return tree


@dataclass(frozen=True)
class _Reader:
    argument: str
    names: str

    def read(self, syntax: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise InvalidArgument(f"{self.argument}: expected at most {MAX_DEPTH} levels of nesting")
        match syntax:
            case ast.Constant(value=value):
                return Number(real(self.argument, value, finite=False))
            case ast.Name(id="inf"):
                return Number(math.inf)
            case ast.Name(id=name):
                self._refuse_named_op(name)
                if name not in tuple(self.names):
                    raise refuse(self.argument, f"an input among {', '.join(self.names)}{_near(name)}", name)
                return Input(self.names.index(name))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.read(operand, depth + 1)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self.read(operand, depth + 1)
                return Number(-inner.value) if isinstance(inner, Number) else Apply("neg", (inner,))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return Apply(_OPERATORS[type(operator)], (self.read(left, depth + 1), self.read(right, depth + 1)))
            case ast.Compare(left=left, ops=[comparison], comparators=[right]) if type(comparison) in _OPERATORS:
                return Apply(_OPERATORS[type(comparison)], (self.read(left, depth + 1), self.read(right, depth + 1)))
            case ast.Compare(ops=[_, _, *_]) | ast.BoolOp() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                raise InvalidArgument(
                    f"{self.argument}: expected one comparison at a time; "
                    "write min(a > 0, a < 1) where both must hold, and max(a < 0, a > 1) where either will do"
                )
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=keywords):
                self._refuse_named_op(function)
                if not keywords:
                    return self._apply(function, [self.read(child, depth + 1) for child in arguments])
        raise InvalidArgument(
            f"{self.argument}: expected only inputs, numbers, + - * / **, comparisons "
            "and calls with positional arguments"
        )

    def _refuse_named_op(self, name: str) -> None:
        if name in _NAMED_OPS:
            raise InvalidArgument(
                f"{self.argument}: {name} mixes elements, and an expression works on one at a time; "
                f"use the op kp.{_NAMED_OPS[name]}, or give kp.verify a PyTorch function"
            )

    def _apply(self, function: str, arguments: list[Node]) -> Apply:
        if function not in ARITY:
            hint = _near(function) or "; expected one of " + ", ".join(sorted(ARITY))
            raise InvalidArgument(f"{self.argument}: unknown function {function[:40]!r}{hint}")
        if function in _DEFAULT_LAST_ARGUMENT and len(arguments) == 1:
            arguments.append(Number(_DEFAULT_LAST_ARGUMENT[function]))
        if len(arguments) != ARITY[function]:
            raise refuse(self.argument, f"{ARITY[function]} argument(s) to {function}", len(arguments))
        return Apply(function, tuple(arguments))


def _near(name: str) -> str:
    return "".join(f" (the nearest function is {near})" for near in difflib.get_close_matches(name, ARITY, n=1))
