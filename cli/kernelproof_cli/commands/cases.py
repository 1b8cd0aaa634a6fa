import dataclasses
import itertools
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from ..narrowing import Narrowing
from ..op_options import OpOptions
from ..options import Json, Problems, Seed

_DEFAULT_COUNT = 50


def cases(
    problems: Problems = None,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="A new or empty folder.")] = Path("cases"),
    count: Annotated[
        int | None,
        Option("--cases", min=1, metavar="N", help=f"How many to generate an op. Default: {_DEFAULT_COUNT}."),
    ] = None,
    seed: Seed = 0,
    narrowing: Narrowing,
    parameters: OpOptions,
    as_json: Json = False,
) -> None:
    """Write cases as raw files, for a kernel in any language.

    With no PROBLEMS they are generated, as for a sweep. Have the kernel write actual.bin in each case's folder, then
    run `kernelproof verify FOLDER`.
    """
    from kernelproof import InvalidArgument
    from kernelproof._printable import printable
    from kernelproof._problem import Problem
    from kernelproof._sweep.cases import generate
    from kernelproof._sweep.space import make_space

    from ..case_folders import claim_folder, write_cases
    from ..formats import Loaded, load_problems
    from ..formats.op_document import are_op_names
    from ..output import print_json, remark, say

    if problems and are_op_names(problems):
        narrowing = dataclasses.replace(narrowing, op=problems + (narrowing.op or []))
        problems = None
    if problems and (count or parameters.given or any(value not in (None, []) for value in vars(narrowing).values())):
        raise InvalidArgument("PROBLEMS: expected either problems or the options that generate them, not both")
    loaded = load_problems(problems, seed) if problems else Loaded()
    for keywords in [] if problems else narrowing.keywords_by_op(parameters).values():
        space = make_space(**keywords)
        for case in itertools.islice(generate(space, seed), count or _DEFAULT_COUNT):
            loaded.problems.append(Problem(str(case.signature), case.signature.op, case.inputs(), space.out_dtype))
    for text in loaded.remarks:
        remark(text)
    names = []
    if loaded.problems:
        claim_folder(output)
        names = write_cases(output, loaded.problems, seed, loaded.skipped)
    if as_json:
        print_json({"folder": str(output), "cases": names, "skipped": [entry._asdict() for entry in loaded.skipped]})
    else:
        for name, reason in loaded.skipped:
            say(f"SKIPPED: {printable(name)}: {printable(reason)}")
    if not names:
        raise InvalidArgument("PROBLEMS: every one was skipped, so no case was written")
    if not as_json:
        folder = printable(shlex.quote(str(output)))
        say(f"Wrote {len(names):,} case(s) to {folder}. Have your kernel write actual.bin in each:")
        say(f'  rm -f {folder}/*/actual*.bin && for case in {folder}/*/; do ./kernel "$case"; done')
        say(f"  kernelproof verify {folder}")
