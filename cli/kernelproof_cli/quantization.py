"""The flags that give x and w their scales, for `run` and `verify`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from kernelproof._ops import Op

_PANEL = "Quantised operands"


def _option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=_PANEL)


@dataclass(frozen=True)
class Quantization:
    """A flag that is given again describes the next level, as for NVFP4's second scale."""

    x_scale: Annotated[list[str] | None, _option("FILE|X", "x stands for (x - zero point) * scale. Repeatable.")] = None
    x_zero_point: Annotated[list[str] | None, _option("FILE|X", "Default: 0.")] = None
    x_block: Annotated[list[str] | None, _option("NxN..", "The two have one entry for each such block of x.")] = None
    w_scale: Annotated[list[str] | None, _option("FILE|X", "As for x.")] = None
    w_zero_point: Annotated[list[str] | None, _option("FILE|X", "As for x.")] = None
    w_block: Annotated[list[str] | None, _option("NxN..", "As for x.")] = None

    @property
    def given(self) -> bool:
        return any(vars(self).values())

    def files(self) -> list[str]:
        texts = (self.x_scale, self.x_zero_point, self.w_scale, self.w_zero_point)
        return [text for each in texts for text in each or () if _number(text) is None]

    def read_inputs(self, op: "Op", sources: Sequence[str]) -> tuple[Any, ...]:
        from kernelproof import InvalidArgument

        from .tensor_files import read_inputs

        inputs = read_inputs(op, sources)
        if not self.given:
            return inputs
        if not op._quantized_inputs or len(inputs) < 2:
            raise InvalidArgument("--x-scale and the like: expected x and w of a matmul or a conv")
        return (self._scaled("x", inputs[0]), self._scaled("w", inputs[1]), *inputs[2:])

    def _scaled(self, name: str, operand: Any) -> Any:
        from kernelproof import Quantized

        from .tensor_files import parse_shape, read_tensor

        def read(flag: str, text: str | None, default: int) -> Any:
            if text is None or text.lower() == "none":
                return default
            return read_tensor(f"--{name}-{flag}", text) if (number := _number(text)) is None else number

        flags = (getattr(self, f"{name}_{part}") or () for part in ("scale", "zero_point", "block"))
        for scale, zero_point, block in itertools.zip_longest(*flags):
            sizes = None if block is None or block.lower() == "none" else parse_shape(f"--{name}-block", block)
            operand = Quantized(operand, read("scale", scale, 1), read("zero-point", zero_point, 0), sizes)
        return operand


def _number(text: str) -> float | None:
    """A whole number stays an int, so that a zero point leaves a sum of integers exact."""
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() else number
