import pytest

from kernelproof_server.cuda import find_gpus
from kernelproof_server.cuda.matmul import tma
from tests.server.cuda.test_matmul import TRANSPOSES, entries, problem
from tests.support.kernels import HOPPER, check_program, plans, signature


@pytest.mark.parametrize("transposes", TRANSPOSES)
def test_hopper_reads_aligned_16_bit_operands_in_place(transposes):
    kernel, program = next(iter(plans(signature(*problem("batch", transposes=transposes)), HOPPER).items()))
    assert (kernel, entries(program)) == ("tma", ["matmul_tma"])


def test_rows_that_tma_cannot_address_go_to_another_kernel():
    assert "tma" not in plans(signature(*problem("odd sizes")), HOPPER)


def test_few_long_sums_are_shared_among_blocks():
    assert entries(plans(signature(*problem("long sums")), HOPPER)["tma"]) == ["matmul_tma", "conv_slices"]


@pytest.mark.gpu
@pytest.mark.parametrize("transposes", TRANSPOSES)
@pytest.mark.parametrize("name", ["many tiles", "batch", "long sums"])
def test_schedules_that_the_planner_would_pass_over(name, transposes):
    op, *fills = problem(name, transposes=transposes)
    call = signature(op, *fills)
    if not (schedules := list(tma.schedules(call, find_gpus()[0][0].target))):
        pytest.skip("needs Hopper")
    for schedule in schedules[:: len(schedules) // 7 | 1]:
        check_program(tma.plan_schedule(call, schedule), op, *fills)
