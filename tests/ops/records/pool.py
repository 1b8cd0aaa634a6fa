import dataclasses

import kernelproof as kp
from tests.ops.record import Fault, Record, Sample, right_kernel
from tests.ops.records.conv import moved


def in_pytorch(op, x):
    from torch.nn import functional

    x, padding, ndim = moved(op, x, -1, 1), [before for before, _ in op.padding], len(op.window)
    if any(before != after or 2 * before > taps for (before, after), taps in zip(op.padding, op.window, strict=True)):
        raise NotImplementedError
    if op.kind == "max" and x.is_floating_point():
        function = getattr(functional, f"max_pool{ndim}d")
        y = function(x, op.window, op.stride, padding, op.dilation, op.ceil_mode, op.return_indices)
        return tuple(moved(op, part, 1, -1) for part in y) if op.return_indices else moved(op, y, 1, -1)
    too_small = ndim == 3 and any(size < taps for size, taps in zip(x.shape[2:], op.window, strict=True))
    if op.kind != "avg" or max(op.dilation) > 1 or too_small:
        raise NotImplementedError
    function = getattr(functional, f"avg_pool{ndim}d")
    return moved(op, function(x, op.window, op.stride, padding, op.ceil_mode, op.count_include_pad), 1, -1)


def always_counting_padding(op, x):
    return right_kernel(dataclasses.replace(op, count_include_pad=True), x)


RECORD = Record(
    samples=[
        Sample(
            "--kind avg --window 3x3 --padding 1 --ceil-mode --no-count-include-pad",
            kp.Pool("avg", 3, padding=1, ceil_mode=True, count_include_pad=False),
            [(1, 3, 8, 9)],
        ),
        Sample("--kind avg --window global --layout NHWC", kp.Pool("avg", None, layout="NHWC"), [(1, 3, 8, 9)]),
        Sample(
            "--kind max --window 2 --stride 1 --dilation 2 --return-indices",
            kp.Pool("max", 2, 1, dilation=2, return_indices=True),
            [(2, 3, 9)],
        ),
    ],
    in_pytorch=in_pytorch,
    fault=Fault("divisor", always_counting_padding),
    narrowing={"kind": "avg"},
)
