"""The Matmul kernels, in order of preference. All are Conv's."""

from functools import partial

from .. import conv
from ..program import Planner
from .as_conv import plan_as_conv

KERNELS: dict[str, Planner] = {
    name: partial(plan_as_conv, conv.KERNELS[name]) for name in ("wgmma", "mma", "dmma", "fma", "plain")
}
