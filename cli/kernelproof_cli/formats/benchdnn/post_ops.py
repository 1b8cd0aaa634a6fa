"""benchdnn's --attr-post-ops, as an epilogue."""

import re
from dataclasses import dataclass, field

from kernelproof import Fill
from kernelproof._arguments import Shape, refuse
from kernelproof._dtypes import FLOAT32, FLOATS, PROMOTED, DType
from kernelproof._expression import MAX_LENGTH
from kernelproof._ops.contraction import EXTRAS

from ..layers import whole_numbers
from ..lines import Unsupported, real_number
from .notation import dtype_of, mask_of, masked

_OPTION = "--attr-post-ops"
_FIRST_SEED = 3  # The seeds before this are those of x, w and the bias.
_ELTWISE = {
    **{name: name + "({y})" for name in ("abs", "exp", "gelu_tanh", "log", "mish", "round", "sqrt", "square", "tanh")},
    **dict.fromkeys(("clip", "clip_v2"), "clip({y}, {alpha}, {beta})"),
    "elu": "elu({y}, {alpha})",
    "gelu_erf": "gelu({y})",
    "hardsigmoid": "clip({alpha} * {y} + {beta}, 0, 1)",
    "hardswish": "({y} * clip({alpha} * {y} + {beta}, 0, 1))",
    "linear": "({alpha} * {y} + {beta})",
    "logistic": "sigmoid({y})",
    "pow": "({alpha} * pow({y}, {beta}))",
    "relu": "leaky_relu({y}, {alpha})",
    "soft_relu": "(softplus({alpha} * {y}) / {alpha})",
    "swish": "({y} * sigmoid({alpha} * {y}))",
}
# With these values of alpha, a function has a name of its own.
_NAMED: dict[tuple[str, float], str] = {
    ("relu", 0): "relu({y})",
    ("swish", 1): "silu({y})",
    ("soft_relu", 1): "softplus({y})",
}
_NAMED["soft_relu", 0] = "softplus({y})"  # Before oneDNN 3.0 it took no alpha.
_BINARY = {
    **{name: f"({{y}} {sign} {{a}})" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))},
    **{name: name + "({y}, {a})" for name in ("min", "max")},
    **{name: f"where({name}({{y}}, {{a}}), 1, 0)" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


@dataclass
class Epilogue:
    """An expression that grows a step at a time, and its extra inputs."""

    shape: Shape
    dtype: DType
    channels_last: bool
    text: str = "y"
    extras: list[Fill] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def apply(self, template: str, **values: object) -> None:
        self.text = template.format(y=self.text, **values)
        if len(self.text) > MAX_LENGTH:  # A step may double it.
            raise Unsupported(f"so long a chain of {_OPTION} is not supported")

    def take(self, extra: Fill) -> str:
        """Adds an input, and gives its name."""
        if len(self.extras) == len(EXTRAS):
            raise Unsupported(f"an epilogue with more than {len(EXTRAS)} tensors is not supported")
        self.extras.append(extra)
        return EXTRAS[len(self.extras) - 1]

    def tensor(self, mask: int, dtype: DType, positive: bool = False) -> str:
        """Adds an input that varies along the axes of the mask, and gives its name."""
        shape, seed = masked(self.shape, mask, self.channels_last), _FIRST_SEED + len(self.extras)
        stored = dtype if dtype in FLOATS + PROMOTED else FLOAT32
        if dtype not in FLOATS:
            name = self.take(whole_numbers(shape, dtype, stored, seed, positive=positive))
        elif positive:
            name = self.take(Fill("uniform", shape, dtype, seed=seed, low=0.5, high=2))
        else:
            name = self.take(Fill("normal", shape, dtype, seed=seed))
        if stored != dtype:
            self.notes.append(f"{name} holds {dtype} values as {stored}")
        return name


def parts_of(attribute: str) -> list[list[str]]:
    """The fields of each entry. Entries are joined by a plus that is no exponent's, or in old files by a semicolon."""
    return [entry.split(":") for entry in re.split(r"(?<![0-9]e)\+|;", attribute) if entry]


def add_post_ops(epilogue: Epilogue, attribute: str) -> None:
    rank = len(epilogue.shape)
    for spelled, *fields in parts_of(attribute):
        kind = re.sub(r"^(eltwise|binary)_|_dst$|_use_dst_for_bwd$", "", spelled.lower())
        if kind == "sum":
            scale, zero_point = _numbers(fields[:2], 1, 0)
            previous = epilogue.tensor((1 << rank) - 1, dtype_of(fields[2]) if fields[2:] else epilogue.dtype)
            term = f"({previous} - {zero_point})" if zero_point else previous
            epilogue.apply("({y} + {term})", term=term if scale == 1 else f"{scale} * {term}")
        elif kind in _ELTWISE:
            alpha, beta, scale = _numbers(fields, 0, 0, 1)
            epilogue.apply(_NAMED.get((kind, alpha), _ELTWISE[kind]), alpha=alpha, beta=beta)
            epilogue.apply("{y}" if scale == 1 else "({scale} * {y})", scale=scale)
        elif kind in _BINARY and fields:
            mask = mask_of(_OPTION, fields[1], rank) if fields[1:] else 0
            epilogue.apply(_BINARY[kind], a=epilogue.tensor(mask, dtype_of(fields[0]), positive=kind == "div"))
        elif kind == "prelu":
            slope = epilogue.tensor(mask_of(_OPTION, fields[0], rank) if fields else 0, FLOAT32)
            epilogue.apply("(relu({y}) + {a} * min({y}, 0))", a=slope)
        else:
            raise Unsupported(f"{spelled} in {_OPTION} is not supported")


def _numbers(fields: list[str], *defaults: float) -> list[float]:
    if len(fields) > len(defaults):
        raise refuse(_OPTION, f"at most {len(defaults)} numbers after a function", ":".join(fields))
    return [*(real_number(_OPTION, text) for text in fields), *defaults[len(fields) :]]
