"""An op's request message. One codec serves every op, because the messages follow these rules:

- The message of kp.Conv is ConvRequest, and every `op` oneof has a field of that type.
- Its Tensor fields are the op's inputs, in order. The last may be repeated, and then takes all the rest.
- Each parameter has a field of the same name. One that is unset, empty or UNSPECIFIED leaves the op its default.
- A parameter `op`, which holds another op, is an `op` oneof. That op's message then holds only its parameters.
"""

import dataclasses
import functools
from typing import Any

from .._arguments import refuse
from .._call import Call
from .._errors import InvalidArgument
from .._expression import Node
from .._ops import OPS, Op, name_of
from ..v1 import kernelproof_pb2 as pb
from .expressions import read_expression, write_expression
from .messages import Names
from .tensors import DTYPES, write_operand

_OP_BY_MESSAGE = {f"{op_type.__name__}Request": op_type for op_type in OPS.values()}
_enum_names = functools.cache(Names)


def op_message(holder: Any, op: Op) -> Any:
    """This op's member of a message's `op` oneof, which is then the one that is set."""
    name_of(type(op))  # This refuses an op that is not in the table.
    members = holder.DESCRIPTOR.oneofs_by_name["op"].fields
    [name] = [member.name for member in members if _OP_BY_MESSAGE[member.message_type.name] is type(op)]
    return getattr(holder, name)


def chosen_message(holder: Any) -> Any:
    """The member of a message's `op` oneof that is set."""
    if (name := holder.WhichOneof("op")) is None:
        members = ", ".join(member.name for member in holder.DESCRIPTOR.oneofs_by_name["op"].fields)
        raise InvalidArgument(f"op: expected one of {members} to be set")
    return getattr(holder, name)


def write_call(message: Any, call: Call, streamed: bool) -> None:
    fields, signature = _input_fields(message.DESCRIPTOR), call.signature
    for index, tensor in enumerate(call.inputs):
        if tensor is not None:
            slot = getattr(message, fields[min(index, len(fields) - 1)])
            write_operand(slot.add() if _is_repeated(slot) else slot, tensor, streamed)
    message.device = call.device
    if call.out_dtype is not None:
        message.out_dtype = DTYPES.encode(call.out_dtype.name)
    _write_op(message, signature.op, signature.tree)


def _write_op(message: Any, op: Op, tree: Node | None) -> None:
    for field in dataclasses.fields(op):
        if isinstance(value := getattr(op, field.name), Op):
            _write_op(op_message(message, value), value, tree)
        elif value is not None:
            is_expression = isinstance(getattr(message, field.name), pb.Expression)
            _write_parameter(message, field.name, tree if is_expression else value)


def read_op(message: Any, max_nodes: int) -> Op:
    op_type = _OP_BY_MESSAGE[message.DESCRIPTOR.name]
    parameters: dict[str, Any] = {}
    for field in dataclasses.fields(op_type):
        if field.name == "op":
            parameters["op"] = read_op(_held_message(message), max_nodes)
        elif _is_set(message, field.name) or field.default is dataclasses.MISSING:
            parameters[field.name] = _read_parameter(message, field.name, op_type, max_nodes)
    return op_type(**parameters)


def _held_message(holder: Any) -> Any:
    message = chosen_message(holder)
    for name in (*_input_fields(message.DESCRIPTOR), "out_dtype", "device"):
        if _is_set(message, name):
            raise InvalidArgument(f"op.{name}: expected only parameters here; the rest go in {type(holder).__name__}")
    return message


def input_messages(message: Any, op: Op) -> list[pb.Tensor | None]:
    """These are in the order of Call.inputs."""
    tensors: list[pb.Tensor | None] = []
    for name in _input_fields(message.DESCRIPTOR):
        slot = getattr(message, name)
        if not _is_repeated(slot):
            tensors.append(slot if message.HasField(name) else None)
        elif len(slot) > (room := len(op._inputs) - len(tensors)):
            raise refuse(name, f"at most {room} tensors", len(slot))
        else:
            tensors += slot
    return tensors


@functools.cache
def _input_fields(descriptor: Any) -> list[str]:
    return [field.name for field in descriptor.fields if field.message_type is pb.Tensor.DESCRIPTOR]


def _is_repeated(value: object) -> bool:
    return hasattr(value, "extend")  # The descriptor's own test differs between releases of protobuf.


def _is_set(message: Any, name: str) -> bool:
    has_presence = message.DESCRIPTOR.fields_by_name[name].has_presence
    return bool(message.HasField(name) if has_presence else getattr(message, name))


def _write_parameter(message: Any, name: str, value: Any) -> None:
    slot, enum = getattr(message, name), message.DESCRIPTOR.fields_by_name[name].enum_type
    if isinstance(slot, pb.Expression):
        write_expression(slot, value)
    elif isinstance(slot, pb.Padding):
        slot.before.extend(before for before, _ in value)
        slot.after.extend(after for _, after in value)
    elif _is_repeated(slot):
        slot.extend(value if isinstance(value, tuple) else [value])
    elif enum:
        setattr(message, name, _enum_names(enum).encode(value) if value else 0)  # False is left UNSPECIFIED.
    else:
        setattr(message, name, value)


def _read_parameter(message: Any, name: str, op_type: type[Op], max_nodes: int) -> Any:
    value, enum = getattr(message, name), message.DESCRIPTOR.fields_by_name[name].enum_type
    if isinstance(value, pb.Expression):
        assert op_type._expression is not None
        return read_expression(name, value, op_type._expression.variables, max_nodes)
    if isinstance(value, pb.Padding):
        return _read_padding(value)
    if enum:
        return _enum_names(enum).decode(name, value)
    return value if _is_set(message, name) else None


def _read_padding(message: pb.Padding) -> Any:
    count = max(len(message.before), len(message.after), 1)
    if message.same:
        if message.before or message.after:
            raise InvalidArgument("padding: expected either same, or before and after; got both")
        return "same"
    if count > 3 or {len(message.before), len(message.after)} - {0, 1, count}:
        raise InvalidArgument("padding: expected one value in before and in after, or one for each spatial dimension")
    before = list(message.before) or [0]
    after = list(message.after) or before
    return tuple((before[index % len(before)], after[index % len(after)]) for index in range(count))
