"""Gives a forward problem benchdnn's scales, zero points and post-ops, in the order in which oneDNN applies them."""

from dataclasses import replace
from typing import Any, NamedTuple

from kernelproof import Fill, Matmul, Quantized
from kernelproof._arguments import Shape, refuse
from kernelproof._dtypes import FLOAT32, INT32, QUANTIZED_DATA, DType, limits_of
from kernelproof._expression import EPILOGUE_NAMES, parse, to_text
from kernelproof._fill import PARAMETERS
from kernelproof._problem import Problem

from ..layers import Layer, noted, whole_numbers
from ..lines import Unsupported, real_number, whole_number
from .notation import dtype_of, mask_of, masked, swapped
from .post_ops import Epilogue, add_post_ops, parts_of

SCALES, ZERO_POINTS, POST_OPS = "attr-scales", "attr-zero-points", "attr-post-ops"
_ARGUMENTS = {"src": "x", "src0": "x", "wei": "w", "dst": "y"}
_FIRST_SEED = 16  # The epilogue's tensors have the seeds before this.


class _Entry(NamedTuple):
    """The scale or the zero point of one tensor."""

    option: str
    mask: int
    value: float | None  # This is given where one number serves the whole tensor.
    dtype: DType
    groups: Shape


def with_attributes(problem: Problem, layer: Layer, y_dtype: DType, settings: dict[str, str]) -> Problem:
    scales, zero_points = (_entries(option, settings.get(option, ""), layer) for option in (SCALES, ZERO_POINTS))
    channels_last = getattr(layer.op, "layout", "") == "channels_last"
    epilogue = Epilogue(layer.y, y_dtype, channels_last)
    operands: list[Any] = list(problem.inputs[:2])
    bias: Any = problem.inputs[2] if layer.bias is not None else None
    for position, key in enumerate("xw"):
        scale, zero_point = scales.get(key), zero_points.get(key)
        if operands[position].dtype in QUANTIZED_DATA:
            operands[position] = _quantized(layer, position, operands[position], scale, zero_point)
        elif zero_point:
            raise Unsupported(f"--{ZERO_POINTS} on {operands[position].dtype} data is not supported")
        elif scale:
            _scale_sums(epilogue, layer, key, scale)
    if bias is not None and epilogue.text != "y":  # The bias comes after the scales, and an epilogue's y includes it.
        shape = bias.shape if isinstance(layer.op, Matmul) else masked(layer.y, 2, channels_last)
        epilogue.apply("({y} + {a})", a=epilogue.take(_reshaped(bias, shape)))
        bias = None
    add_post_ops(epilogue, settings.get(POST_OPS, ""))
    for template, entry in (("({y} / {a})", scales.get("y")), ("({y} + {a})", zero_points.get("y"))):
        if entry:
            epilogue.apply(template, a=_in_epilogue(epilogue, entry))
    op = layer.op if epilogue.text == "y" else replace(layer.op, epilogue=_unwrapped(epilogue.text))
    inputs = (*operands, bias, *epilogue.extras) if bias is not None or epilogue.extras else tuple(operands)
    return replace(problem, name=noted(problem.name, "; ".join(epilogue.notes)), op=op, inputs=inputs)


def _entries(option: str, attribute: str, layer: Layer) -> dict[str, _Entry]:
    entries, flag = {}, f"--{option}"
    for argument, *fields in parts_of(attribute):
        if argument not in _ARGUMENTS:
            raise Unsupported(f"{argument} in {flag} is not supported")
        if not fields:
            raise refuse(flag, "an entry like src:common:2 or wei:per_oc", argument)
        key, policy = _ARGUMENTS[argument], fields.pop(0)
        mask, value = _mask(flag, policy, key, layer), None
        # Old files give a number for every policy, and mark with a star one that is passed at run time.
        if fields and not fields[0][:1].isalpha():
            value = real_number(flag, fields.pop(0).removesuffix("*"))
        dtype = dtype_of(fields[0]) if fields else FLOAT32 if option == SCALES else INT32
        groups = tuple(whole_number(flag, size, 1) for size in fields[1].split("x")) if fields[1:] else ()
        if groups and (len(groups) != 2 or key == "y" or not isinstance(layer.op, Matmul)):
            raise Unsupported(f"the groups {fields[1]} of {argument} in {flag} are not supported")
        entries[key] = _Entry(option, mask, None if mask else value, dtype, groups)
    return entries


def _mask(flag: str, policy: str, key: str, layer: Layer) -> int:
    """The mask over the tensor's own axes. The same policy means other axes in a matrix, and in a Conv's weights."""
    rank = len(layer.x)
    if isinstance(layer.op, Matmul):
        last = 1 << rank - 1
        return {"per_oc": last, "per_dim_1": last, "per_ocic": last | last >> 1}.get(policy) or mask_of(
            flag, policy, rank
        )
    mask = mask_of(flag, policy, rank)
    if key != "w" or not mask:
        return mask
    # With groups, oneDNN's weights have an axis for them in front of that for the filters.
    if policy == "per_oc" or mask == (3 if layer.op.groups > 1 else 1):
        return 1
    raise Unsupported(f"wei:{policy} in {flag} is not supported")


def _quantized(layer: Layer, position: int, data: Fill, scale: _Entry | None, zero_point: _Entry | None) -> Any:
    """The zero point has a level of its own if its blocks differ from the scale's."""
    operand: Any = data
    seed = _FIRST_SEED + 2 * position
    parts = {"zero_point": zero_point, "scale": scale}
    placed = {key: _parameter(layer, position, entry, seed + (key == "scale")) for key, entry in parts.items() if entry}
    for block in dict.fromkeys(block for _, block in placed.values()):
        operand = Quantized(operand, block=block, **{key: fill for key, (fill, own) in placed.items() if own == block})
    return operand


def _parameter(layer: Layer, position: int, entry: _Entry, seed: int) -> tuple[Fill, Shape | None]:
    """A scale or a zero point in the operand's layout, and its block."""
    op, shape, block = layer.op, layer.shapes[position], None
    if isinstance(op, Matmul):
        transposed = (op.transpose_x, op.transpose_w)[position]
        shape = swapped(masked(swapped(shape, transposed), entry.mask), transposed)
        if entry.groups:
            block = swapped(entry.groups, transposed)
            shape = (*shape[:-2], *(-(-size // step) for size, step in zip(shape[-2:], block, strict=True)))
    else:
        shape = masked(shape, entry.mask, op.layout == "channels_last")
    if entry.value is not None:
        least, most = limits_of(entry.dtype)
        dtype = entry.dtype if entry.option == SCALES or least <= entry.value <= most else INT32
        return Fill("constant", (), dtype, value=entry.value), None
    if entry.option == ZERO_POINTS:
        return whole_numbers(shape, entry.dtype, entry.dtype, seed), block
    if entry.dtype.kind in "iu":
        raise Unsupported(f"{entry.dtype} in --{SCALES} is not supported")
    return Fill("uniform", shape, entry.dtype, seed=seed, low=0.25, high=2), block


def _scale_sums(epilogue: Epilogue, layer: Layer, key: str, scale: _Entry) -> None:
    """An operand that is not quantised takes no scale, so the sums take it, if it is the same for all their terms."""
    rank = len(layer.y)
    if isinstance(layer.op, Matmul):
        summed = 1 << rank - (1 if key == "x" else 2)
        mask = None if scale.mask & summed or scale.groups else scale.mask
    else:
        mask = 0 if not scale.mask else 2 if key == "w" else None
    if mask is None:
        raise Unsupported(f"--{SCALES} that vary within a sum are not supported for data that is not quantised")
    epilogue.apply("({y} * {a})", a=_in_epilogue(epilogue, scale._replace(mask=mask)))


def _in_epilogue(epilogue: Epilogue, entry: _Entry) -> object:
    if entry.value is not None:
        return entry.value
    return epilogue.tensor(entry.mask, entry.dtype, positive=entry.option == SCALES)


def _reshaped(bias: Fill, shape: Shape) -> Fill:
    numbers = {name: getattr(bias, name) for name in PARAMETERS[bias.kind]}
    return Fill(bias.kind, shape, bias.dtype, seed=bias.seed, **numbers)


def _unwrapped(text: str) -> str:
    """The expression without needless brackets, since users read it."""
    return to_text(parse("epilogue", text, EPILOGUE_NAMES), EPILOGUE_NAMES)
