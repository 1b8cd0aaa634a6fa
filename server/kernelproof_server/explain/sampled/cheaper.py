"""Lists the kinds of cheaper arithmetic that a formula's noise can stand for."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kernelproof._report import Finding

from ...compare import causes
from ...compare.findings import imprecise
from ...numerics.formats import FLOAT32, FLOAT64, TF32, Format
from ...numerics.noise import LONGEST_RUN
from .rules import SampledRules

# Libraries round at most about this many partial sums to 16 bits, as in split-K or a convolution's taps.
_FEW_PARTIAL_SUMS = 16
# These are sigmas: a quarter of the documented limits of __logf and __sinf, and of tanh.approx.
FAST_FUNCTIONS, _FAST_TANH = 2.0**-22, 2.0**-13
# Winograd's largest usual tile errs by up to 24 float32 roundings of the results around it, and by a few narrower ones.
_TRANSFORM_ROUNDINGS, _NARROW_TRANSFORM_ROUNDINGS = 32, 4
# Errors far below a kind's own are no sign of it. This share allows for a kernel that uses it in few of its steps.
_SOME_STEPS = 1 / 8


class Cheaper(NamedTuple):
    findings: tuple[Finding, ...]
    changes: dict[str, Any]  # These are fields of Roundings.
    least: float = 0.0  # The errors must be this share of its noise, unless it is allowed. Above 1, it must be allowed.

    def is_allowed(self, allow: tuple[str, ...]) -> bool:
        return all(finding.kind in allow for finding in self.findings)


def cheaper_kinds(rules: SampledRules) -> Iterator[Cheaper]:
    """Yields the kinds that suit the formula, the likeliest first."""
    features, narrow, single = rules.features(), rules.narrow, rules.roundings.compute == FLOAT32
    if narrow:
        message = f"The errors match the same steps with their inner results rounded to {narrow.name}."
        yield Cheaper((imprecise("narrow_steps", message, precision=narrow.name),), {"steps": narrow})
    if "approximable" in features and single:
        yield Cheaper((_fast_math("__logf, __sinf or exp(x) - 1"),), {"approximation": FAST_FUNCTIONS})
    if "variance" in features:
        yield Cheaper((causes.cancellation(),), {"one_pass_variance": True})
    if "convolution" in features and not narrow:
        yield Cheaper((_TRANSFORM,), {"transform": _TRANSFORM_ROUNDINGS * rules.roundings.compute.unit})
    if "product" in features and single and not rules.roundings.operands:
        yield Cheaper((tf32(),), {"operands": TF32}, _SOME_STEPS)
    if "tanh" in features and single:
        yield Cheaper((_fast_math("tanh.approx"),), {"approximation": _FAST_TANH}, _SOME_STEPS)
    if narrow and {"sum", "product"} & features:
        message = f"The errors match sums whose partial results are kept in {narrow.name}."
        finding = imprecise("half_accumulate", message, precision=narrow.name)
        yield Cheaper((finding,), {"steps": narrow, "sums": narrow, "partial_sums": _FEW_PARTIAL_SUMS})
        # A long sum that is all in 16 bits can be so far off that nearly any fault would resemble it. So it is supposed
        # unasked only where the output is the accumulator, as for the weight's gradient in PyTorch's CPU norms.
        least = _SOME_STEPS if "ends_in_sum" in features else 2
        yield Cheaper((finding,), {"steps": narrow, "sums": narrow, "partial_sums": LONGEST_RUN}, least)
    if "convolution" in features and single:
        changes = {"operands": narrow or TF32, "transform": _NARROW_TRANSFORM_ROUNDINGS * (narrow or TF32).unit}
        yield Cheaper((_TRANSFORM,) if narrow else (tf32(), _TRANSFORM), changes, _SOME_STEPS)


def cast_down(narrow: Format, due: Format, how: str) -> Cheaper:
    """Supposes that the whole formula is computed in a narrower type than its inputs have."""
    changes = {"inputs": narrow, "steps": narrow, "operands": narrow}
    sums = {"sums": narrow} if due == FLOAT64 and narrow == FLOAT32 else {}
    return Cheaper((causes.narrow_output(narrow, due, how),), changes | sums)


def tf32() -> Finding:
    message = (
        "The errors match TF32 arithmetic, with operands of 10 bits: that is the default of Triton's tl.dot, and of "
        "PyTorch's convolutions on a GPU unless torch.backends.cudnn.allow_tf32 is False."
    )
    return imprecise("tf32", message)


def _fast_math(examples: str) -> Finding:
    return imprecise("fast_math", f"The errors match fast approximations of functions, such as {examples}.")


_TRANSFORM = imprecise("transform", "The errors match a Winograd or FFT convolution, which cuDNN picks unasked.")
