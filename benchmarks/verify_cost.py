"""python -m benchmarks.verify_cost: the time and memory of a failing verdict, beside what it may take."""

import argparse
import functools
import timeit
import tracemalloc

import numpy as np

import kernelproof as kp
from kernelproof._call import Call

from .scorecard.arithmetic import keep_bits, one_by_one, truncate, winograd

_CONV, _MAX, _AVG = kp.Conv(padding=1), kp.Pool("max", 3, 2, 1), kp.Pool("avg", 3, 1, 1)
PROBLEMS = {
    "Conv 1x8x11x11": (_CONV, "float32", [(1, 8, 11, 11), (8, 8, 3, 3), (8,)]),
    "Conv 2x16x16x16": (_CONV, "float16", [(2, 16, 16, 16), (16, 16, 3, 3)]),
    "Conv 2x32x32x32": (_CONV, "float32", [(2, 32, 32, 32), (32, 32, 3, 3)]),
    "Conv 1x512x7x7": (_CONV, "bfloat16", [(1, 512, 7, 7), (512, 512, 3, 3)]),
    "Conv 1x2048x7x7": (_CONV, "float32", [(1, 2048, 7, 7), (64, 2048, 3, 3)]),
    "Conv 8x256x14x14": (_CONV, "float16", [(8, 256, 14, 14), (256, 256, 3, 3)]),
    "Conv 8x64x56x56": (_CONV, "float32", [(8, 64, 56, 56), (64, 64, 3, 3), (64,)]),
    "max Pool 1x16x16x16": (_MAX, "float32", [(1, 16, 16, 16)]),
    "max Pool 2x32x56x56": (_MAX, "float32", [(2, 32, 56, 56)]),
    "max Pool 8x64x112x112": (_MAX, "float16", [(8, 64, 112, 112)]),
    "avg Pool 1x4x16x16": (_AVG, "float32", [(1, 4, 16, 16)]),
    "avg Pool 2x32x32x32": (_AVG, "float16", [(2, 32, 32, 32)]),
    "avg Pool 8x64x56x56": (_AVG, "float32", [(8, 64, 56, 56)]),
    "global avg Pool 8x64x56x56": (kp.Pool("avg", None), "float16", [(8, 64, 56, 56)]),
    "gelu(a), 1,000": (kp.Elementwise("gelu"), "float32", [(1000,)]),
    "a + b, 100x1000": (kp.Elementwise("a + b"), "float32", [(100, 1000)] * 2),
    "relu(a), 2^20": (kp.Elementwise("relu"), "float32", [(1 << 20,)]),
    "relu(a), 2^23": (kp.Elementwise("relu"), "float32", [(1 << 23,)]),
    "gelu(a), 2^22": (kp.Elementwise("gelu"), "float32", [(1 << 22,)]),
    "a + b, 2048x2048": (kp.Elementwise("a + b"), "float16", [(2048, 2048)] * 2),
    "TopK 32x256, k 32": (kp.TopK(32), "float32", [(32, 256)]),
    "TopK 4096x1024, k 32": (kp.TopK(32), "float32", [(4096, 1024)]),
    "TopK 64x131072, k 50": (kp.TopK(50), "float16", [(64, 131072)]),
    "TopK 30 million, k 5": (kp.TopK(5), "float32", [(30_000_000,)]),
    "global avg Pool 1x3x1080x1920": (kp.Pool("avg", None), "float16", [(1, 3, 1080, 1920)]),
    "global avg Pool 1x1x5600x5600": (kp.Pool("avg", None), "float16", [(1, 1, 5600, 5600)]),
    "global max Pool 1x1x6870x6870": (kp.Pool("max", None), "int8", [(1, 1, 6870, 6870)]),
    "Conv of 2 million taps": (kp.Conv(), "float16", [(1, 1, 2_000_003), (1, 1, 2_000_000)]),
    "Conv 512x512 of 65,536 terms": (kp.Conv(), "bfloat16", [(1, 65536, 512), (512, 65536, 1)]),
}
FAULTS = ("one element", "unwritten", "scale", "shifted", "noise", "mistake", "rounding", "algorithm")


def in_storage(values, rng):
    wide = values.astype(np.float64)
    lone, tail = values.copy(), values.copy()
    lone.flat[values.size // 3] += 1
    tail.flat[-max(values.size // 10, 1) :] = 0
    noisy = wide + 0.02 * wide.std() * rng.standard_normal(wide.shape)
    return lone, tail, (wide * 1.05).astype(values.dtype), np.roll(values, 1), noisy.astype(values.dtype)


def mistake(op, x, *rest):
    """A flipped filter, a Pool or a TopK that misses the last column or quarter, or another function."""
    if isinstance(op, kp.Conv):
        return run(op, x, np.flip(rest[0], tuple(range(2, x.ndim))), *rest[1:])
    if isinstance(op, kp.Elementwise):
        return run(kp.Elementwise("a - b" if rest else "silu"), x, *rest)
    missed = x.copy()
    missed[..., -(x.shape[-1] // 4 if isinstance(op, kp.TopK) else 1) :] = 0
    return run(op, missed)


def rounding(op, *inputs):
    """TF32, or truncation."""
    if isinstance(op, kp.Conv) and inputs[0].dtype == np.float32:
        return run(op, *(keep_bits(tensor, 11, np.rint) for tensor in inputs[:2]), *inputs[2:])
    if inputs[0].itemsize == 2 and not isinstance(op, kp.TopK):
        return truncate(run(op, *inputs, out_dtype="float32"), inputs[0].dtype)
    return None


def algorithm(op, x, *rest):
    """Winograd F(4,3), or a global Pool's sum in 16 bits."""
    if isinstance(op, kp.Conv) and x.ndim == 4:
        y = winograd(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), rest[0], 4, x.dtype)
        return np.ascontiguousarray(y + (rest[1][:, None, None] if rest[1:] else 0), x.dtype)
    if isinstance(op, kp.Pool) and op.window is None and op.kind == "avg":
        return (one_by_one(x.reshape(*x.shape[:2], -1), x.dtype) / x[0, 0].size)[..., None, None].astype(x.dtype)
    return None


def run(op, *inputs, **options):
    return kp.Client("local", device="cpu").run(op, *inputs, **options)


def verifications(name):
    """The call that passes, and by fault those that fail."""
    (op, dtype, shapes), rng, client = PROBLEMS[name], np.random.default_rng(0), kp.Client("local")
    inputs = [
        (rng.standard_normal(shape, np.float32) * (20 if dtype == "int8" else 1)).astype(dtype) for shape in shapes
    ]
    right = run(op, *inputs)
    values, *indices = right if isinstance(right, tuple) else (right,)
    faulty = [(output, *indices) for output in in_storage(values, rng)]
    faulty += [fault(op, *inputs) for fault in (mistake, rounding, algorithm)]
    outputs = {"right": right} | {key: out for key, out in zip(FAULTS, faulty, strict=True) if out is not None}
    calls = {key: functools.partial(client.verify, op, *inputs, actual=out) for key, out in outputs.items()}
    return {key: call for key, call in calls.items() if call().passed == (key == "right")}


def warm_time(call):
    """A first call pays for the memory that the call before it gave back."""
    return timeit.timeit(call, setup=call, number=1)


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the names of the problems to time")
    parser.add_argument("--rounds", type=int, default=5, help="the fastest counts")
    options = parser.parse_args()
    print("| Problem | Pass, ms | Slowest failure | ms | Share of its time limit | Share of its memory limit |")
    print(f"|{' --- |' * 6}")
    for name in (name for name in PROBLEMS if options.only in name):
        calls = verifications(name)
        rounds = [{key: warm_time(call) for key, call in calls.items()} for _ in range(options.rounds)]
        best = {key: min(times[key] for times in rounds) for key in calls}
        passing, (op, *inputs) = best.pop("right"), calls["right"].args
        slowest, tensors = max(best, key=best.get), Call(op, tuple(inputs)).signature.nbytes
        time_share = best[slowest] / (3 * passing + 0.2)
        memory_share = max(map(peak_bytes, calls.values())) / (2 * tensors + (256 << 20))
        cells = f"{passing * 1e3:.0f} | {slowest} | {best[slowest] * 1e3:.0f} | {time_share:.2f} | {memory_share:.2f}"
        print(f"| {name}, {PROBLEMS[name][1]} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
