"""Seeded random Convs, larger than a sweep's and aimed at the fast kernels, through every kernel that takes them."""

import random
from collections import Counter

import pytest

import kernelproof as kp
from kernelproof_server.cuda.conv import KERNELS
from tests.support.kernels import HOPPER, check_kernels, laid_out, plans, signature

PIECES = range(16)
ARITHMETIC = [("float16", "ieee"), ("bfloat16", "ieee"), ("float32", "tf32"), ("float32", "ieee")]


def channel_counts(rng):
    """Groups, and channels and filters in each."""
    size = rng.choice([2, 4, 8, 16])
    return rng.choice(
        [
            (1, rng.choice([8, 16, 24, 64, 72, 136]), rng.choice([8, 64, 72, 128, 200])),
            (1, rng.randint(5, 70), rng.randint(1, 140)),
            (1, rng.randint(1, 4), rng.choice([5, 32, 64, 100])),
            (rng.randint(2, 4), rng.choice([3, 16, 40]), rng.choice([5, 32, 72])),
            (4 * rng.randint(1, 5), size, size),
            (rng.randint(2, 140), 1, rng.choice([1, 1, 2])),
        ]
    )


def problems(piece, count=30):
    rng = random.Random(piece)
    (dtype, precision), layout = ARITHMETIC[piece % 4], ["channels_last", "channels_first"][piece // 4 % 2]
    for seed in range(count):
        ndim, (groups, channels, filters), plain = rng.choice([1, 2, 2, 2, 3]), channel_counts(rng), rng.random() < 0.15
        taps = [1 if plain else rng.choice([1, 2, 3, 3, 5][: 7 - ndim]) for _ in range(ndim)]
        if rng.random() < 0.25:  # a long 1-D filter
            ndim, groups, channels, filters, plain = 1, rng.randint(20, 70), 1, rng.randint(1, 2), False
            taps = [rng.randint(4, 150)]
        stride, dilation = ([1 if plain else rng.choice([1, 1, 1, 2, 3]) for _ in taps] for _ in range(2))
        padding = [(0, 0) if plain else (rng.randint(0, 3), rng.randint(0, 3)) for _ in taps]
        sizes = [(t - 1) * d + rng.randint(1, [2000, 64, 14][ndim - 1]) for t, d in zip(taps, dilation, strict=True)]
        sizes[-1] += -sizes[-1] % rng.choice([1, 8])
        shapes = [(rng.choice([1, 2, 3, 24]), groups * channels, *sizes), (groups * filters, channels, *taps)]
        shapes = [laid_out(shape, layout) for shape in shapes]
        shapes += [(groups * filters,)] * rng.randint(0, 1)
        op = kp.Conv(stride, padding, dilation, groups, layout, precision)
        yield op, *(kp.Fill("normal", shape, dtype, seed=3 * seed + i) for i, shape in enumerate(shapes))


def test_the_problems_reach_every_kernel():
    reached = Counter(name for piece in PIECES for case in problems(piece) for name in plans(signature(*case), HOPPER))
    assert all(reached[name] >= 25 for name in KERNELS), reached


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("piece", PIECES)
def test_every_kernel_passes(piece):
    for case in problems(piece):
        check_kernels(*case)


def gradients(piece):
    for op, x, w, *_ in problems(piece, 12):
        dy = kp.Fill("normal", op.output_shape(x.shape, w.shape), x.dtype, seed=99, std=0.1)
        yield from ((kp.Grad(op, wrt), dy, x, w) for wrt in "xw")


def test_their_gradients_reach_every_kernel():
    programs = (plans(signature(*case), HOPPER).values() for piece in PIECES[:8] for case in gradients(piece))
    reached = {launch.entry for own in programs for program in own for launch in program.launches}
    assert reached >= {f"weight_grad_{name}" for name in ("wgmma", "tiled", "depthwise", "unroll", "plain")}
    assert reached >= {f"conv_{name}" for name in ("wgmma", "tiled", "narrow", "grouped", "depthwise", "slices")}


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("piece", PIECES)
def test_every_kernel_of_their_gradients_passes(piece):
    for case in gradients(piece):
        check_kernels(*case)
