"""A Verify call from its tensors to a judgement: where each tensor goes, and the node's own kernel if that is judged.

Exactly one of `backend` and `actual` is given.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from kernelproof._call import Actual
from kernelproof._criteria import Criteria
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import Array
from kernelproof._report import Device
from kernelproof._signature import Signature

from .backend import Backend, Checkpoint, Inputs, Sources, host_device
from .compare.scan import Scan
from .cuda.accelerator import Accelerator
from .gpu_reference import hosts_of, judge_on_gpu, view_of
from .inputs import host_inputs, on_host, with_its_base
from .ops.table import row_for, rules_for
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
        return Verification(_judge_on_host(signature, sources, inputs, outputs, criteria), since, host_device())
    # A GPU makes its own Fills, and reads its own tensors where they are.
    ran = backend.run(signature, sources if isinstance(backend, Accelerator) else inputs, checkpoint)
    since = time.perf_counter()
    judgement = _judge_on_host(signature, sources, inputs, ran.outputs, criteria)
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

        def fetch(tensor: CudaTensor) -> Array:
            return gpu.fetch(gpu.place(tensor))

        def by_cpu(scanned: Scan | None) -> Judgement:
            return _judge_on_host(signature, sources, hosts_of(inputs), hosts_of(outputs), criteria, scanned, fetch)

        views: Any = inputs
        if (on_gpu := row_for(signature).on_gpu) is None:
            judgement = by_cpu(None)
        else:
            indices = dict(zip(signature.output_names, outputs, strict=False)).get("indices")
            judgement = judge_on_gpu(on_gpu(gpu, rules_for(signature, views), indices), outputs, criteria, by_cpu)
        if backend is None and judgement.reference == "cpu":
            device = host_device()
        return Verification(judgement, since, device, kernel, seconds)


def _judge_on_host(
    signature: Signature[Any],
    sources: Sources,
    inputs: Inputs,
    outputs: Inputs,
    criteria: Criteria,
    scanned: Scan | None = None,
    fetch: Callable[[CudaTensor], Array] = on_host,
) -> Judgement:
    """`inputs` are the sources on the host. Only a failure is worth copying the memory around a GPU's views for."""

    def judge(arrays: Inputs) -> Judgement:
        judgement = Judge(rules_for(signature, arrays), criteria, scanned).judge(outputs)
        return judgement if scanned is None else replace(judgement, reference="gpu")

    first = judge(inputs) if scanned is None else None
    if first and first.verdict != "wrong":
        return first
    views = [with_its_base(tensor, fetch) for tensor in sources]
    if first and all(view is None for view in views):
        return first
    return judge([alone if view is None else view for alone, view in zip(inputs, views, strict=True)])
