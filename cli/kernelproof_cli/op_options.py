"""The ops' parameters as flags, made from the fields of their dataclasses."""

import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from kernelproof._ops import Op

Field = dataclasses.Field[Any]

_TRUTHS = {"true": True, "false": False}


class OpOptions:
    """The flags that were given. Their text is read only once the op is known, since ops share flags."""

    def __init__(self, **flags: Sequence[str] | bool | None) -> None:
        self.given: dict[str, Sequence[str | bool]] = {
            name: [value] if isinstance(value, str | bool) else value
            for name, value in flags.items()
            if value or value is False
        }

    def make(self, name: str) -> "Op":
        from kernelproof import InvalidArgument

        from .formats.op_document import op_type_named

        op_type = op_type_named("OP", name)
        given = self.given_for(op_type)
        for field in dataclasses.fields(op_type):
            if field.name == "op":
                raise InvalidArgument(f"OP: expected the op that it applies to, with {_flags_of(op_type)}")
            if field.default is dataclasses.MISSING and field.name not in given:
                raise InvalidArgument(f"{_flag(field)}: {op_type.__name__} needs this option")
        op: Op = self.wrapped(op_type(**given))
        return op

    def given_for(self, op_type: "type[Op]", several_choices: bool = False) -> dict[str, Any]:
        """The flags as arguments of this op. With `several_choices`, as in a sweep, each is a set of choices."""
        from kernelproof import InvalidArgument

        own, wrapping = _flag_fields(op_type), [name for outer in _wrappers() for name in _flag_fields(outer)]
        if foreign := [name for name in self.given if name not in (*own, *wrapping)]:
            field, *_ = _fields_by_name()[foreign[0]].values()
            raise InvalidArgument(
                f"{_flag(field)}: {op_type.__name__} has no such parameter; expected {_flags_of(op_type)}"
            )
        read = _read_choices if several_choices else _read_last
        return {name: read(own[name], texts) for name, texts in self.given.items() if name in own}

    def wrapped(self, op: "Op | type[Op]") -> Any:
        """An op that holds another is chosen by its flags: `conv --grad x` would be Grad(Conv(), "x")."""
        for outer in (outer for outer in _wrappers() if outer is not op):
            own = _flag_fields(outer)
            if given := {name: _read_only(own[name], texts) for name, texts in self.given.items() if name in own}:
                op = outer(**{"op": op, **given})
        return op


def op_flags() -> list[inspect.Parameter]:
    """A parameter for typer for each name that is a field of any op."""
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_annotation(fields))
        for name, fields in _fields_by_name().items()
    ]


def with_implied_values(arguments: Sequence[str]) -> list[str]:
    """Lets the flag of a `bool | str` parameter stand alone for True, since typer has no optional values."""
    words = {
        _flag(field): (*field.metadata["flag"].choices, *_TRUTHS)
        for fields in _fields_by_name().values()
        for field in fields.values()
        if {bool, str} <= _types(field.type)
    } | {"--strided": ("rows", *_TRUTHS)}
    return [
        f"{argument}=true" if argument in words and following.split(",")[0].lower() not in words[argument] else argument
        for argument, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def _fields_by_name() -> dict[str, dict[str, Field]]:
    """For each parameter's name, its field in each op that has it."""
    from kernelproof._ops import OPS

    found: dict[str, dict[str, Field]] = {}
    for op_type in OPS.values():
        for field in _flag_fields(op_type).values():
            found.setdefault(field.name, {})[op_type.__name__] = field
    return found


def _flag_fields(op_type: "type[Op]") -> dict[str, Field]:
    return {field.name: field for field in dataclasses.fields(op_type) if field.name != "op"}


def _flags_of(op_type: "type[Op]") -> str:
    return ", ".join(map(_flag, _flag_fields(op_type).values()))


def _wrappers() -> "list[type[Op]]":
    from kernelproof._ops import OPS

    return [op_type for op_type in OPS.values() if any(field.name == "op" for field in dataclasses.fields(op_type))]


def _annotation(fields: dict[str, Field]) -> Any:
    ops_by_help: dict[str, list[str]] = {}
    for op_name, field in fields.items():
        ops_by_help.setdefault(field.metadata["flag"].help, []).append(op_name)
    text = " ".join(f"{', '.join(op_names)}: {help}" for help, op_names in ops_by_help.items())
    spellings = dict.fromkeys(spelling for field in fields.values() for spelling in field.metadata["flag"].spellings)
    kinds = set().union(*(_types(field.type) for field in fields.values()))
    if kinds == {bool}:  # typer takes a list of booleans for an option that needs a value.
        return Annotated[bool | None, Option(*spellings, help=text, show_default=False)]
    metavar = "N[,N..]" if Sequence in kinds else "TEXT" if str in kinds else "X" if float in kinds else "N"
    return Annotated[list[str] | None, Option(*spellings, help=text, metavar=metavar)]


def _flag(field: Field) -> str:
    spellings: Sequence[str] = field.metadata["flag"].spellings or ["--" + field.name.replace("_", "-")]
    return spellings[0].partition("/")[0]


def _types(annotation: Any) -> set[Any]:
    """The members of a union, with Sequence[int] as plain Sequence."""
    members = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else [annotation]
    return {typing.get_origin(member) or member for member in members}


def _read_choices(field: Field, texts: Sequence[str | bool]) -> set[Any]:
    """A flag may be repeated, and one that takes words may also list them: max,avg."""
    if field.metadata["flag"].choices:
        texts = [item.strip() for text in texts for item in str(text).split(",")]
    return {_read(field, text) for text in texts}


def _read_last(field: Field, texts: Sequence[str | bool]) -> Any:
    return _read(field, texts[-1])


def _read_only(field: Field, texts: Sequence[str | bool]) -> Any:
    from kernelproof._arguments import refuse

    if len(set(texts)) > 1:
        raise refuse(_flag(field), "one value", texts)
    return _read_last(field, texts)


def _read(field: Field, text: str | bool) -> Any:
    from kernelproof._arguments import refuse

    if isinstance(text, bool):
        return text
    flag, kinds = field.metadata["flag"], _types(field.type)
    words = {**flag.words, **(_TRUTHS if bool in kinds else {})}
    if text.lower() in words:
        return words[text.lower()]
    try:
        if Sequence in kinds:
            return _integers(text)
        return float(text) if float in kinds else int(text) if int in kinds else text
    except ValueError:
        forms = ["2", *["2,1"] * (Sequence in kinds), *["0.5"] * (float in kinds), *words]
        raise refuse(_flag(field), f"a value like {' or '.join(forms)} ({flag.help.rstrip('.')})", text) from None


def _integers(text: str) -> Any:
    """One integer, or a tuple in which an item such as 0:1 is a pair."""
    sides = [tuple(map(int, item.split(":"))) for item in re.split("[,x]", text.strip("()[] "))]
    values = tuple(side[0] if len(side) == 1 else side for side in sides)
    return values[0] if len(values) == 1 and isinstance(values[0], int) else values
