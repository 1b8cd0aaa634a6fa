"""A program that follows the docs of release 0.1.0. It calls the node at argv[1], and prints which client it used."""

import sys

import numpy as np

import kernelproof as kp

OPS = [
    (kp.Conv(2, "same", epilogue="relu(y + a)"), [(4, 3, 3), None, (4, 1)]),
    (kp.Pool("max", 3, 2, return_indices=True), []),
    (kp.Pool("avg", None), []),
    (kp.Elementwise("silu(a) * b"), [(3, 1)]),
    (kp.TopK(2, largest=False), []),
]

with kp.Client(sys.argv[1], device="cpu") as node:
    assert node.info().devices[-1].kind == "cpu"
    for length in (9, 100_000):  # The second is streamed.
        x = kp.Fill("normal", (1, 3, length), seed=0).array()
        for op, shapes in OPS:
            inputs = [x, *(shape and kp.Fill("normal", shape, seed=1) for shape in shapes)]
            output = node.run(op, *inputs)
            values, *indices = output if isinstance(output, tuple) else [output]
            assert node.verify(op, *inputs, actual=output), op
            assert node.check(op, *inputs).kernel, op
            assert node.verify(op, *inputs, actual=(values + 1, *indices)).verdict == "wrong", op
            assert node.verify(op, *inputs, actual=(values, values, values)).findings[0].kind == "dtype", op
    try:
        node.run(kp.Elementwise("a"), kp.Fill("constant", (2**40,), value=0))
    except kp.ResourceExhausted:
        assert np.array_equal(node.topk([1.0, 7.0], 1)[1], [1])
        print(kp.__file__)
