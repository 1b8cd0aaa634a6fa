"""The four ops' request messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arguments import refuse
from .._call import Call
from .._errors import InvalidArgument
from .._expression import ELEMENTWISE_NAMES, EPILOGUE_NAMES
from .._ops import Conv, Elementwise, Op, Pool, TopK
from ..v1 import kernelproof_pb2 as pb
from .expressions import read_expression, write_expression
from .messages import Names, present
from .tensors import DTYPES, write_tensor


class OpMessages(NamedTuple):
    field: str  # in the `op` oneof of Verify and of a stream's header
    request: Any
    response: Any


# Each op's unary RPC has the name of its class.
OP_MESSAGES: dict[type[Op], OpMessages] = {
    Conv: OpMessages("conv", pb.ConvRequest, pb.ConvResponse),
    Pool: OpMessages("pool", pb.PoolRequest, pb.PoolResponse),
    Elementwise: OpMessages("elementwise", pb.ElementwiseRequest, pb.ElementwiseResponse),
    TopK: OpMessages("top_k", pb.TopKRequest, pb.TopKResponse),
}
OUTPUT_FIELDS = ("values", "indices")
_LAYOUTS = Names(pb.Layout, "channels_first")
_PRECISIONS = Names(pb.ConvRequest.Precision, "ieee")
_POOL_KINDS = Names(pb.PoolRequest.Kind)


def write_call(message: Any, call: Call, streamed: bool) -> None:
    op, tree = call.signature.op, call.signature.tree
    for index, tensor in enumerate(call.inputs):
        if tensor is not None:
            write_tensor(_input_slot(message, index), tensor, streamed)
    message.device = call.device
    if call.out_dtype is not None:
        message.out_dtype = DTYPES.encode(call.out_dtype.name)
    if tree is not None:
        write_expression(message.epilogue if isinstance(op, Conv) else message.expression, tree)
    if isinstance(op, Conv):
        _write_sliding(message, op)
        message.groups, message.precision = op.groups, _PRECISIONS.encode(op.precision)
    elif isinstance(op, Pool):
        _write_sliding(message, op)
        message.window.extend(op.window)
        message.kind, message.return_indices = _POOL_KINDS.encode(op.kind), op.return_indices
        message.ceil_mode, message.count_include_pad = op.ceil_mode, op.count_include_pad
    elif isinstance(op, TopK):
        message.k, message.axis, message.largest, message.sorted = op.k, op.axis, op.largest, op.sorted


def read_op(message: Any, max_nodes: int) -> Op:
    if isinstance(message, pb.ElementwiseRequest):
        return Elementwise(read_expression("expression", message.expression, ELEMENTWISE_NAMES, max_nodes))
    if isinstance(message, pb.TopKRequest):
        if not message.HasField("k"):
            raise refuse("k", "an integer", None)
        return TopK(**present(message, "k", "axis", "largest", "sorted"))
    if isinstance(message, pb.PoolRequest):
        return Pool(
            _POOL_KINDS.decode("kind", message.kind),
            message.window or None,
            ceil_mode=message.ceil_mode,
            return_indices=message.return_indices,
            **present(message, "count_include_pad"),
            **_read_sliding(message),
        )
    epilogue = None
    if message.HasField("epilogue"):
        epilogue = read_expression("epilogue", message.epilogue, EPILOGUE_NAMES, max_nodes)
    precision = _PRECISIONS.decode("precision", message.precision)
    return Conv(precision=precision, epilogue=epilogue, **present(message, "groups"), **_read_sliding(message))


def input_messages(message: Any) -> list[pb.Tensor | None]:
    """In the order of Call.inputs."""
    if isinstance(message, pb.ElementwiseRequest):
        return _at_most_six("inputs", message.inputs)
    is_conv = isinstance(message, pb.ConvRequest)
    fields = ("x", "w", "bias") if is_conv else ("x",)
    named = [getattr(message, field) if message.HasField(field) else None for field in fields]
    return named + (_at_most_six("extras", message.extras) if is_conv else [])


def _at_most_six(argument: str, tensors: Sequence[pb.Tensor]) -> list[pb.Tensor | None]:
    if len(tensors) > len(ELEMENTWISE_NAMES):
        raise refuse(argument, f"at most {len(ELEMENTWISE_NAMES)} tensors", len(tensors))
    return list(tensors)


def _input_slot(message: Any, index: int) -> Any:
    if isinstance(message, pb.ElementwiseRequest):
        return message.inputs.add()
    return getattr(message, ("x", "w", "bias")[index]) if index < 3 else message.extras.add()


def _write_sliding(message: Any, resolved: Any) -> None:
    message.stride.extend(resolved.stride)
    message.dilation.extend(resolved.dilation)
    message.padding.before.extend(before for before, _ in resolved.padding)
    message.padding.after.extend(after for _, after in resolved.padding)
    message.layout = _LAYOUTS.encode(resolved.layout)


def _read_sliding(message: Any) -> dict[str, Any]:
    given = {name: values for name in ("stride", "dilation") if (values := getattr(message, name))}
    return given | {"padding": _read_padding(message.padding), "layout": _LAYOUTS.decode("layout", message.layout)}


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
