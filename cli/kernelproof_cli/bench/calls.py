"""Wall time of `run` on PyTorch's GPU tensors until its result is ready, beside PyTorch's own call."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import kernelproof as kp
from kernelproof._ops import Op

from .comparison import Comparison, median_seconds, torch_for


def measure_calls() -> list[Comparison]:
    torch, client, rows = torch_for("run", on_gpu=True), kp.Client("local"), []

    def finished(call: Callable[[], object]) -> None:
        call()
        torch.cuda.synchronize()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for name, op, inputs, theirs in _calls(torch):
            ours = partial(client.run, op, *inputs, tensors="torch")
            if not (report := client.verify(op, *inputs, actual=ours())):
                raise kp.Error(f"the result of {name} does not pass, so there is nothing to time:\n{report}")
            theirs()
            seconds, baseline = median_seconds(partial(finished, ours), partial(finished, theirs), repeats=9, calls=51)
            rows.append(Comparison("run", name, seconds, baseline, "s", "PyTorch"))
    return rows


def _calls(torch: Any) -> Iterator[tuple[str, Op, list[Any], Callable[[], object]]]:
    """PyTorch's side is the bare call, since at this scale even a view would count against it."""
    functional, generator = torch.nn.functional, torch.Generator("cuda").manual_seed(0)
    normal = partial(torch.randn, generator=generator, device="cuda", dtype=torch.float16)

    x, w = normal(64, 56, 56, 64), normal(64, 3, 3, 64)
    conv = partial(functional.conv2d, x.movedim(-1, 1), w.movedim(-1, 1), padding=1)
    yield "resnet 56", kp.Conv(padding=1, layout="channels_last"), [x, w], conv

    x = normal(1024, dtype=torch.float32)
    yield "relu of 1,024 floats", kp.Elementwise("relu(a)"), [x], partial(torch.relu, x)

    x, w = normal(2048, 3072), normal(768, 3072)
    yield "linear 2048, 768, 3072", kp.Matmul(transpose_w=True), [x, w], partial(functional.linear, x, w)

    x = normal(64, 32000)
    yield "softmax of 64 x 32000", kp.Softmax(), [x], partial(torch.softmax, x, -1)
