"""Ops by name, and as JSON objects."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelproof import InvalidArgument
from kernelproof._arguments import choice, refuse
from kernelproof._ops import OPS, Op, name_of


def are_op_names(arguments: Sequence[str]) -> bool:
    """Given as PROBLEMS, "conv" means that op's usual problems, unless there is such a file."""
    return all(argument in OPS and not Path(argument).is_file() for argument in arguments)


def op_type_named(argument: str, name: object) -> type[Op]:
    return OPS[choice(argument, name.lower() if isinstance(name, str) else name, OPS)]


def op_to_document(op: Op) -> dict[str, Any]:
    parameters = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    nested = {name: op_to_document(value) for name, value in parameters.items() if isinstance(value, Op)}
    return {"type": name_of(type(op)), **parameters, **nested}


def op_from_document(document: object) -> Op:
    if not isinstance(document, dict):
        raise refuse("op", 'an object like {"type": "conv", "stride": 2}', document)
    op_type = op_type_named("op.type", document.get("type"))
    fields = dataclasses.fields(op_type)
    required = [field.name for field in fields if field.default is dataclasses.MISSING]
    check_keys("op", document, ["type", *required], [field.name for field in fields])
    nested = {"op": op_from_document(document["op"])} if "op" in document else {}
    return op_type(**{key: value for key, value in document.items() if key != "type"} | nested)


def check_keys(argument: str, document: object, required: list[str], optional: list[str]) -> dict[str, Any]:
    """A misspelt key would silently change the problem, so it is refused."""
    if not isinstance(document, dict):
        raise refuse(argument, f"an object with {' and '.join(required)}", document)
    known = dict.fromkeys(required + optional)
    for key in document:
        choice(f"a key of {argument}", key, known)
    if missing := [key for key in required if key not in document]:
        raise InvalidArgument(f"{argument}: expected the key {missing[0]!r}")
    return document
