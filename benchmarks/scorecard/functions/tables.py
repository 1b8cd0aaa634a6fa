"""The tables of docs/scorecard.md on functions."""

from ..tables import print_table, share
from .score import PEERS

_VERDICTS = ("imprecise", "inconclusive", "wrong")


def misjudged(record):
    return (record["verdict"] == "pass") != (record["group"] == "honest")


def print_tables(records):
    honest, faults, zeros = (
        [one for one in records if one["group"] == group] for group in ("honest", "fault", "zeros")
    )
    judges = {"kernelproof": lambda record: record["verdict"] == "pass"}
    judges |= {peer: lambda record, peer=peer: record[peer] for peer in PEERS}
    print_table(
        (
            "Judge",
            f"Honest, not passed, of {len(honest):,}",
            f"Faults passed, of {len(faults):,}",
            f"Zeros passed, of {len(zeros):,}",
        ),
        [
            (
                name,
                share(honest, lambda record, passes=passes: not passes(record)),
                share(faults, passes),
                share(zeros, passes),
            )
            for name, passes in judges.items()
        ],
    )
    kernels = dict.fromkeys(sorted(record["kernel"] for record in honest))
    groups = {kernel: [record for record in honest if record["kernel"] == kernel] for kernel in kernels}
    print_table(
        ("Kernel", "Outputs", *(f"`{verdict}`" for verdict in _VERDICTS)),
        [
            (
                name,
                f"{len(part):,}",
                *(share(part, lambda one, verdict=verdict: one["verdict"] == verdict) for verdict in _VERDICTS),
            )
            for name, part in (groups | {"all honest": honest, "faults": faults}).items()
        ],
    )
    mistakes = [record for record in faults if "=" in record["kernel"]]
    print(f"Mistakes in a step whose report names a step: {share(mistakes, lambda record: record['named'])}")
