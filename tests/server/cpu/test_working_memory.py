import tracemalloc

import pytest

import kernelproof as kp
from kernelproof._call import Call
from kernelproof_server.cpu import CpuBackend, working_bytes

PIECES = 32 << 20
N = 1 << 22


@pytest.mark.parametrize(
    ("op", "shapes", "dtype"),
    [
        (kp.TopK(N // 2), [(N,)], "float64"),
        (kp.TopK(N // 16), [(N,)], "float64"),
        (kp.TopK(N // 8), [(N,)], "float64"),
        (kp.TopK(N), [(N,)], "float64"),
        (kp.TopK(N // 4, axis=0), [(N, 2)], "int8"),
        (kp.Conv(layout="channels_last", epilogue="relu(y)"), [(1, N, 4), (4, 1, 4)], "float16"),
        (kp.Conv(layout="channels_last"), [(1, 3, 2048), (2048, 3, 2048)], "float16"),
        (kp.Conv(), [(1, 2, 2048), (4096, 2, 2048)], "float32"),
        (kp.Conv(), [(1, 1, 1), (2 * N, 1, 1)], "bfloat16"),
        (kp.ConvTranspose(2, layout="channels_last", epilogue="relu(y)"), [(1, N // 8, 4), (4, 2, 4)], "float16"),
        (kp.Grad(kp.Conv(layout="channels_last"), "w"), [(1, 1, 2048), (1, 2, 2048), (2048, 2, 2048)], "float16"),
        (kp.Grad(kp.Pool("max", 2, layout="channels_last")), [(1, N // 8, 4), (1, N // 4, 4)], "float64"),
        (kp.Pool("avg", 2, layout="channels_last"), [(1, 2048, 2048, 4)], "float32"),
        (kp.Pool("max", None, return_indices=True), [(1, 1, 128, 128, 128)], "float64"),
        (kp.Elementwise("(exp(a) + " * 45 + "b" + ")" * 45), [(512, 1), (512,)], "float64"),
    ],
    ids=str,
)
def test_a_kernel_and_its_fills_take_no_more_than_a_node_charges(op, shapes, dtype):
    call = Call(op, tuple(kp.Fill("integers", shape, dtype, seed=1, high=1) for shape in shapes))
    tracemalloc.start()
    try:
        CpuBackend().run(call.signature, [*call.inputs, None][: len(call.signature.inputs)])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= call.signature.nbytes + working_bytes(call.signature) + PIECES
