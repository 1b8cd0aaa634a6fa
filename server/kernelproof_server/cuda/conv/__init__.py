"""The Conv kernels, in order of preference."""

from ..program import Planner
from .depthwise import plan_depthwise
from .grouped import plan_grouped
from .plain import plan_plain
from .stem import plan_stem
from .tiled import plan_fma, plan_mma
from .wgmma import plan_wgmma

KERNELS: dict[str, Planner] = {
    "conv_depthwise": plan_depthwise,
    "conv_stem": plan_stem,
    "conv_grouped": plan_grouped,
    "conv_wgmma": plan_wgmma,
    "conv_mma": plan_mma,
    "conv_fma": plan_fma,
    "conv_plain": plan_plain,
}
