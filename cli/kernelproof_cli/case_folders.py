"""Cases as folders of raw files, for kernels in any language: written by `cases`, judged by `verify FOLDER`."""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelproof import Client, InvalidArgument
from kernelproof._arguments import refuse
from kernelproof._dtypes import Array
from kernelproof._ops import name_of
from kernelproof._problem import Problem
from kernelproof._progress import progress_bar
from kernelproof._quantized import map_parts
from kernelproof._results import Result, Run
from kernelproof._signature import Signature
from kernelproof._sweep.misbehaviour import ChangedInput, Misbehaviour, NoAnswer
from kernelproof._tensors import TensorSpec, as_array

from .case_params import params_text
from .expected import expected_outputs
from .formats import own_json
from .formats.encoding import decode
from .formats.lines import Skipped
from .formats.named_files import inside, sha256
from .formats.op_document import check_keys, op_to_document
from .results import interrupted
from .tensor_files import raw_bytes, read_raw

MANIFEST = "manifest.json"
_PARAMS = "params.txt"
_SKIP_MARK = "skipped"
_LONGEST_REASON = 600


def claim_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidArgument(f"--output: expected a new or empty folder, but {folder} holds something already")
    folder.mkdir(parents=True, exist_ok=True)


def write_cases(root: Path, problems: Sequence[Problem], seed: int, skipped: Sequence[Skipped] = ()) -> list[str]:
    """Adds to any cases that the folder has, and returns the new folders' names."""
    earlier = _contents(root)[0] if (root / MANIFEST).exists() else []
    names = [f"{number:04}-{name_of(type(problem.op))}" for number, problem in enumerate(problems, len(earlier) + 1)]
    # The list comes first, so that a set that was cut short cannot pass.
    _write_manifest(root, {"seed": seed, "cases": earlier + names, "skipped": [entry._asdict() for entry in skipped]})
    with progress_bar("Writing", len(problems)) as advance:
        for name, problem in zip(names, problems, strict=True):
            write_case(root / name, problem)
            advance()
    return names


def write_case(folder: Path, problem: Problem) -> None:
    folder.mkdir()
    signature = problem.signature
    arrays = [None if operand is None else map_parts(as_array, "input", operand) for operand in problem.inputs]

    def written(name: str, array: Array) -> dict[str, Any]:
        (file := folder / f"{name}.bin").write_bytes(raw_bytes(array))
        return _entry(name, TensorSpec(array.shape, array.dtype), file.name) | {"sha256": sha256(file)}

    named = zip(signature.input_names, arrays, strict=False)
    inputs = [own_json.operand_document(written, name, operand) for name, operand in named]
    outputs = []
    for (name, spec, _), array in zip(signature.named_outputs, expected_outputs(signature, arrays), strict=True):
        actual, expected = (_output_file(stem, name, signature) for stem in ("actual", "expected"))
        outputs.append(_entry(name, spec, actual) | {"expected": expected})
        (folder / expected).write_bytes(raw_bytes(array))
    (folder / _PARAMS).write_text(params_text(signature), encoding="utf-8")
    header = {"name": problem.name, "op": op_to_document(signature.op), "out_dtype": signature.outputs[0].dtype.name}
    _write_manifest(folder, header | {"inputs": inputs, "outputs": outputs})


def read_answer(folder: Path, signature: Signature[Any]) -> tuple[Array, ...]:
    outputs = []
    for output, spec, _ in signature.named_outputs:
        name = _output_file("actual", output, signature)
        if not inside(folder, name).is_file():
            raise NoAnswer(f"{name} is missing; expected {spec.nbytes:,} bytes for {spec}")
        try:
            outputs.append(read_raw(folder / name, spec))
        except InvalidArgument as error:
            size = "short" if (folder / name).stat().st_size < spec.nbytes else "long"
            raise NoAnswer(f"{name} is too {size}: {error}") from None
    return tuple(outputs)


def skip_reason(folder: Path) -> str | None:
    """None unless the case is marked as skipped. An answer is judged whatever lies beside it."""
    if not (mark := inside(folder, _SKIP_MARK)).is_file() or any(folder.glob("actual*.bin")):
        return None
    with mark.open("rb") as file:
        return file.read(_LONGEST_REASON).decode(errors="replace").strip() or "marked as skipped"


def check_inputs_unchanged(folder: Path, manifest: dict[str, Any]) -> None:
    for entry in own_json.tensor_entries(manifest.get("inputs")):
        if "sha256" in entry and isinstance(entry.get("file"), str):
            file = inside(folder, entry["file"])
            if not file.is_file() or sha256(file) != str(entry["sha256"]).lower():
                raise ChangedInput(f"the input {file.name} was changed or removed after the case was written")


def read_manifest(folder: Path) -> dict[str, Any]:
    if not inside(folder, MANIFEST).is_file():
        raise InvalidArgument(
            f"FOLDER: expected a folder that `kernelproof cases` wrote, but {folder} has no {MANIFEST}"
        )
    try:
        return own_json.parse(decode((folder / MANIFEST).read_bytes()))
    except InvalidArgument as error:
        raise InvalidArgument(f"{folder / MANIFEST}: {error}") from None


def case_files(root: Path) -> Iterator[Path]:
    """The files that make up one case or a set of them. A report that lies among them is not one."""
    yield root / MANIFEST
    for name in _contents(root)[0]:
        yield from (root / name / file for file in (MANIFEST, _PARAMS, _SKIP_MARK))
        with contextlib.suppress(InvalidArgument, OSError):  # The case's own row will say what is wrong with it.
            yield from own_json.named_files(read_manifest(inside(root, name)), root / name)
        yield from (root / name).glob("actual*.bin")


def recorded_seed(root: Path) -> int | None:
    """A single case has none, and nor has a set that release 0.1.0 wrote."""
    seed = read_manifest(root).get("seed")
    return seed if isinstance(seed, int) else None


def _contents(root: Path) -> tuple[list[str], list[Any]]:
    """The cases' folders, and the problems that were skipped."""
    manifest = read_manifest(root)
    names, skipped = manifest.get("cases", ["."]), manifest.get("skipped", [])
    if not isinstance(names, list) or not isinstance(skipped, list) or not all(isinstance(n, str) for n in names):
        raise refuse(str(root / MANIFEST), "a list of folders in cases, and a list in skipped", manifest)
    return names, skipped


def verify_folder(client: Client, root: Path, criteria: dict[str, Any]) -> Run:
    """`root` is one case, or a set of them."""
    (names, skipped), run = _contents(root), Run(str(root))
    folders = [inside(root, name) for name in names]
    with progress_bar("Verifying", len(names)) as advance:
        try:
            for folder in folders:
                run.add(_verify_case(client, folder, criteria))
                advance()
        except KeyboardInterrupt as interrupt:
            run.add(interrupted(interrupt))
    for entry in skipped:
        check_keys(f"{root / MANIFEST}: skipped", entry, ["name", "reason"], [])
        run.add(Result(str(entry["name"]), "skipped", reason=str(entry["reason"])))
    return run


def _verify_case(client: Client, folder: Path, criteria: dict[str, Any]) -> Result:
    name, started = Path(os.path.realpath(folder)).name, time.perf_counter()
    if not folder.is_dir():
        return Result(name, "fail", reason="the case's folder is missing")
    try:
        manifest = read_manifest(folder)
        if reason := skip_reason(folder):
            return Result(name, "skipped", reason=reason)
        check_inputs_unchanged(folder, manifest)
        problem = own_json.problem_from_document(manifest, name, folder)
        actual = read_answer(folder, problem.signature)
    except Misbehaviour as error:
        return Result(name, "fail", reason=str(error))
    except InvalidArgument as error:
        return Result(name, "error", reason=str(error), error_exit_code=2)
    report = client.verify(problem.op, *problem.inputs, actual=actual, out_dtype=problem.out_dtype, **criteria)
    return Result(name, report.verdict, report, seconds=time.perf_counter() - started)


def _output_file(stem: str, name: str, signature: Signature[Any]) -> str:
    return f"{stem}.bin" if name == signature.output_names[0] else f"{stem}_{name}.bin"


def _entry(name: str, spec: TensorSpec, file: str) -> dict[str, Any]:
    return {"name": name, "file": file, "dtype": spec.dtype.name, "shape": spec.shape}


def _write_manifest(folder: Path, document: dict[str, Any]) -> None:
    (folder / MANIFEST).write_text(json.dumps({"schema_version": own_json.FORMAT_VERSION, **document}, indent=2) + "\n")
