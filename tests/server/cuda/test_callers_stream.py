"""`run(tensors=...)` on GPU tensors."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._tensors import as_array, outputs_in, to_torch
from kernelproof_cli.ops import WORKLOADS
from tests.ops.record import record_of
from tests.support.servers import shared_server

pytestmark = [pytest.mark.gpu, pytest.mark.torch]

NEG, TIMES = kp.Elementwise("neg"), kp.Elementwise("a * b")
LINEAR = kp.Matmul(transpose_w=True)
BUSY_CYCLES = 400_000_000

in_torch = partial(kp.run, tensors="torch")


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.mark.parametrize("op_type", WORKLOADS, ids=lambda op_type: op_type.__name__)
def test_every_op_gives_the_bits_that_it_gives_numpy(op_type, torch):
    import cupy

    sample = record_of(op_type).samples[0]
    due = outputs_in(kp.run(sample.op, *sample.inputs))
    for tensors, upload in ("torch", lambda array: to_torch(torch, array).cuda()), ("cupy", cupy.asarray):
        inputs = [None if array is None else upload(array) for array in sample.inputs]
        first, repeated = (outputs_in(kp.run(sample.op, *inputs, tensors=tensors)) for _ in range(2))
        for output, array in zip(first + repeated, due * 2, strict=True):
            assert (type(output), output.device) == (type(inputs[0]), inputs[0].device)
            np.testing.assert_array_equal(as_array("output", output), array, strict=True)


def test_any_input_may_stand_beside_one_on_the_gpu(torch):
    base = torch.randn(6, 8, device="cuda", dtype=torch.float64)
    for x in (base, base[1:], base.T, base[:1].expand(3, -1), base[0, 0], base[:0], base.clone().requires_grad_()):
        torch.testing.assert_close(in_torch(TIMES, x, -0.1), x * -0.1, rtol=0, atol=0)
    row = torch.arange(8, dtype=torch.float64)
    for other in (row, row.numpy(), kp.Fill("sequence", (8,), "float64")):
        assert torch.equal(in_torch(TIMES, base, other), base * row.cuda())
    assert torch.equal(in_torch(TIMES, base.half(), np.float16(3)), base.half() * 3)
    assert in_torch(kp.Reduce("sum", 0), base[:0]).tolist() == [0] * 8


def test_a_call_is_queued_on_the_current_stream_and_waits_for_nothing(torch):
    a, x = torch.randn(1 << 20, device="cuda"), torch.zeros(1 << 20, device="cuda")
    in_torch(TIMES, a[1:], 2.0)  # Compiling, or loading a kernel, would give the queue time to drain.
    torch.neg(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        in_torch(TIMES, a[1:], 2.0)
        torch.cuda._sleep(BUSY_CYCLES)
        torch.neg(a, out=x)
        y = in_torch(TIMES, x[1:], 2.0)
        assert not stream.query()
        assert torch.equal(y, -2 * a[1:])


def test_another_librarys_stream_is_waited_for_and_waits(torch):
    import cupy

    a, x = torch.randn(1 << 20, device="cuda"), torch.zeros(1 << 20, device="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        kp.run(NEG, a, tensors="cupy")
        torch.cuda._sleep(BUSY_CYCLES)
        x.copy_(a)
        y = kp.run(NEG, x, tensors="cupy")
        x.zero_()
        np.testing.assert_array_equal(y.get(), -a.cpu().numpy())


def test_a_cuda_graph_replays_calls_on_new_values(torch):
    x, w = torch.randn(2, 64, 4096, device="cuda", dtype=torch.bfloat16)

    def chain():
        """It uses tensor maps, scratch that must be zeroed, a strided input and a number."""
        scaled = in_torch(TIMES, in_torch(LINEAR, x, w).T, 0.5)
        return scaled, *in_torch(kp.TopK(9000), x.view(-1))

    chain()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = chain()
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(captured, chain(), rtol=0, atol=0)
    kp.assert_correct(kp.TopK(9000), x.view(-1), actual=captured[1:])


def test_one_plan_serves_tensors_at_other_addresses(torch):
    w, *batches = torch.randn(4, 128, 256, device="cuda", dtype=torch.float16)
    for x, y in [(x, in_torch(LINEAR, x, w)) for x in batches]:
        kp.assert_correct(LINEAR, x, w, actual=y)


def test_a_repeat_tells_apart_tensors_of_one_shape(torch):
    base = torch.randn(65, 64, device="cuda")
    square = base[:64]
    for x in (square, square.T, base.view(-1)[1:4097].view(64, 64), square._neg_view(), square.half(), square.cpu()):
        assert torch.equal(in_torch(NEG, x), -x)
    assert in_torch(NEG, square, out_dtype="float64").dtype == torch.float64
    with pytest.raises(kp.InvalidArgument, match="out_dtype"):
        in_torch(NEG, square, out_dtype=[])


@pytest.mark.parametrize("x_scale", ["tensor", "number"])
def test_quantized_operands(x_scale, torch):
    for _ in range(2):
        x, w = torch.randn(2, 96, 256, device="cuda").to(torch.float8_e4m3fn)
        scales = torch.rand(2, 96, 1, device="cuda").unbind()
        x, w = kp.Quantized(x, scales[0].clone() if x_scale == "tensor" else 0.3), kp.Quantized(w, scales[1].clone())
        kp.assert_correct(LINEAR, x, w, actual=in_torch(LINEAR, x, w, out_dtype="bfloat16"), out_dtype="bfloat16")
    assert in_torch(LINEAR, x, w, out_dtype="float8_e4m3fn").dtype == torch.float8_e4m3fn
    with pytest.raises(kp.InvalidArgument, match="CuPy has no float8_e4m3fn"):
        kp.run(LINEAR, x, w, out_dtype="float8_e4m3fn", tensors="cupy")


def test_new_threads_share_a_plan(torch):
    batches = torch.randn(8, 4096, device="cuda")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: [in_torch(NEG, x) for _ in range(50)], batches))
    assert all(torch.equal(y, -x) for x, repeats in zip(batches, results, strict=True) for y in repeats)


def test_only_the_callers_allocator_holds_memory(torch):
    import cupy

    x = torch.randn(64, 1 << 16, device="cuda").T
    ours, theirs = cupy.get_default_memory_pool().total_bytes(), torch.cuda.memory_allocated()
    outputs = in_torch(kp.TopK(4, axis=0), x)
    assert cupy.get_default_memory_pool().total_bytes() == ours
    assert torch.cuda.memory_allocated() - theirs == sum(output.nbytes for output in outputs)


def test_a_result_that_is_computed_elsewhere_comes_to_the_inputs_gpu(torch):
    import cupy

    x = torch.randn(5, device="cuda").bfloat16()
    for client in (kp.Client("local", device="cpu"), kp.Client(shared_server("--device", "cuda").target)):
        assert torch.equal(client.run(NEG, x, tensors="torch"), -x)
    assert torch.equal(kp.Client("local", timeout=60).run(NEG, x, tensors="torch"), -x)
    assert kp.run(NEG, x, tensors="cupy").dtype.name == "bfloat16"
    assert isinstance(kp.run(NEG, np.ones(3), tensors="cupy"), cupy.ndarray)


@pytest.mark.parametrize("tensors", ["torch", "cupy"])
def test_an_output_that_cannot_fit_is_resource_exhausted(tensors, torch):
    column = torch.ones(1 << 20, 1, device="cuda")
    with pytest.raises(kp.ResourceExhausted, match="out of memory on cuda:0"):
        kp.run(TIMES, column, column.T, tensors=tensors)
