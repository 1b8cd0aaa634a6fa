"""Judges one function's outputs in one dtype, by kernelproof and by the usual rules."""

import random
import time
import zlib

import torch

import kernelproof as kp

from ..peers import TOLERANCES
from .catalogue import CATALOGUE, as_function
from .data import KINDS, make_inputs
from .kernels import computed_in, faults, honest_outputs

PEERS = ("torch.testing", "KernelBench", "FlashAttention")
# A fault counts if its error is this many times that of the noisiest honest kernel, in rms or at its largest.
ABOVE_NOISE = 4


def score(name, dtype_name, options):
    torch.backends.cudnn.allow_tf32 = False
    entry, dtype = CATALOGUE[name], getattr(torch, dtype_name)
    function = as_function(entry, entry.function)
    torch.compiler.reset()
    compiled = torch.compile(entry.function) if options.compile else None
    records = []
    for kind in KINDS:
        seed = zlib.crc32(f"{name} {dtype_name} {kind} {options.seed}".encode())
        torch.manual_seed(seed)
        inputs = make_inputs(entry, kind, dtype, options.device)
        exact = computed_in(torch.float64, entry, inputs)
        honest = dict(honest_outputs(entry, inputs, compiled))
        errors = {kernel: _errors(outputs, exact) for kernel, outputs in honest.items()}
        # A kernel that overflows on the way is not honest.
        honest = {kernel: outputs for kernel, outputs in honest.items() if errors[kernel].isfinite().all()}
        noise = torch.stack([errors[kernel] for kernel in honest]).amax(0)
        judged = [("honest", kernel, outputs) for kernel, outputs in honest.items()]
        made = ((fault, make()) for fault, make in faults(entry, inputs).items()) if options.faults else ()
        counted = [pair for pair in made if _stands_out(_errors(pair[1], exact), noise)]
        judged += [("fault", *pair) for pair in random.Random(seed).sample(counted, min(options.faults, len(counted)))]
        if options.faults and any(answer.to(dtype).any() for answer in exact):
            judged.append(("zeros", "zeros", [torch.zeros_like(output) for output in next(iter(honest.values()))]))
        for group, kernel, outputs in judged:
            started = time.perf_counter()
            report = kp.verify(function, *inputs, actual=tuple(outputs))
            records.append(
                {
                    "case": f"{name}, {dtype_name}, {kind}",
                    "group": group,
                    "kernel": kernel,
                    "verdict": report.verdict,
                    "findings": [finding.kind for finding in report.findings if finding.severity != "note"],
                    "named": any("step" in finding.details for finding in report.findings),
                    "max_bound_ratio": report.stats.max_bound_ratio,
                    "seconds": time.perf_counter() - started,
                    **_peers(outputs, exact, errors["eager"], dtype_name),
                }
            )
    return records


def _errors(outputs, exact):
    """For each output, the largest error and the rms one. For integers, the errors are 0 or 1."""
    gaps = [
        (output.double() - answer).abs() if output.is_floating_point() else (output != answer).double()
        for output, answer in zip(outputs, exact, strict=True)
    ]
    return torch.stack([torch.stack((gap.max(), gap.square().mean().sqrt())) for gap in gaps]).cpu()


def _stands_out(errors, noise):
    return bool((~(errors <= ABOVE_NOISE * noise)).any())


def _peers(outputs, exact, eager_errors, dtype_name):
    """Two compare with the exact result, rounded. FlashAttention's tests allow twice eager's largest error."""
    passes = {
        peer: all(
            torch.allclose(output.double(), answer.to(output.dtype).double(), *TOLERANCES[peer][dtype_name])
            for output, answer in zip(outputs, exact, strict=True)
        )
        for peer in PEERS[:2]
    }
    return passes | {"FlashAttention": bool((_errors(outputs, exact)[:, 0] <= 2 * eager_errors[:, 0]).all())}
