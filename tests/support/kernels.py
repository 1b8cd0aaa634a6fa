"""One-line checks of the CUDA kernels: on a GPU against Verify, and without one against the compiler."""

import kernelproof as kp
from kernelproof._call import Call
from kernelproof._problem import Problem
from kernelproof._quantized import map_parts
from kernelproof._tensors import as_array, as_operand
from kernelproof_server.cuda import catalogue, find_gpus
from kernelproof_server.cuda.program import Target

AMPERE = Target(capability=80, multiprocessors=108, shared_bytes=163 * 1024)
HOPPER = Target(capability=90, multiprocessors=132, shared_bytes=227 * 1024, fast_float64=True)


def laid_out(shape, layout):
    return (shape[0], *shape[2:], shape[1]) if layout == "channels_last" else shape


def normal(shape, dtype, seed):
    return kp.Fill("normal", shape, dtype, seed=seed)


def call_of(op, *inputs, out_dtype=None):
    return Call(op, tuple(None if x is None else as_operand("input", x) for x in inputs), out_dtype)


def signature(op, *inputs, out_dtype=None):
    return call_of(op, *inputs, out_dtype=out_dtype).signature


def plans(call, target):
    """The program of every kernel that supports a signature, by name, the preferred one first."""
    if call.outputs[0].size == 0:
        return dict([catalogue.plan(call, target)])
    programs = {name: planner(call, target) for name, planner in catalogue.planners_for(call).items()}
    return {name: program for name, program in programs.items() if program is not None}


def check_kernels(op, *inputs, out_dtype=None):
    """Run and verify every kernel that supports the problem. Returns their outputs by name."""
    gpu = find_gpus()[0][0]
    call = signature(op, *inputs, out_dtype=out_dtype)
    arrays = [None if x is None else map_parts(as_array, "input", x) for x in call_of(op, *inputs).inputs]
    tensors = call_of(op, *arrays).tensors
    results = {name: gpu.run(call, tensors, kernel=name).outputs for name in plans(call, gpu.target)}
    reports = {name: kp.verify(op, *arrays, actual=outputs, out_dtype=out_dtype) for name, outputs in results.items()}
    failures = [f"{name}: {report}" for name, report in reports.items() if not report]
    assert not failures, "\n\n".join(failures)
    return results


def check_program(program, op, *fills, out_dtype=None):
    """Run and verify a program that this GPU would not be given otherwise."""
    from kernelproof_server.cuda.gpu import BoundProgram

    gpu, call = find_gpus()[0][0], call_of(op, *fills, out_dtype=out_dtype)
    with gpu.stream():
        placed = [None if tensor is None else gpu.place(tensor) for tensor in call.tensors]
        bound = BoundProgram(gpu, program, call.signature.outputs, placed)
        bound.launch()
        kp.assert_correct(op, *fills, actual=gpu.fetch(bound.outputs[0]), out_dtype=out_dtype)


def compile_all(problems, targets=(AMPERE, HOPPER)):
    """Compile every supporting kernel of each Problem or (op, *inputs) tuple. Returns the kernels' names."""
    from kernelproof_server.cuda.compiler import cubin_path

    names = set()
    for problem in problems:
        call = problem.signature if isinstance(problem, Problem) else signature(*problem)
        for target in targets:
            for name, program in plans(call, target).items():
                names.add(name)
                for launch in program.launches:
                    assert launch.entry.encode() in cubin_path(launch.source, target.arch).read_bytes()
                    assert launch.shared_bytes <= target.shared_bytes
    return names
