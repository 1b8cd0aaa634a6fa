"""A case's params.txt: a key and one word on each line, so that fscanf("%s %s") reads it."""

import dataclasses
import math
from typing import Any

from kernelproof import Conv, Elementwise, Pool, TopK
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature, input_names
from kernelproof._sweep.space import PER_DIMENSION

from .formats.op_document import op_name
from .formats.own_json import FORMAT_VERSION

_UNIT_AXIS = Axis(size=1, taps=1, stride=1, dilation=1, before=0, after=0)
_AXIS_KEYS = {
    "in": "size",
    "out": "outputs",
    "window": "taps",
    "stride": "stride",
    "dilation": "dilation",
    "pad_before": "before",
    "pad_after": "after",
}


def params_text(signature: Signature[Any]) -> str:
    op, output = signature.op, signature.outputs[0]
    params: dict[str, object] = {"schema_version": FORMAT_VERSION, "op": op_name(op), "dtype": signature.data_dtype}
    params |= {name: value for name, value in dataclasses.asdict(op).items() if name not in PER_DIMENSION}
    if isinstance(op, Conv | Pool):
        geometry = signature.geometry
        params |= {"ndim": len(geometry.axes), "batch": geometry.batch, "channels": geometry.channels}
        params["out_channels"] = geometry.out_channels
        # Always three dimensions, so that one loop nest serves every case.
        axes = dict(zip("dhw", (_UNIT_AXIS, _UNIT_AXIS, *geometry.axes)[-3:], strict=True))
        params |= {f"{key}_{name}": getattr(axes[name], field) for key, field in _AXIS_KEYS.items() for name in axes}
    if isinstance(op, Conv):
        params["bias"] = signature.inputs[2] is not None
    elif isinstance(op, Elementwise):
        params["inputs"] = len(signature.inputs)
        params["broadcast"] = any(spec and spec.size != output.size for spec in signature.inputs)
    elif isinstance(op, TopK):
        shape = signature.input(0).shape
        params |= {"outer": math.prod(shape[: op.axis]), "length": shape[op.axis]}
        params["inner"] = math.prod(shape[op.axis + 1 :])
    for name, spec in zip([*input_names(op, len(signature.inputs)), "out"], [*signature.inputs, output], strict=True):
        if spec:
            shape_text = "x".join(map(str, spec.shape)) or "scalar"
            params |= {f"{name}_dtype": spec.dtype, f"{name}_shape": shape_text, f"{name}_count": spec.size}
    return "".join(f"{key} {_word(value)}\n" for key, value in params.items())


def _word(value: object) -> str:
    return "none" if value is None else str(int(value)) if isinstance(value, bool) else "".join(str(value).split())
