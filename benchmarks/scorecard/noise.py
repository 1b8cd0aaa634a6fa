"""Noise that follows no mistake, and faint faults to lay over a cheaper arithmetic's own noise."""

import ml_dtypes
import numpy as np

from .cases import FLOAT64

MULTIPLES = (3, 10, 30, 100)


def noisy_outputs(plain, rng, count=3):
    """Yields (name, output), at levels spread evenly over the decades from 30 ulps, or 3e-6, to 30%."""
    exact, finite = plain.exact, np.isfinite(plain.values)
    typical = np.sqrt(np.mean(np.where(finite, exact, 0) ** 2))
    least = min(30 * max(float(ml_dtypes.finfo(plain.case.dtype).eps), 1e-7), 0.05)
    for _ in range(count):
        level = least * (0.3 / least) ** rng.random()
        law = rng.choice(["normal", "normal", "uniform", "laplace"])
        measure, extent = rng.choice(["absolute", "relative"]), rng.choice(["everywhere"] * 3 + ["scattered", "a run"])
        noise = rng.uniform(-1, 1, exact.shape) if law == "uniform" else getattr(rng, law)(size=exact.shape)
        if extent == "scattered":
            noise *= rng.random(exact.shape) < 0.1
        elif extent == "a run":
            start = rng.integers(exact.size)
            noise.flat[:start] = noise.flat[start + 20 :] = 0
        noisy = exact + level * noise * (np.abs(exact) if measure == "relative" else typical)
        noisy = np.where(finite, noisy.astype(plain.case.dtype), plain.values)
        if np.array_equal(np.isfinite(noisy), finite):
            yield f"{law} {measure} noise of {level:.0e}, {extent}", noisy


def faint_faults(values, exact, noise, rng, count=3):
    """Yields (multiple, name, output). Each fault's largest error is that multiple of `noise`."""
    size, scatter, everywhere = values.size, rng.standard_normal(values.shape), np.ones(values.shape)
    offsets, last = np.arange(size).reshape(values.shape), np.arange(values.shape[-1])
    shapes = {
        "one element": offsets == rng.integers(size),
        "the last five": scatter * (offsets >= size - 5),
        "a run": scatter * (offsets * 6 // size == 2),
        "a column shifted": everywhere * (last == rng.choice(last)),
        "a column scaled": exact * (last == last[-1]),
        "odd columns": scatter * (last % 2),
        "the first plane shifted": offsets < size // np.prod(values.shape[:2]),
        "all shifted": everywhere,
        "all scaled": exact,
    }
    for name in rng.choice(list(shapes), count, replace=False):
        multiple, shape = int(rng.choice(MULTIPLES)), np.nan_to_num(shapes[name].astype(FLOAT64), posinf=0, neginf=0)
        faulty = (values.astype(FLOAT64) + shape / np.abs(shape).max() * multiple * noise).astype(values.dtype)
        if np.array_equal(np.isfinite(faulty), np.isfinite(values)):
            yield multiple, str(name), faulty
