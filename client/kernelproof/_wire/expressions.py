"""Expression trees as post-order lists of nodes."""

import math

from .._arguments import refuse
from .._errors import InvalidArgument, ResourceExhausted
from .._expression import ARITY, MAX_DEPTH, Apply, Input, Node, Number, to_text, walk
from ..v1 import kernelproof_pb2 as pb


def write_expression(message: pb.Expression, tree: Node) -> None:
    for node in walk(tree):
        if isinstance(node, Input):
            message.nodes.add(input=node.index)
        elif isinstance(node, Number):
            message.nodes.add(number=node.value)
        else:
            message.nodes.add(function=node.function)


def read_expression(argument: str, message: pb.Expression, names: str, max_nodes: int) -> str:
    """The text for an op. It is printed from the checked tree, so none of it is the sender's own."""
    if len(message.nodes) > max_nodes:
        raise ResourceExhausted(
            f"{argument}: has {len(message.nodes)} nodes, over this server's max_expression_nodes of {max_nodes}"
        )
    stack: list[tuple[Node, int]] = []  # each with its depth
    for node in message.nodes:
        if node.HasField("function"):
            stack.append(_apply(argument, node.function, stack))
        else:
            stack.append((_leaf(argument, node, names), 1))
    if len(stack) != 1:
        raise InvalidArgument(
            f"{argument}: expected nodes that make one tree, each function after its arguments; they make {len(stack)}"
        )
    return to_text(stack[0][0], names)


def _leaf(argument: str, node: pb.Expression.Node, names: str) -> Node:
    if node.HasField("input"):
        if node.input >= len(names):
            raise refuse(argument, f"an input from 0 to {len(names) - 1}", node.input)
        return Input(node.input)
    if not node.HasField("number") or math.isnan(node.number):
        raise InvalidArgument(f"{argument}: expected an input, a function or a number other than NaN in every node")
    return Number(node.number)


def _apply(argument: str, function: str, stack: list[tuple[Node, int]]) -> tuple[Node, int]:
    if function not in ARITY:
        known = ", ".join(sorted(ARITY))
        raise InvalidArgument(f"{argument}: unknown function {function[:40]!r}; expected one of {known}")
    if len(stack) < ARITY[function]:
        raise refuse(argument, f"{ARITY[function]} argument(s) before {function}", len(stack))
    arguments, depths = zip(*stack[-ARITY[function] :], strict=True)
    del stack[-ARITY[function] :]
    if max(depths) >= MAX_DEPTH:
        raise InvalidArgument(f"{argument}: expected at most {MAX_DEPTH} levels of nesting")
    return Apply(function, arguments), max(depths) + 1
