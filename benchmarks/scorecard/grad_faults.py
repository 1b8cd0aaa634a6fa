"""The usual faults of gradients and of ConvTranspose, each planted in PyTorch's float64 result and rounded once."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

import kernelproof as kp

from .cases import FLOAT32, FLOAT64
from .grad_sources import in_pytorch
from .matmul_faults import cut_to_tf32


def planted_faults(case):
    """Yields the kind, name and output of each fault that stands out from rounding. This never consults Verify."""
    problem, limits = _Problem(case), ml_dtypes.finfo(case.dtype)
    right = problem.right.numpy()
    # A fault counts if it exceeds two ulps of each step, and four times the error of PyTorch in float32.
    in_float32 = in_pytorch(case.forward, case.wrt, {name: each.float() for name, each in problem.tensors.items()})
    steps = np.maximum(np.abs(right), np.abs(right - problem.bias.numpy())).clip(float(limits.smallest_normal))
    floor = 2 * float(limits.eps) * steps + 4 * np.abs(in_float32.numpy() - right).max()
    for kind, name, faulty in problem.faults():
        output = faulty.numpy().astype(case.dtype)
        if not (np.abs(output.astype(FLOAT64) - right) <= floor).all() and not np.isinf(output).any():
            yield kind, name, case.in_layout(output)


class _Problem:
    def __init__(self, case):
        self.case, self.op, self.rng = case, case.forward, np.random.default_rng([case.seed, 7])
        self.tensors = {name: torch.from_numpy(array.astype(FLOAT64)) for name, array in case.tensors.items()}
        self.first = next(iter(self.tensors))  # This is dy, or a ConvTranspose's x.
        self.spatial = tuple(range(2, self.tensors["x"].ndim))
        has_bias = case.wrt is None and "bias" in self.tensors
        self.bias = self.tensors["bias"].reshape(-1, *[1] * len(self.spatial)) if has_bias else torch.zeros(())
        self.right = self.result()

    def result(self, op=None, **tensors):
        return in_pytorch(op or self.op, self.case.wrt, self.tensors | tensors)

    def without(self, name, *part):
        """Returns the result with that part of an input taken as zeros."""
        tensor = self.tensors[name].clone()
        tensor[part] = 0
        return self.result(**{name: tensor})

    def faults(self):
        if isinstance(self.op, kp.Pool):
            yield from self._of_averages() if self.op.kind in ("avg", "sum") else self._of_selections()
            yield "dropped_terms", "Overlapping windows overwritten", self._window_by_window()
            return
        if self.case.wrt in ("w", "bias"):
            yield from self._of_sums_over_images()
        else:
            yield from self._of_data()
        if self.case.wrt != "bias":
            yield from self._of_products()

    def _of_sums_over_images(self):
        dy = self.tensors["dy"]
        if len(dy) > 1:
            yield "dropped_terms", "An image left out", self.without("dy", self.rng.integers(len(dy)))
            yield "dropped_terms", "Each image overwrites the one before", self.without("dy", slice(-1))
            yield "scale", "A mean over the batch", self.right / len(dy)
        summed = "x" if self.case.is_transposed and self.case.wrt == "w" else "dy"
        shape, block = self.tensors[summed][:, :1].shape, self.rng.choice((16, 32, 64, 128))
        if kept := (shape.numel() - 1) // block * block:
            early = (torch.arange(shape.numel()) < kept).reshape(shape)
            yield "dropped_terms", "The tail of a sum dropped", self.result(**{summed: self.tensors[summed] * early})
        if self.case.wrt == "w":
            yield "filter_flipped", "A weight gradient flipped", self.right.flip(self.spatial)

    def _of_data(self):
        w, forward = self.tensors["w"], self.case.is_transposed and self.case.wrt == "x"
        yield "filter_flipped", "The filter not flipped", self.result(w=w.flip(self.spatial))
        if w[0, 0].numel() > 1:
            yield "dropped_terms", "The last tap dropped", self.without("w", ..., *[-1] * len(self.spatial))
        if (per_group := self.tensors[self.first].shape[1] // self.op.groups) > 1:
            last = slice(per_group - 1, None, per_group)
            yield "dropped_terms", "The last channel dropped", self.without(self.first, slice(None), last)
        if len(w) == w.shape[1] > 1 == self.op.groups:
            yield "layout", "The filter's channel axes swapped", self.result(w=w.transpose(0, 1))
        if self.bias.ndim:
            yield "bias", "The bias left out", self.right - self.bias
        if not forward:
            yield "unwritten", "Output padding left as zeros", self._without_output_padding()
            yield "dropped_terms", "Overlapping windows overwritten", self._tap_by_tap()

    def _of_products(self):
        names = [self.first, "x" if self.case.wrt == "w" else "w"]
        if any(before for before, _ in self.op.padding):
            yield "padding", "The padding ignored", self._unpadded()
        if self.op.groups > 1:
            tensor = self.tensors[self.first]
            first_group = tensor[:, : tensor.shape[1] // self.op.groups]
            repeated = first_group.repeat(1, self.op.groups, *[1] * len(self.spatial))
            yield "parameter", "A group's offset ignored", self.result(**{self.first: repeated})
        if max(self.op.dilation) > 1:
            yield "parameter", "The dilation ignored", self._undilated()
        if self.case.dtype == FLOAT32:
            cut = {name: torch.from_numpy(cut_to_tf32(self.case.tensors[name])) for name in names}
            yield "tf32", "TF32 operands", self.result(**cut)

    def _of_averages(self):
        op = self.op
        if op.kind == "avg":
            summed = self.result(replace(op, kind="sum"))
            yield "divisor", "An overhanging window divided by its whole size", summed / math.prod(op.window)
            yield "divisor", "The division left out", summed
            other = replace(op, count_include_pad=not op.count_include_pad)
            yield "divisor", "The padding counted in the other way", self.result(other)

    def _of_selections(self):
        x, op = self.tensors["x"], self.op
        other = "max" if op.kind == "min" else "min"
        yield "parameter", "Another kind of Pool", self.result(replace(op, kind=other))
        if op.kind == "max":
            # The slope is far below the spacing of the data, so it only breaks ties.
            slope = 1 + 2.0**-30 * torch.linspace(0, 1, x[0, 0].numel(), dtype=x.dtype).reshape(x.shape[2:])
            nudged = torch.where(x > 0, x * slope, torch.where(x < 0, x / slope, 2.0**-200 * slope))
            yield "selection", "Ties go to the last cell", self.result(x=nudged)
            if not op.ceil_mode:
                sides = [side for pair in reversed(op.padding) for side in pair]
                padded = self.result(
                    replace(op, padding=0).resolve(functional.pad(x, sides).shape), x=functional.pad(x, sides)
                )
                if (x != 0).all():  # A zero would tie with the padding, which is a second fault.
                    yield "padding", "Zeros in the padding win", functional.pad(padded, [-side for side in sides])

    def _window_by_window(self):
        """Stores the windows' parts in row-major order. Windows that are far enough apart go together."""
        dy, op = self.tensors["dy"], self.op
        apart = [
            (taps - 1) * gap // step + 1 for taps, gap, step in zip(op.window, op.dilation, op.stride, strict=True)
        ]
        numbers = torch.arange(1.0, dy[0, 0].numel() + 1, dtype=dy.dtype).reshape(dy.shape[2:]).expand_as(dy)
        output, latest = torch.zeros_like(self.right), torch.zeros_like(self.right)
        for corner in np.ndindex(*apart):
            chosen = torch.zeros_like(dy)
            chosen[(..., *map(slice, corner, [None] * len(apart), apart))] = 1
            number = (self.result(dy=numbers * chosen) / self.result(dy=chosen)).nan_to_num()
            output = torch.where(number > latest, self.result(dy=dy * chosen), output)
            latest = torch.maximum(number, latest)
        return output

    def _tap_by_tap(self):
        w, ones, output = self.tensors["w"], torch.ones_like(self.tensors[self.first]), torch.zeros_like(self.right)
        for tap in np.ndindex(*w.shape[2:]):
            chosen = torch.zeros_like(w)
            chosen[(..., *tap)] = 1
            reached = (self.result(w=chosen, **{self.first: ones}) - self.bias) > 0.5
            output = torch.where(reached, self.result(w=w * chosen) - self.bias, output)
        return output + self.bias

    def _without_output_padding(self):
        op, output = self.op, self.right.clone()
        shorter = kp.ConvTranspose(op.stride, op.padding, op.dilation, op.groups)
        for axis, size in enumerate(shorter.output_shape(self.tensors[self.first].shape, self.tensors["w"].shape)):
            output[(*[slice(None)] * axis, slice(size, None))] = 0
        return output

    def _unpadded(self):
        """The windows start at the first cell, as they do if the padding is all at the end."""
        return self._with_axes([0] * len(self.spatial), self.op.dilation)

    def _undilated(self):
        return self._with_axes([before for before, _ in self.op.padding], (1,) * len(self.spatial))

    def _with_axes(self, befores, dilation):
        """Returns the result for the same shapes, with that leading padding and that dilation."""
        tensors = {name: each.clone().requires_grad_() for name, each in self.tensors.items()}
        op, transposed, wrt = self.op, self.case.is_transposed, self.case.wrt
        large = self.right.clone().requires_grad_() if wrt is None else tensors["dy" if transposed else "x"]
        small = tensors["x" if transposed else "dy"]
        room = 2 * max(before for before, _ in op.padding) + max(op.stride)
        padded = functional.pad(large, [side for before in reversed(befores) for side in (before, room)])
        y = getattr(functional, f"conv{len(befores)}d")(padded, tensors["w"], None, op.stride, 0, dilation, op.groups)
        product = (y[tuple(map(slice, small.shape))] * small).sum()
        return torch.autograd.grad(product, large if wrt is None else tensors[wrt])[0] + self.bias
