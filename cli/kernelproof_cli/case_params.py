"""A case's params.txt: a key and one word on each line, so that fscanf("%s %s") reads it."""

from typing import Any

from kernelproof._ops import name_of
from kernelproof._signature import Signature

from .formats.own_json import FORMAT_VERSION


def params_text(signature: Signature[Any]) -> str:
    op = signature.op
    params = {"schema_version": FORMAT_VERSION, "op": name_of(type(op)), "dtype": signature.data_dtype}
    params |= op._case_params(signature.specs)
    grids = {part.name: part.spec._replace(shape=part.grid) for part in signature.parameters}
    for name, spec in {**signature.specs, **grids, "out": signature.outputs[0]}.items():
        shape_text = "x".join(map(str, spec.shape)) or "scalar"
        params |= {f"{name}_dtype": spec.dtype, f"{name}_shape": shape_text, f"{name}_count": spec.size}
    params |= {f"{part.name}_block": part.block for part in signature.parameters}
    return "".join(f"{key} {_word(value)}\n" for key, value in params.items())


def _word(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_word, value)) or "none"
    return "none" if value is None else str(int(value)) if isinstance(value, bool) else "".join(str(value).split())
