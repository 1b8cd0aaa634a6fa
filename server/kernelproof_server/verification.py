"""A Verify call from its tensors to a judgement: where each tensor goes, and the node's own kernel if that is judged.

Exactly one of `backend` and `actual` is given.
"""

import time
from typing import Any, NamedTuple

from kernelproof._call import Actual
from kernelproof._criteria import Criteria
from kernelproof._report import Device
from kernelproof._signature import Signature

from .backend import Backend, Checkpoint, Sources, host_device
from .cuda.accelerator import Accelerator
from .gpu_reference import hosts_of, judge_on_gpu, view_of
from .inputs import host_inputs
from .ops.table import OPS, rules_for
from .verdict import Judge, Judgement


class Verification(NamedTuple):
    judgement: Judgement
    judging_since: float
    device: Device
    kernel: str | None = None
    kernel_seconds: float = 0.0


def verify_on_cpu(
    signature: Signature[Any],
    sources: Sources,
    backend: Backend | None,
    actual: Actual | None,
    criteria: Criteria,
    checkpoint: Checkpoint,
) -> Verification:
    inputs = host_inputs(sources, checkpoint)
    if backend is None:
        since, outputs = time.perf_counter(), host_inputs(actual or ())
        return Verification(Judge(rules_for(signature, inputs), criteria).judge(outputs), since, host_device())
    # A GPU makes its own Fills, and reads its own tensors where they are.
    ran = backend.run(signature, sources if isinstance(backend, Accelerator) else inputs, checkpoint)
    since = time.perf_counter()
    judgement = Judge(rules_for(signature, inputs), criteria).judge(ran.outputs)
    return Verification(judgement, since, ran.device, ran.kernel, ran.seconds)


def verify_on_gpu(
    gpu: Accelerator,
    signature: Signature[Any],
    sources: Sources,
    backend: Backend | None,
    actual: Actual | None,
    criteria: Criteria,
    checkpoint: Checkpoint,
) -> Verification:
    device, kernel, seconds = gpu.device, None, 0.0
    with gpu.stream():
        inputs = [None if tensor is None else view_of(gpu, tensor, criteria.reference == "both") for tensor in sources]
        if backend is gpu:
            placed = [None if view is None else view.tensor for view in inputs]
            actual, kernel, seconds = gpu.compute(signature, placed, checkpoint)
        elif backend is not None:
            ran = backend.run(signature, hosts_of(inputs), checkpoint)
            actual, device, kernel, seconds = ran.outputs, ran.device, ran.kernel, ran.seconds
        since = time.perf_counter()
        outputs = [None if tensor is None else view_of(gpu, tensor) for tensor in actual or ()]
        views: Any = inputs
        if (on_gpu := OPS[type(signature.op)].on_gpu) is None:
            judgement = Judge(rules_for(signature, hosts_of(inputs)), criteria).judge(hosts_of(outputs))
        else:
            indices = outputs[1] if len(outputs) > 1 else None
            judgement = judge_on_gpu(on_gpu(gpu, rules_for(signature, views), indices), outputs, criteria)
        return Verification(judgement, since, device, kernel, seconds)
