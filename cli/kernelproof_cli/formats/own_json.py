"""kernelproof's own JSON: a list of problems, or one problem, as a case's manifest is."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelproof import Fill, InvalidArgument, Quantized
from kernelproof._arguments import as_shape, refuse
from kernelproof._draw.data import make_data
from kernelproof._dtypes import FLOATS, PROMOTED, QUANTIZED_ONLY, as_dtype, as_out_dtype
from kernelproof._fill import RANDOM_KINDS
from kernelproof._ops import Op
from kernelproof._problem import Problem
from kernelproof._quantized import MOST_LEVELS, levels, map_parts, parameter_name, parameters, stored
from kernelproof._signature import input_names
from kernelproof._sweep.schemes import parameter_fill
from kernelproof._tensors import Operand, Tensor, TensorSpec, as_operand

from ..fills import default_fill, fitted, parameter_seed
from ..tensor_files import read_raw
from .named_files import inside, sha256
from .op_document import check_keys, op_from_document

FORMAT_VERSION = 1
_PARAMETERS = ("scale", "zero_point")


def parse(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise InvalidArgument(f"line {error.lineno}: expected valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"expected valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise refuse("JSON", 'an object like {"schema_version": 1, "problems": [...]}', document)
    if (version := document.pop("schema_version", None)) != FORMAT_VERSION or version is True:
        raise refuse("schema_version", f"{FORMAT_VERSION}, the only version that this release reads", version)
    return document


def read(document: dict[str, Any], place: str, folder: Path) -> list[Problem]:
    if "problems" not in document:
        return [problem_from_document(document, place, folder)]
    entries = check_keys("the document", document, ["problems"], [])["problems"]
    return _each("problems", entries, lambda at, entry: problem_from_document(entry, f"{place}[{at}]", folder))


def problem_from_document(document: object, default_name: str, folder: Path) -> Problem:
    """Files are raw dumps, named from `folder`."""
    document = check_keys("a problem", document, ["op", "inputs"], ["name", "out_dtype", "outputs"])
    op, out_dtype = op_from_document(document["op"]), document.get("out_dtype")
    problem = Problem(
        str(document.get("name") or default_name),
        op,
        tuple(_each("inputs", document["inputs"], lambda at, entry: _operand(op, at, entry, folder))),
        as_out_dtype(out_dtype),
    )
    _ = problem.signature  # refuses inputs that do not fit the op
    inputs = [
        given if entry is None or entry.keys() - {"shape", "dtype", "name"} else fitted(op, problem.inputs, at)
        for at, (entry, given) in enumerate(zip(document["inputs"], problem.inputs, strict=True))
    ]
    return dataclasses.replace(problem, inputs=tuple(inputs))


def named_files(document: dict[str, Any], folder: Path) -> list[Path]:
    """Every file that a document names, whether or not the rest of it is well formed."""
    problems = _objects(document.get("problems", [document]))
    tensors = [
        tensor for problem in problems for key in ("inputs", "outputs") for tensor in tensor_entries(problem.get(key))
    ]
    names = [tensor.get(key) for tensor in tensors for key in ("file", "expected")]
    return [folder / name for name in names if isinstance(name, str)]


def tensor_entries(entries: object) -> list[dict[str, Any]]:
    """The objects in a list of inputs or outputs, and all those that its quantised operands are made of."""
    found = _objects(entries)
    for entry in found:  # The list grows as it is read.
        found += _objects([entry.get(key) for key in ("data", *_PARAMETERS)])
    return found


def operand_document(describe: Callable[[str, Any], dict[str, Any]], name: str, operand: Any) -> dict[str, Any] | None:
    """An input's entry, in which `describe(name, tensor)` gives that of each tensor."""
    if operand is None:
        return None
    described = map_parts(describe, name, operand)
    document: dict[str, Any] = stored(described)
    for level in levels(described):
        document = {"data": document, **parameters(level), **({"block": level.block} if level.block else {})}
    return document


def _objects(entries: object) -> list[dict[str, Any]]:
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _operand(op: Op, position: int, document: Any, folder: Path, depth: int = 0) -> Operand | None:
    """An entry with the key "data" has the arguments of a Quantized."""
    if document is None:
        return None
    if not isinstance(document, dict) or "data" not in document or depth == MOST_LEVELS:
        return _tensor(document, folder, position, lambda spec: _default_input(op, position, spec))
    check_keys("a quantised tensor", document, ["data"], [*_PARAMETERS, "block"])
    inner: Any = _operand(op, position, document["data"], folder, depth + 1)
    name, dtype = input_names(op, position + 1)[position], stored(Quantized(inner)).dtype

    def parameter(key: str) -> Any:
        label = parameter_name(name, key, len(levels(inner)))
        if type(entry := document[key]) in (int, float):
            return entry
        seed = parameter_seed(label)
        return _tensor(entry, folder, seed, lambda spec: parameter_fill(label, spec, dtype, seed))

    given = {key: parameter(key) for key in _PARAMETERS if key in document}
    return as_operand(name, Quantized(inner, block=document.get("block"), **given))


def _default_input(op: Op, position: int, spec: TensorSpec) -> Tensor:
    # A Fill cannot be boolean.
    return make_data("normal", *spec, position) if spec.dtype.kind == "b" else default_fill(op, position, *spec)


def _tensor(document: Any, folder: Path, seed: int, default: Callable[[TensorSpec], Tensor]) -> Tensor:
    check_keys("a tensor", document, ["shape"], ["dtype", "fill", "file", "name", "sha256"])
    dtype = as_dtype("dtype", document.get("dtype", "float32"), FLOATS + PROMOTED + QUANTIZED_ONLY)
    spec = TensorSpec(as_shape("shape", document["shape"]), dtype)
    if "file" in document:
        if "fill" in document or not isinstance(document["file"], str):
            raise refuse("file", "a file name, and no fill beside it", document["file"])
        file = inside(folder, document["file"])
        try:
            array = read_raw(file, spec)
            if "sha256" in document and sha256(file) != str(document["sha256"]).lower():
                raise InvalidArgument("its sha256 is not the one given, so it was changed after the case was written")
        except (OSError, ValueError) as error:
            raise InvalidArgument(f"{document['file']}: {getattr(error, 'strerror', error)}") from None
        return array
    if "fill" not in document:
        return default(spec)
    numbers = ["seed", "low", "high", "mean", "std", "start", "step", "value"]
    fill = check_keys("fill", document["fill"], ["kind"], numbers)
    if nulls := [key for key, value in fill.items() if value is None]:
        raise refuse(f"fill {nulls[0]}", "a value", None)
    settings: dict[str, Any] = {"seed": seed} if fill["kind"] in RANDOM_KINDS else {}
    return Fill(shape=spec.shape, dtype=spec.dtype, **settings | fill)


def _each(argument: str, entries: object, read_one: Callable[[int, Any], Any]) -> list[Any]:
    if not isinstance(entries, list):
        raise refuse(argument, "a list", entries)
    results = []
    for position, entry in enumerate(entries):
        try:
            results.append(read_one(position, entry))
        except InvalidArgument as error:
            raise InvalidArgument(f"{argument}[{position}]: {error}") from None
    return results


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"the key {key!r} is given twice")
        document[key] = value
    return document
