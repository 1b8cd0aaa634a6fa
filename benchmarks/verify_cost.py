"""python -m benchmarks.verify_cost: how much longer a failing verdict takes than a passing one."""

import functools
import timeit

import numpy as np

import kernelproof as kp

from .scorecard.arithmetic import keep_bits, truncate

PROBLEMS = {
    "Conv 8x64x56x56, 3x3": (kp.Conv(padding=1), "float32", [(8, 64, 56, 56), (64, 64, 3, 3), (64,)]),
    "Conv 8x256x14x14, 3x3": (kp.Conv(padding=1), "float16", [(8, 256, 14, 14), (256, 256, 3, 3)]),
    "Conv 2x32x32x32, 3x3": (kp.Conv(padding=1), "float32", [(2, 32, 32, 32), (32, 32, 3, 3)]),
    "max Pool 8x64x112x112": (kp.Pool("max", 3, 2, 1), "float16", [(8, 64, 112, 112)]),
    "avg Pool 8x64x56x56": (kp.Pool("avg", 3, 1, 1), "float32", [(8, 64, 56, 56)]),
    "gelu(a), 2^22": (kp.Elementwise("gelu"), "float32", [(1 << 22,)]),
    "a + b, 2048x2048": (kp.Elementwise("a + b"), "float16", [(2048, 2048)] * 2),
    "TopK 4096x1024, k 32": (kp.TopK(32), "float32", [(4096, 1024)]),
}


def faults(op, inputs, values, rng):
    wide = values.astype(np.float64)
    lone, tail = values.copy(), values.copy()
    lone.flat[values.size // 3] += 1
    tail[..., -3:] = 0
    yield "one element", lone
    yield "unwritten", tail
    yield "scale", (wide * 1.05).astype(values.dtype)
    yield "noise", (wide + 0.02 * wide.std() * rng.standard_normal(wide.shape)).astype(values.dtype)
    if isinstance(op, kp.Conv) and values.dtype == np.float32:
        yield "tf32", run(op, *(keep_bits(tensor, 11, np.rint) for tensor in inputs[:2]), *inputs[2:])
    elif values.dtype == np.float16:
        yield "truncation", truncate(run(op, *inputs, out_dtype="float32"), values.dtype)


def run(op, *inputs, **options):
    return kp.Client("local", device="cpu").run(op, *inputs, **options)


def main():
    rng, client = np.random.default_rng(0), kp.Client("local")
    print("| Problem | Passing, ms | Failing over passing |\n| --- | --- | --- |")
    for name, (op, dtype, shapes) in PROBLEMS.items():
        inputs = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
        right = run(op, *inputs)
        values, *indices = right if isinstance(right, tuple) else (right,)
        outputs = {"right": values, **dict(faults(op, inputs, values, rng))}
        calls = {
            key: functools.partial(client.verify, op, *inputs, actual=(out, *indices)) for key, out in outputs.items()
        }
        calls = {key: call for key, call in calls.items() if call().passed == (key == "right")}
        rounds = [{key: timeit.timeit(call, number=1) for key, call in calls.items()} for _ in range(5)]
        passing, *failing = (min(times[key] for times in rounds) for key in calls)
        ratios = ", ".join(
            f"{key} {seconds / passing:.1f}" for key, seconds in zip(list(calls)[1:], failing, strict=True)
        )
        print(f"| {name}, {dtype} | {passing * 1e3:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
