"""Lets a command take a group of options as one parameter."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from .op_options import OpOptions, op_flags


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each group as its members, so that a group of options is declared once."""
    parameters = inspect.signature(command).parameters
    groups = {name: members for name, parameter in parameters.items() if (members := _members(parameter.annotation))}
    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for member in groups.get(name, [parameter])
    ]

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        for name, members in groups.items():
            values[name] = parameters[name].annotation(**{member.name: values.pop(member.name) for member in members})
        command(**values)

    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered


def _members(group: Any) -> list[inspect.Parameter]:
    if group is OpOptions:
        return op_flags()
    is_group = dataclasses.is_dataclass(group)
    return list(inspect.signature(group).parameters.values()) if is_group else []
