"""Runs a plain float64 reference on the GPU. It shares the runtime with the fast kernels, and none of their code."""

from .verdict import judge_on_gpu
from .views import hosts_of, view_of

__all__ = ["hosts_of", "judge_on_gpu", "view_of"]
