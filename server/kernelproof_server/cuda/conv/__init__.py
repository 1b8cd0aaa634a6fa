"""The Conv kernels, in order of preference."""

from ..program import Planner
from .depthwise import plan_depthwise
from .grouped import plan_grouped
from .line import plan_line
from .narrow import plan_narrow
from .plain import plan_plain
from .stem import plan_stem
from .tiled import plan_dmma, plan_fma, plan_mma
from .wgmma import plan_wgmma

KERNELS: dict[str, Planner] = {
    "grouped": plan_grouped,
    "line": plan_line,
    "depthwise": plan_depthwise,
    "stem": plan_stem,
    "narrow": plan_narrow,
    "wgmma": plan_wgmma,
    "mma": plan_mma,
    "dmma": plan_dmma,
    "fma": plan_fma,
    "plain": plan_plain,
}
