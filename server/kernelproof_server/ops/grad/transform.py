"""Recognises gradients that were computed by Winograd's algorithm or an FFT."""

from ...families.terms import Terms
from ..conv.reference import ConvReference
from ..conv.winograd.precision import Transform
from .data import DataGradient


class DataTransform(Transform):
    """Libraries transform a data gradient only without a stride, and it is then a Conv."""

    def as_conv(self, reference: Terms) -> ConvReference | None:
        assert isinstance(reference, DataGradient)
        return reference.as_conv()
