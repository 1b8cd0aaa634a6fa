"""The reference's whole output as one array, and small seeded problems that vary every parameter."""

import dataclasses

import numpy as np

import kernelproof as kp
from kernelproof._call import Call
from kernelproof._tensors import as_array
from kernelproof_server.numerics.arithmetic import default_arithmetic
from kernelproof_server.numerics.formats import FLOAT64
from kernelproof_server.ops.table import rules_for


def expectation_of(op, *inputs, output=FLOAT64):
    inputs = [None if tensor is None else as_array("input", tensor) for tensor in inputs]
    signature = Call(op, tuple(inputs)).signature
    inputs += [None] * (len(signature.inputs) - len(inputs))
    named = zip(signature.input_names, inputs, strict=True)
    inputs = [None if name in op._unread_inputs else tensor for name, tensor in named]
    return rules_for(signature, inputs).expect(default_arithmetic(signature, output))


def reference_output(op, *inputs):
    expectation = expectation_of(op, *inputs)
    output = np.full(expectation.shape, 12345.0)
    with np.errstate(all="ignore"):
        for box in expectation.boxes():
            output[box] = expectation.interval(box).value
    return output


def in_both_layouts(op, *inputs):
    """The channels-first output, computed once in each layout."""
    yield reference_output(op, *inputs)
    moved = [np.moveaxis(tensor, 1, -1) if np.ndim(tensor) > 1 else tensor for tensor in inputs]
    yield np.moveaxis(reference_output(dataclasses.replace(op, layout="channels_last"), *moved), -1, 1)


def random_conv(seed, **options):
    rng = np.random.default_rng(seed)
    taps, groups = rng.integers(1, 4, seed % 3 + 1), int(rng.integers(1, 4))
    stride, dilation = rng.choice([1, 1, 2, 7], len(taps)).tolist(), rng.integers(1, 3, len(taps))
    padding = rng.choice(["same", "valid"]).item() if seed % 5 == 0 else rng.integers(0, 4, (len(taps), 2)).tolist()
    depth, filters = rng.integers(1, 4), groups * rng.integers(1, 4)
    x = rng.standard_normal((2, groups * depth, *((taps - 1) * dilation + rng.integers(1, 7, len(taps)))))
    w, bias = rng.standard_normal((filters, depth, *taps)), rng.standard_normal(filters) if seed % 2 else None
    op = kp.Conv(stride, padding, dilation.tolist(), groups).resolve(x.shape, w.shape)
    return dataclasses.replace(op, **options), (x, w, bias)


def random_pool(seed, kind, as_pytorch=False, **options):
    rng = np.random.default_rng(seed)
    window = rng.integers(1, 5, seed % 3 + 1)
    dilation = rng.integers(1, 2 if as_pytorch and kind in ("avg", "sum") else 3, len(window))
    padding = rng.integers(0, window // 2 + 1) if as_pytorch else rng.integers(0, window[:, None], (len(window), 2))
    x = rng.standard_normal((2, 3, *((window - 1) * dilation + rng.integers(2, 6, len(window)))))
    flags = {"ceil_mode": bool(rng.integers(2)), "count_include_pad": bool(rng.integers(2))} | options
    stride = rng.integers(1, 4, len(window)).tolist()
    return kp.Pool(kind, window.tolist(), stride, padding.tolist(), dilation.tolist(), **flags).resolve(x.shape), x


def random_gradients(seed, layout="channels_first"):
    """Yields a ConvTranspose and every gradient, each with its inputs. Between them, seeds vary every parameter."""
    rng, (conv, (x, w, _)) = np.random.default_rng([seed, 1]), random_conv(seed)
    dy, bias = rng.standard_normal(conv.output_shape(x.shape, w.shape)), rng.standard_normal(len(w))
    problems = [(kp.Grad(conv, wrt), dy, x, w, bias) for wrt in ("x", "w", "bias")]
    added = rng.integers(np.maximum(conv.stride, conv.dilation))
    padding = np.minimum(conv.padding, (np.array(w.shape[2:]) - 1)[:, None] // 2)
    transposed = kp.ConvTranspose(conv.stride, padding, conv.dilation, conv.groups, output_padding=added)
    transposed = dataclasses.replace(transposed, padding="same") if seed % 4 == 3 else transposed
    large, bias = rng.standard_normal(transposed.output_shape(dy.shape, w.shape)), rng.standard_normal(x.shape[1])
    problems += [(transposed, dy, w, bias), *((kp.Grad(transposed, wrt), large, dy, w) for wrt in ("x", "w", "bias"))]
    for kind in ("max", "min", "absmax", "avg", "sum"):
        pool, x = random_pool(seed, kind)
        x, dy = np.round(x * 2), rng.standard_normal(pool.output_shape(x.shape))  # Rounding makes ties.
        problems.append((kp.Grad(pool), dy, x))
        if kind not in ("avg", "sum"):
            pool = dataclasses.replace(pool, return_indices=True)
            indices = kp.Grad(pool)._fitted_input("indices", {"x": x}, seed)
            problems.append((kp.Grad(pool), dy, x, indices))
    for op, *inputs in problems:
        forward = dataclasses.replace(getattr(op, "op", op), layout=layout)
        op = dataclasses.replace(op, op=forward) if isinstance(op, kp.Grad) else forward
        inputs = [np.moveaxis(each, 1, -1) if layout == "channels_last" and each.ndim > 1 else each for each in inputs]
        yield op.resolve(*(each.shape for each in inputs)), inputs
