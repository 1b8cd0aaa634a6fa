"""The families' rules can be traced, and what comes of them compiles."""

import re

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_cli.suite import built_in_suite
from kernelproof_server.compare.scan import Tolerance
from kernelproof_server.gpu_reference.formulas import formula_for, formula_of_test
from kernelproof_server.gpu_reference.launches import kernel_source, op_source
from kernelproof_server.gpu_reference.products import product_tile
from kernelproof_server.inputs import host_inputs
from kernelproof_server.numerics.arithmetic import default_arithmetic
from kernelproof_server.numerics.formats import format_of
from kernelproof_server.ops.table import row_for, rules_for
from tests.support.kernels import signature

WITH_OWN_EXPECTATIONS = kp.TopK, kp.Softmax, kp.LayerNorm, kp.RMSNorm  # Their GPU references make those.


def formula(op, *inputs, tolerance=None):
    call = signature(op, *inputs)
    arithmetic = default_arithmetic(call, format_of(call.outputs[0].dtype))
    expectation = rules_for(call, [*host_inputs(inputs), None][: len(call.inputs)]).expect(arithmetic)
    with np.errstate(all="ignore"):
        return formula_for(expectation, tolerance, call.outputs[0].dtype)


def test_every_bound_in_the_suite_can_be_traced():
    for problem in built_in_suite():
        traced = row_for(problem.signature).on_gpu and not isinstance(problem.op, WITH_OWN_EXPECTATIONS)
        if traced and "channels_last" not in problem.name:
            assert "operands[1]" in formula(problem.op, *problem.inputs).text, problem.name


def test_numbers_are_arguments_and_never_text():
    a = np.ones(3, np.float32)
    one, other = (
        formula(kp.Elementwise(f"a * {number}"), a, tolerance=Tolerance(number / 7, 0.0)) for number in (0.3, 0.6)
    )
    assert one.text == other.text
    assert 0.3 in one.constants
    assert not re.search(r"\d\.\d", one.text)


@pytest.mark.nvrtc
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_the_kernels_compile(arch):
    from kernelproof_server.cuda.compiler import cubin_path

    chosen = [problem for problem in built_in_suite() if re.search(r"expression [5-8] float32", problem.name)]
    sources = [
        kernel_source("scan.cu", formula(each.op, *each.inputs).text, RANK=8, DTYPES=0x111, LARGE=1)
        for each in chosen[:: 1 + 3 * (arch == "sm_80")]
    ]
    sources += [kernel_source("everywhere.cu", formula_of_test(lambda values: values == np.rint(values)).text)]
    sources += [op_source("conv", DTYPE=2, **product_tile(64).defines)]
    sources += [op_source("matmul", DTYPE=3, W_DTYPE=3, LARGE=0, BATCH_AXES=1, **product_tile(8).defines)]
    sources += [
        op_source("pool", DTYPE=2, KIND=0, LARGE=0),
        op_source("grad", DTYPE=3),
        op_source("topk"),
        op_source("attention"),
        kernel_source("rows.cu", DTYPE=2, ONE_TERM_AXIS=1),
        *map(kernel_source, ("gather.cu", "merge.cu", "slices.cu")),
    ]
    for source in sources:
        assert cubin_path(source, arch).stat().st_size > 1000
