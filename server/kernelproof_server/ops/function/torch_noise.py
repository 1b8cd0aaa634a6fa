"""The noise model on PyTorch's tensors, on any device."""

import functools

import numpy as np
import torch

from ...numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, Format
from ...numerics.noise import Noise, Roundings

_FORMATS = {torch.float64: FLOAT64, torch.float32: FLOAT32, torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}
_DTYPES = {format: dtype for dtype, format in _FORMATS.items()}
_TF32_DROPS = FLOAT32.bits - TF32.bits
# A CPU draws slowly, so it takes normal numbers from a random place in a table of this many, if they fit it well.
_TABLE_SIZE = 1 << 21


@functools.cache
def _normal_table(dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(_TABLE_SIZE, np.float32)).to(dtype)


def format_for(dtype: torch.dtype) -> Format:
    dtype = dtype.to_real()
    if dtype not in _FORMATS:
        limits = torch.finfo(dtype)
        _FORMATS[dtype] = Format(str(dtype), round(1 - np.log2(limits.eps)), limits.smallest_normal, limits.max)
        _DTYPES[_FORMATS[dtype]] = dtype
    return _FORMATS[dtype]


class TorchNoise(Noise):
    """It draws from a generator of its own, so the caller's random state stays as it is."""

    library = torch

    def __init__(
        self,
        roundings: Roundings,
        gain: float,
        random: np.random.Generator,
        generator: torch.Generator,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(roundings, gain, random)
        self.generator, self.dtype = generator, dtype  # Every float of a run has this dtype.

    def under(self, roundings: Roundings) -> "TorchNoise":
        return TorchNoise(roundings, self.gain, self.random, self.generator, self.dtype)

    def _normal(self, like: torch.Tensor, mean: float, sigma: float) -> torch.Tensor:
        if like.is_complex():  # A complex product's error follows its modulus, in both parts.
            return torch.complex(self._normal(like.real, mean, sigma), self._normal(like.real, 0, sigma))
        if like.is_cpu and (spare := _TABLE_SIZE - like.numel()) >= _TABLE_SIZE // 2:
            start = int(self.random.integers(spare))
            return (_normal_table(self.dtype)[start : start + like.numel()].view(like.shape) * sigma).add_(mean)
        # Drawing in float32 is several times faster, but only the run's own dtype can hold the small step from 1.
        draws = torch.empty_like(like, dtype=torch.float32)
        if self.dtype == torch.float32:
            return draws.normal_(mean, sigma, generator=self.generator)
        return draws.normal_(0, sigma, generator=self.generator).to(self.dtype).add_(mean)

    def _widen(self, values: torch.Tensor) -> torch.Tensor:
        return values.to(self.dtype)

    def _round(self, values: torch.Tensor, format: Format) -> torch.Tensor:
        if values.is_complex():
            return torch.complex(self._round(values.real, format), self._round(values.imag, format))
        if format != TF32:
            return values.to(_DTYPES[format]).to(values.dtype)
        bits = (values.float().view(torch.int32) + (1 << _TF32_DROPS - 1)) & -(1 << _TF32_DROPS)
        return bits.view(torch.float32).to(values.dtype)
