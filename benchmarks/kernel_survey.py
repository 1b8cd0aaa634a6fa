"""python -m benchmarks.kernel_survey: what `kernelproof bench` measures, on less common problems."""

import argparse
from collections.abc import Iterator

from kernelproof import Matmul, TopK
from kernelproof._problem import Problem
from kernelproof_cli.bench.kernels import measure_kernels
from kernelproof_cli.bench.table import print_results
from kernelproof_cli.fills import filled, normal_fill
from kernelproof_cli.ops.conv import LAYERS, conv_problems
from kernelproof_cli.ops.matmul import eight_bit_problems
from kernelproof_cli.ops.pool import pool_problems

# x and w in channels_first order, then stride, padding, dilation and groups.
FEW_OUTPUTS = {
    "one image": ((1, 512, 7, 7), (512, 512, 3, 3), 1, 1, 1, 1),
    "unet 8": ((2, 1280, 8, 8), (1280, 1280, 3, 3), 1, 1, 1, 1),
    "atrous": ((1, 2048, 33, 33), (256, 2048, 3, 3), 1, 12, 12, 1),
    "pointwise 7": ((16, 2048, 7, 7), (512, 2048, 1, 1), 1, 0, 1, 1),
}
SMALL_GROUPS = {
    "depthwise 3-D": ((8, 96, 16, 28, 28), (96, 1, 3, 3, 3), 1, 1, 1, 96),
    "depthwise 31 x 31": ((16, 128, 32, 32), (128, 1, 31, 31), 1, 15, 1, 128),
    "depthwise, dilation 12": ((8, 512, 64, 64), (512, 1, 3, 3), 1, 12, 12, 512),
    "depthwise 1-D, 4 taps": ((8, 2048, 2048), (2048, 1, 4), 1, 3, 1, 2048),
    "depthwise 1-D, 31 taps": ((32, 512, 1000), (512, 1, 31), 1, 15, 1, 512),
    "one channel, 255 taps": ((64, 1, 160000), (1, 1, 255), 1, 127, 1, 1),
    "3 channels to 3": ((16, 3, 512, 512), (3, 3, 5, 5), 1, 2, 1, 1),
    "16 channels to 16": ((32, 16, 128, 128), (16, 16, 3, 3), 1, 1, 1, 1),
    "64 channels to 3": ((8, 64, 256, 256), (3, 64, 3, 3), 1, 1, 1, 1),
    "groups of 4": ((64, 128, 56, 56), (128, 4, 3, 3), 1, 1, 1, 32),
}
FLOAT64 = {name: LAYERS[name] for name in ("stem", "resnet 14", "depthwise")}
CONV_GROUPS = {
    "few-float16": (FEW_OUTPUTS, "float16", "ieee", "channels_last"),
    "few-tf32": (FEW_OUTPUTS, "float32", "tf32", "channels_last"),
    "few-float32": (FEW_OUTPUTS, "float32", "ieee", "channels_last"),
    "small-channels_last": (SMALL_GROUPS, "float16", "ieee", "channels_last"),
    "small-channels_first": (SMALL_GROUPS, "float16", "ieee", "channels_first"),
    "float64": (FLOAT64, "float64", "ieee", "channels_last"),
}
# x and w as they are stored, then transpose_x and transpose_w.
MATMULS = {
    "projection": ((3584, 3584), (4608, 3584), False, True),
    "short sums": ((12288, 1024), (4096, 1024), False, True),
    "small model": ((1792, 2560), (1024, 2560), False, True),
    "decoding": ((24, 12288), (5120, 12288), False, True),
    "long sums": ((320, 57344), (192, 57344), False, True),
    "ragged": ((1048, 3800), (952, 3800), False, True),
    "w not transposed": ((4096, 4096), (4096, 4096), False, False),
    "weight gradient": ((8192, 3072), (8192, 1024), True, False),
    "attention scores": ((64, 1024, 128), (64, 1024, 128), False, True),
    "attention values": ((64, 1024, 1024), (64, 1024, 128), False, False),
    "odd K": ((2048, 2047), (2048, 2047), False, True),
}
# kind, x in channels_first order, window, stride and padding.
POOLS = {
    "avg 32/32": ("avg", (16, 256, 64, 64), 32, 32, 0),
    "max 20/10": ("max", (16, 64, 120, 120), 20, 10, 0),
    "avg 1000/500 in 1-D": ("avg", (16, 64, 16000), 1000, 500, 0),
}
# shape, k and axis.
TOPKS = (
    ((16, 150, 128, 128), 1, 1),
    ((16, 150, 128, 128), 5, 1),
    ((4096, 4096), 16, 0),
    ((64, 131072), 32768, 1),
    ((1, 16777216), 1048576, 1),
    ((16, 1048576), 1048576, 1),
)


def grouped_problems() -> Iterator[tuple[str, Problem]]:
    for group, settings in CONV_GROUPS.items():
        yield from conv_problems(group, *settings)
    for name, (x, w, *transposes) in MATMULS.items():
        yield "matmul", filled(name, Matmul(*transposes), [x, w], "bfloat16")
    linear = {name: (x[0], w[0], x[1]) for name, (x, w, *order) in MATMULS.items() if len(x) == 2 and order[1]}
    yield from eight_bit_problems(linear)
    yield from pool_problems(POOLS)
    for shape, k, axis in TOPKS:
        name = f"{k} along axis {axis} of {' x '.join(map(str, shape))}"
        yield "topk", Problem(name, TopK(k, axis), (normal_fill(shape, "float32", 0),))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the names of the groups to time")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    problems = [(group, problem) for group, problem in grouped_problems() if options.only in group]
    results = measure_kernels(problems, "cuda")
    print_results(results, [], as_json=options.json)
    raise SystemExit(any(row.verdict != "pass" for row in results.rows))


if __name__ == "__main__":
    main()
