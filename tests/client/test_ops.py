import itertools

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._signature import signature_of
from kernelproof._tensors import TensorSpec


def spec(dtype, *shape):
    return TensorSpec(shape, np.dtype(dtype))


def test_resolve_spells_out_every_dimension():
    op = kp.Conv(stride=2, padding="same", layout="NHWC").resolve((1, 8, 7, 3), (4, 3, 3, 3))
    assert op == kp.Conv((2, 2), ((0, 1), (1, 1)), (1, 1), layout="channels_last")
    assert kp.Pool("avg", None).resolve((1, 2, 5, 6)) == kp.Pool("avg", (5, 6), (5, 6), ((0, 0), (0, 0)), (1, 1))
    assert kp.TopK(2).resolve((3, 4, 5)).axis == 2


@pytest.mark.parametrize(
    ("op", "shapes", "expected"),
    [
        (kp.Conv(dilation=2), [(1, 1, 8), (1, 1, 3)], (1, 1, 4)),
        (kp.Conv(padding=[1, (0, 2)], groups=2), [(0, 4, 5, 5), (6, 2, 3, 3)], (0, 6, 5, 5)),
        (kp.Pool("max", 1, 2, ceil_mode=True), [(1, 1, 2)], (1, 1, 1)),
        (kp.Pool("avg", 3, 2, ceil_mode=True), [(1, 1, 2)], (1, 1, 1)),
        (kp.Pool("max", 3, 1, padding=2), [(1, 1, 2)], (1, 1, 4)),
        (kp.Elementwise("clip"), [(3, 1), (), (0,)], (3, 0)),
        (kp.TopK(0, axis=0), [(3, 4)], (0, 4)),
    ],
)
def test_output_shape(op, shapes, expected):
    assert op.output_shape(*shapes) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kp.Conv(stride=0), "stride: expected an integer of at least 1, got 0"),
        (lambda: kp.Conv(stride=1.5), "stride: expected an integer"),
        (lambda: kp.Conv(padding=-1), "padding: expected"),
        (lambda: kp.Conv(padding=[(1, 2, 3)]), "padding: expected"),
        (lambda: kp.Conv(layout="HWCN"), "layout: expected"),
        (lambda: kp.Conv(stride=(1, 2, 3)).resolve((1, 1, 4, 4), (1, 1, 1, 1)), "stride: expected one value"),
        (lambda: kp.Conv().resolve((1, 3, 4), (2, 2, 1)), "w: expected 3 input channels"),
        (lambda: kp.Conv().resolve((1, 1, 2), (1, 1, 3)), "w: spans 3 cells"),
        (lambda: kp.Conv().resolve((1, 1, 3), (2, 1, 3), (3,)), r"bias: expected shape \(2,\)"),
        (lambda: kp.Conv(groups=2).resolve((1, 3, 4), (2, 1, 1)), "groups: expected a divisor"),
        (lambda: kp.Conv(epilogue="y + a").resolve((1, 1, 3), (1, 1, 3), (1,)), "then the extras"),
        (lambda: kp.Conv(epilogue="y + a").resolve((1, 1, 3), (1, 1, 3), None, (2,)), "a: expected a shape that"),
        (lambda: kp.Pool("mean", 2), "kind: expected one of"),
        (lambda: kp.Pool("avg", 2, return_indices=True), "return_indices: expected False"),
        (lambda: kp.Pool("max", 2).resolve((4, 4)), "x: expected a shape with a batch axis"),
        (lambda: kp.TopK(5).resolve((4,)), "k: expected at most 4"),
        (lambda: kp.TopK(1, axis=2).resolve((4, 4)), "axis: expected -2 to 1"),
        (lambda: kp.TopK(1, largest="no"), "largest: expected True or False"),
        (lambda: kp.Elementwise("a + b").resolve((2,), (3,)), "b: expected a shape that broadcasts"),
        (lambda: signature_of(kp.Conv(), [spec("f4", 1, 1, 3), spec("f2", 1, 1, 1)]), "w: expected the dtype of x"),
        (lambda: signature_of(kp.Pool("avg", 1), [spec("i4", 1, 1, 3)]), "x: expected a dtype among"),
        (lambda: signature_of(kp.TopK(1), [spec("i4", 3)], "float32"), "out_dtype: expected"),
        (lambda: signature_of(kp.Conv, []), "op: expected an instance"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(kp.InvalidArgument, match=message):
        make()


def test_a_pool_is_refused_exactly_when_a_window_holds_no_cell():
    for size, taps, stride, dilation, before, after in itertools.product(
        *[range(1, 5)] * 3, range(1, 7), *[(0, 3, 7)] * 2
    ):
        starts = range(-before, size + after - (taps - 1) * dilation, stride)
        legal = starts and all(any(0 <= start + tap * dilation < size for tap in range(taps)) for start in starts)
        op = kp.Pool("max", taps, stride, [(before, after)], dilation)
        if legal:
            assert op.output_shape((1, 1, size)) == (1, 1, len(starts))
        else:
            with pytest.raises(kp.InvalidArgument):
                op.output_shape((1, 1, size))


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([spec("float16", 2), spec("bfloat16", 2)], "float32"),
        ([spec("float16", 2), spec("float64", 1)], "float64"),
        ([spec("float16", 2), spec("float64")], "float16"),
        ([spec("float16"), spec("float32")], "float32"),
    ],
)
def test_elementwise_inputs_promote_as_in_torch(inputs, expected):
    assert signature_of(kp.Elementwise("add"), inputs).outputs[0].dtype.name == expected
