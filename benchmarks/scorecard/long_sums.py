"""python -m benchmarks.scorecard.long_sums: sums of 2^17 to 2^25 terms, from libraries and with faults planted."""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from torch.nn import functional

import kernelproof as kp
from kernelproof._tensors import as_array

from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, draw
from .pytorch import to_torch

DATA = ("normal", "one-signed", "constant", "sparse", "heavy-tailed", "cancelling")
HONEST_KINDS = {"long_sum", "half_accumulate"}  # Some libraries really do sum in these ways.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=108)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=int, default=25, help="as a power of two")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    work = functools.partial(score, longest=options.longest, device=options.device)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        rows = [row for rows in pool.map(work, range(options.seed, options.seed + options.cases)) for row in rows]
    honest, faults = ([row for row in rows if (row["kind"] is None) == which] for which in (True, False))
    for row in rows:
        if row["verdict"] != "pass" if row["kind"] is None else row["kind"] not in row["found"]:
            print(*row.values(), sep=" | ")
    print(
        f"Honest outputs: {len(honest)}",
        *(f"{v} {sum(row['verdict'] == v for row in honest)}" for v in ("imprecise", "wrong")),
    )
    named = sum(row["kind"] in row["found"] for row in faults)
    print(f"Faults: {len(faults)}, caught {sum(row['verdict'] != 'pass' for row in faults)}, named {named}")
    return any(row["verdict"] == "wrong" or not set(row["found"]) <= HONEST_KINDS for row in honest)


def score(seed, longest=25, device="cpu"):
    """Even seeds give a global average, and odd ones a Conv in the shape of a weight gradient."""
    rng = np.random.default_rng([seed, 2])
    dtype, data = (FLOAT32, FLOAT32, FLOAT16, BFLOAT16)[rng.integers(4)], DATA[rng.integers(len(DATA))]
    side = int(2 ** (rng.uniform(17, longest) / 2)) // 32 * 32
    rows = max(min((1 << 24) // side**2, 4), 1)
    x = draw(rng, data, (rows, side**2), dtype).astype(dtype)
    if seed % 2:
        w = draw(rng, "one-signed" if data == "cancelling" else data, (rows, side**2), dtype)
        w = (w / (256 if dtype == FLOAT16 else 1)).astype(dtype)
        op, inputs = kp.Conv(), [tensor.reshape(rows, 16, side // 16, side) for tensor in (x, w)]
        exact = functools.partial(_products, x.astype(FLOAT64), w.astype(FLOAT64))
    else:
        op, inputs = kp.Pool("avg", None), [x.reshape(1, rows, side, side)]
        exact = functools.partial(_average, x.astype(FLOAT64))
    shape, problem = op.output_shape(*(tensor.shape for tensor in inputs)), f"{seed}: {op} {dtype} {data} {side**2}"

    def judged(kind, name, output):
        report = kp.verify(op, *inputs, actual=output.reshape(shape))
        found = [finding.kind for finding in report.findings if finding.severity != "note"][:3]
        return {"problem": problem, "name": name, "kind": kind, "verdict": report.verdict, "found": found}

    right, outputs = exact(side**2), dict(_libraries(op, inputs, device))
    # An output that overflows in 16 bits is wrong, and not the kind of sum that is being tested.
    rows = [judged(None, name, output) for name, output in outputs.items() if np.isfinite(output.astype(FLOAT64)).all()]
    # A fault counts if it exceeds two ulps, and four times the error of a float32 loop over blocks of 65,536 terms.
    floor = (
        2 * np.abs(np.spacing(right.astype(dtype))).astype(FLOAT64)
        + 4 * np.abs(exact(side**2, blocks=True) - right).max()
    )
    for kind, name, faulty in _faults(right, exact, side**2):
        if (np.abs(faulty - right) > floor).any() and np.isfinite(faulty.astype(dtype)).all():
            rows.append(judged(kind, name, faulty.astype(dtype)))
    return rows


def _sum(terms, blocks):
    if not blocks:
        return terms.sum()
    return sum(
        part.astype(FLOAT32).cumsum()[-1].item() for part in np.split(terms, range(1 << 16, terms.size, 1 << 16))
    )


def _average(x, count, blocks=False):
    return np.array([_sum(row[:count], blocks) for row in x]) / x.shape[1]


def _products(x, w, count, blocks=False):
    return np.array([_sum(row[:count] * weights[:count], blocks) for row in x for weights in w])


def _libraries(op, inputs, device):
    tensors = [to_torch(tensor, tensor.dtype, device) for tensor in inputs]
    x = tensors[0]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        if isinstance(op, kp.Pool):
            outputs = {
                "mean": x.mean((2, 3)),
                "avg_pool2d": functional.avg_pool2d(x, x.shape[2:]),
                "adaptive_avg_pool2d": functional.adaptive_avg_pool2d(x, 1),
            }
        else:
            outputs = {"matmul": x.flatten(1) @ tensors[1].flatten(1).T}
            if x[0].numel() <= 1 << 21:  # Beyond that, it takes minutes.
                outputs["conv2d"] = functional.conv2d(*tensors)
    yield from ((name, as_array(name, output)) for name, output in outputs.items())
    yield "kernelproof", kp.Client("local", device=device).run(op, *inputs)


def _faults(right, exact, count):
    yield "unwritten", "zeros", 0 * right
    for factor in (2, 1.1, 0.99):
        yield "scale", f"times {factor}", factor * right
    for share in (2, 16, 256):
        yield "dropped_terms", f"the last 1/{share}", exact(count - count // share)


if __name__ == "__main__":
    raise SystemExit(main())
