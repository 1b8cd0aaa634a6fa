"""python -m benchmarks.scorecard.layers: PyTorch's Conv at the sizes of real layers, where libraries change algorithm.

Each verdict is printed beside the name of the kernel that ran, so that a `transform` can be checked against it.
"""

import argparse
import collections
import itertools

import numpy as np
import torch

import kernelproof as kp

from .cases import BFLOAT16, FLOAT16, FLOAT32, draw
from .pytorch import profiled, to_torch

# Batch, channels, size, filters, taps, groups.
LAYERS = (
    (16, 64, 28, 64, 3, 1),
    (16, 256, 14, 128, 3, 1),
    (2, 2048, 7, 64, 3, 1),
    (16, 64, 14, 64, 5, 1),
    (16, 32, 20, 32, 11, 1),
    (4, 3, 64, 64, 7, 1),
    (4, 1024, 14, 128, 1, 1),
    (4, 96, 28, 96, 7, 96),
)
DATA = ("normal", "one-signed", "constant", "sparse", "heavy-tailed", "cancelling", "integer")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, nargs="*", default=range(len(LAYERS)))
    options = parser.parse_args()
    tally = collections.Counter()
    for layer in options.layers:
        for label, transform, report in outputs(LAYERS[layer], options.device):
            kinds = [finding.kind for finding in report.findings if finding.severity != "note"]
            tally[transform, report.verdict, *kinds] += 1
            if not report:
                print(label, "|", transform, "|", report.verdict, kinds, f"{report.stats.max_bound_ratio:.3g}")
    for outcome, count in sorted(tally.items()):
        print(count, *outcome)


def outputs(layer, device):
    batch, channels, size, filters, taps, groups = layer
    rng = np.random.default_rng(layer)
    modes = [(FLOAT32, "ieee"), (FLOAT16, "ieee"), (BFLOAT16, "ieee")] + [(FLOAT32, "tf32")] * (device == "cuda")
    for data, (dtype, precision) in itertools.product(DATA, modes):
        x = draw(rng, data, (batch, channels, size, size), dtype)
        w = draw(rng, "one-signed" if data == "cancelling" else data, (filters, channels // groups, taps, taps), dtype)
        w /= 64 if dtype == FLOAT16 and data != "integer" else 1
        op = kp.Conv(padding=taps // 2, groups=groups, precision=precision)
        for memory_format in (torch.contiguous_format, torch.channels_last):
            inputs = [to_torch(tensor, dtype, device).contiguous(memory_format=memory_format) for tensor in (x, w)]
            y, transform = _conv(op, *inputs)
            label = f"{layer} {data} {dtype.name} {precision} {memory_format}"
            algorithm = "transform" if transform else "direct"
            yield label, algorithm, kp.verify(op, *inputs, actual=y)


def _conv(op, x, w):
    """On the CPU, oneDNN is off, so that PyTorch picks NNPACK's Winograd or FFT."""
    flags = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=op.precision == "tf32")
    with flags, torch.backends.mkldnn.flags(enabled=x.dtype != torch.float32):
        return profiled(lambda: torch.nn.functional.conv2d(x, w, None, 1, op.padding, 1, op.groups))


if __name__ == "__main__":
    main()
