"""How a quantised operand is read, checked and sent."""

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dtypes import FLOAT8S, round_to
from kernelproof._quantized import parts
from kernelproof._tensors import as_array
from kernelproof._wire.chunks import CHUNK_BYTES
from kernelproof._wire.requests import STREAMING_RPCS, decode_header, encode_run

LINEAR = kp.Matmul(transpose_w=True)
Q = kp.Quantized


def ones(*shape, dtype="int8"):
    return kp.Fill("constant", shape, dtype, value=1).array()


def call_of(*inputs, op=LINEAR, out_dtype=None):
    return kp.Client("local")._call(op, inputs, out_dtype)


@pytest.mark.parametrize(
    ("x", "w", "dtype"),
    [
        (ones(2, 8), ones(3, 8, dtype="uint4"), "int32"),
        (ones(2, 8), Q(ones(3, 8), zero_point=3), "float32"),
        (ones(2, 8, dtype="float8_e5m2"), ones(3, 8, dtype="float8_e4m3fn"), "float32"),
        (ones(2, 8, dtype="bfloat16"), Q(ones(3, 8, dtype="int4"), 0.5), "bfloat16"),
        (ones(2, 8), ones(3, 8, dtype="float16"), "float16"),
    ],
)
def test_the_default_output(x, w, dtype):
    assert call_of(x, w).signature.outputs[0].dtype.name == dtype


def test_a_signature_says_which_entry_each_element_has():
    blocks = Q(ones(3, 40, dtype="float4_e2m1fn"), ones(3, 3, dtype="float8_e4m3fn"), block=(16,))
    call = call_of(Q(ones(2, 40), ones(2, 1, dtype="float32"), 5), Q(blocks, 0.25))
    found = [(part.name, part.slot, part.grid, part.block) for part in call.signature.parameters]
    assert found == [
        ("x_scale", 3, (2, 1), (1, 40)),
        ("x_zero_point", 4, (1, 1), (2, 40)),
        ("w_scale", 5, (3, 3), (1, 16)),
        ("w_scale2", 6, (1, 1), (3, 40)),
    ]
    assert [call.tensors[slot].flat[0] for slot in (4, 6)] == [5, 0.25]


@pytest.mark.parametrize(
    ("w", "message"),
    [
        (Q(ones(3, 8), ones(3, dtype="float32")), r"w_scale: .* reshape it to \(3, 1\)"),
        (Q(ones(3, 8), ones(3, 2, dtype="float32")), "w_scale: .* pass block="),
        (Q(ones(3, 8), ones(3, 2, dtype="float32"), block=(1, 3)), r"w_scale: .* broadcasts to \(3, 3\)"),
        (Q(ones(3, 8), block=(1, 1, 4)), "w block: expected at most 2"),
        (Q(ones(3, 8), ones(1, dtype="uint8")), "w_scale: .*float8_e8m0fnu"),
        (Q(ones(3, 8, dtype="float32"), 2.0), "w: expected a dtype among int8"),
        (ones(3, 8, dtype="int32"), "w: expected a dtype"),
    ],
)
def test_a_malformed_operand_is_refused(w, message):
    with pytest.raises(kp.InvalidArgument, match=message):
        call_of(ones(2, 8), w)


def test_only_x_and_w_may_be_quantized():
    with pytest.raises(kp.InvalidArgument, match="a: expected a tensor; only x and w"):
        call_of(Q(ones(4), 2.0), op=kp.Elementwise("relu"))
    with pytest.raises(kp.InvalidArgument, match="bias: expected a tensor; only x and w"):
        call_of(ones(2, 8), ones(3, 8), Q(ones(3), 2.0))


@pytest.mark.parametrize("rows", [3, CHUNK_BYTES // 32])
def test_every_part_crosses_the_wire(rows):
    scale = kp.Fill("uniform", (rows, 3), "float16", seed=1)
    w = Q(Q(kp.Fill("normal", (rows, 40), "float4_e2m1fn", seed=2).array(), scale.array(), block=(1, 16)), 0.3)
    call = call_of(Q(ones(2, 40), kp.Fill("uniform", (2, 1), seed=3), -7), w, ones(rows, dtype="float32"))
    outgoing = encode_run(call)
    first, *chunks = outgoing.messages()
    streamed = outgoing.rpc in STREAMING_RPCS
    received, _ = decode_header(outgoing.rpc, first, 100).complete(chunks if streamed else None)
    assert (streamed, received.signature) == (rows > 3, call.signature)
    for sent, got in zip(call.inputs, received.inputs, strict=True):
        for (_, one), (_, other) in zip(parts("", sent), parts("", got), strict=True):
            assert as_array("", one).tobytes() == as_array("", other).tobytes()


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8_rounds_once_and_saturates(dtype):
    limits = ml_dtypes.finfo(dtype)
    step, largest = float(limits.eps), float(limits.max)
    values = np.array([1 + step / 2, 1 + step / 2 + 2.0**-40, 1e9, -np.inf])
    assert round_to(values, dtype).astype(float).tolist() == [1, 1 + step, largest, -largest]


@pytest.mark.torch
def test_pytorch_s_float4_pairs_are_unpacked():
    import torch

    packed = torch.tensor([[0x21, 0xF7], [0x43, 0x65]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    values = [[0.5, 1, 6, -6], [1.5, 2, 3, 4]]
    assert as_array("w", packed).astype(float).tolist() == values
    assert as_array("w", packed.t()).T.astype(float).tolist() == values
