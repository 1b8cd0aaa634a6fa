"""The Matmul kernels, in order of preference. All but the first are Conv's."""

from functools import partial

from .. import conv
from ..program import Planner
from .as_conv import plan_as_conv
from .tma import plan_tma

KERNELS: dict[str, Planner] = {
    "tma": plan_tma,
    **{name: partial(plan_as_conv, conv.KERNELS[name]) for name in ("wgmma", "mma", "dmma", "fma", "plain")},
}
