"""python -m benchmarks.scorecard.functions [--device cuda --compile]: prints the tables on functions."""

import argparse
import json
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from .catalogue import CATALOGUE
from .score import score
from .tables import misjudged, print_tables

DTYPES = ("float32", "float16", "bfloat16")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="also judge the outputs of torch.compile")
    parser.add_argument("--functions", nargs="*", choices=CATALOGUE, default=list(CATALOGUE), metavar="NAME")
    parser.add_argument("--dtypes", nargs="*", choices=DTYPES, default=DTYPES)
    parser.add_argument("--faults", type=int, default=2, help="for each function, dtype and kind of data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--list", action="store_true", help="also list every output that was misjudged")
    parser.add_argument("--records", type=Path, help="write each verdict to this file, as a line of JSON")
    options, records = parser.parse_args(), []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        # The gradients come last in the catalogue and take longest, so they start first.
        jobs = [
            pool.submit(score, name, dtype, options) for name in options.functions[::-1] for dtype in options.dtypes
        ]
        for job in as_completed(jobs):
            if error := job.exception():  # One failure must not cost a long run its other results.
                traceback.print_exception(error)
                continue
            records += job.result()
            for record in filter(misjudged, job.result() if options.list else ()):
                print(*(record[key] for key in ("verdict", "group", "kernel", "case", "findings")), sep=" | ")
            if options.records:
                options.records.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    print_tables(records)
    return any(job.exception() for job in jobs)


if __name__ == "__main__":
    sys.exit(main())
