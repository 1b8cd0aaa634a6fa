"""A quantised operand, and ways to walk the tensors that it is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._arguments import INT64_MAX, MAX_RANK, Shape, integer, is_sequence, normalise, refuse

MOST_LEVELS = 4  # NVFP4 has two scales, and no format in use has more than three.


@dataclass(frozen=True, eq=False)
class Quantized:
    """Stands for (data - zero_point) * scale, as x or w of a Matmul or a Conv.

    `scale` and `zero_point` broadcast to `data`. With `block=(1, 128)` they have one entry for each block of that
    shape, and a last block may be partial. `data` may be a Quantized too, for a format with two scales.
    """

    data: Any
    scale: Any = 1.0
    zero_point: Any = 0
    block: Shape | None = None

    def __post_init__(self) -> None:
        for name in ("data", "scale", "zero_point"):
            part = getattr(self, name)
            if part is None or (name != "data" and isinstance(part, Quantized)):
                raise refuse(f"Quantized {name}", "a tensor" if name == "data" else "a tensor or a number", part)
        if self.block is not None:
            if not is_sequence(self.block) or not 0 < len(self.block) <= MAX_RANK:
                raise refuse("Quantized block", "a size for each of the last axes, such as (1, 128)", self.block)
            normalise(self, block=tuple(integer("Quantized block", size, 1, INT64_MAX) for size in self.block))
        if (count := len(levels(self))) > MOST_LEVELS:
            raise refuse("Quantized data", f"at most {MOST_LEVELS} levels of scales", count)


def levels(value: Any) -> list[Quantized]:
    """An operand's scalings in the order in which they apply, so the innermost first. A plain tensor has none."""
    return [*levels(value.data), value] if isinstance(value, Quantized) else []


def stored(value: Any) -> Any:
    """The tensor that holds an operand's data."""
    return stored(value.data) if isinstance(value, Quantized) else value


def parameters(level: Quantized) -> dict[str, Any]:
    """The scale and the zero point by name, less any that is left at its default."""
    given = {"scale": (level.scale, 1), "zero_point": (level.zero_point, 0)}
    return {
        name: part for name, (part, default) in given.items() if not (type(part) in (int, float) and part == default)
    }


def parameter_name(operand: str, parameter: str, level: int) -> str:
    """What errors and files call a parameter: w_scale, and w_scale2 at the next level."""
    return f"{operand}_{parameter}{level + 1 if level else ''}"


def map_parts(change: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    """The same operand with `change(name, tensor)` in place of each tensor, called in the order of `parts`."""
    changed = change(name, stored(value))
    for number, level in enumerate(levels(value)):
        own = {key: change(parameter_name(name, key, number), part) for key, part in parameters(level).items()}
        changed = Quantized(changed, block=level.block, **own)
    return changed


def parts(name: str, value: Any) -> list[tuple[str, Any]]:
    """An operand's tensors with their names: its data, then each level's scale and zero point."""
    return [(name, stored(value))] + [
        (parameter_name(name, key, number), part)
        for number, level in enumerate(levels(value))
        for key, part in parameters(level).items()
    ]


def flattened(inputs: Sequence[Any], slots: int) -> list[Any]:
    """The inputs' data in `slots` slots, with None for any that was left off, and then every scale and zero point."""
    data = [*map(stored, inputs), *[None] * (slots - len(inputs))]
    return data + [part for value in inputs for _, part in parts("", value)[1:]]
