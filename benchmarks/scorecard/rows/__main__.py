"""python -m benchmarks.scorecard.rows: prints the tables of docs/scorecard.md for the ops along rows."""

from .run import main

if __name__ == "__main__":
    raise SystemExit(main())
