"""Puts every output of one case before Verify, and records what it said."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import ml_dtypes
import numpy as np

import kernelproof as kp
from kernelproof._tensors import as_array

from . import arithmetic, faults
from .cases import FLOAT64
from .ceilings import largest, noise_of
from .noise import faint_faults, noisy_outputs
from .peers import peers_pass
from .plain import Plain, compute_dtype
from .shortcuts import narrowed, shortcuts

LOCATIONS = {"region", "isolated"}
TRANSFORM_KERNEL = ", Winograd or FFT by its kernel's name"
NARROW_STEPS = ", in 16-bit steps"
OVERFLOWING = ", one of which overflows"


@dataclass(frozen=True)
class Outcome:
    group: str  # correct, wrong, imprecise, noise, or "allow": a fault laid over allowed arithmetic
    case: str
    name: str
    kind: str | None
    verdict: str
    kinds: tuple[str, ...]  # of the findings that are not notes
    message: str
    peers: dict = field(default_factory=dict)  # whether each passed it
    accepted: bool | None = None  # with its kind allowed
    multiple: int | None = None  # of the cheaper kernel's own noise, that a faint fault is
    height: float = 0.0  # of a fault under `allow`, over the noise of the noisiest kernel of that kind

    @property
    def named(self):
        return self.kind in self.kinds[:3]

    @property
    def false_alarm(self):
        """A kernel that is known to use cheaper arithmetic, or to overflow, is rightly told so."""
        rightly = any(
            self.name.endswith(suffix) and (self.verdict, self.kinds) == ("imprecise", (kind,))
            for suffix, kind in (
                (TRANSFORM_KERNEL, "transform"),
                (NARROW_STEPS, "narrow_steps"),
                (OVERFLOWING, "narrow_steps"),
            )
        )
        rightly |= self.name.endswith(OVERFLOWING) and self.kinds[:1] == ("overflow",)
        return self.group == "correct" and self.verdict != "pass" and not rightly

    @property
    def invented(self):
        return self.group == "noise" and not set(self.kinds) <= LOCATIONS


def score_case(case, sources, with_faults=True):
    with np.errstate(all="ignore"):
        scorer = Scorer(Plain(case))
        outcomes = [scorer.judge("correct", None, *named) for source in sources for named in source(scorer.plain)]
        return outcomes + (scorer.faulty() if with_faults else [])


def score_cheap_case(case, source=shortcuts):
    with np.errstate(all="ignore"):
        scorer = Scorer(Plain(case))
        return [*scorer.cheap(source), *scorer.noisy()]


class Scorer:
    def __init__(self, plain):
        self.plain, self.case = plain, plain.case
        self.rng = np.random.default_rng(plain.case.seed)
        self.client = kp.Client("local")
        self.ceilings = {}

    def verify(self, output, allow=()):
        return self.client.verify(self.case.op, *self.case.inputs, actual=output, allow=allow)

    def judge(self, group, kind, name, output, allow=()):
        outputs = tuple(None if part is None else as_array("output", part) for part in _as_tuple(output))
        report = self.verify(outputs, allow)
        found = [finding for finding in report.findings if finding.severity != "note"]
        return Outcome(
            *(group, str(self.case), name, kind, report.verdict, tuple(finding.kind for finding in found)),
            message=f"{found[0].message} {report.worst[:1]}" if found else "",
            peers=peers_pass(self.plain, outputs),
            accepted=self.verify(outputs, kind).passed if group == "imprecise" else None,
        )

    def faulty(self):
        return [*self.mistaken(), *self.cheap(shortcuts), *self.noisy()]

    def mistaken(self):
        for kind, name, output in faults.mistakes(self.plain, self.rng):
            if self.stands_out(kind, output, self.own_rounding):
                yield self.judge("wrong", kind, name, output)

    def cheap(self, source):
        for kind, name, output in source(self.plain):
            if self.stands_out(kind, output, self.own_rounding):
                yield self.judge("imprecise", kind, name, output)
                yield from self.over_shortcut(kind, name, _as_tuple(output)[0])

    def noisy(self):
        for name, output in noisy_outputs(self.plain, self.rng) if self.plain.indices is None else ():
            if self.stands_out("noise", output, self.own_rounding):
                yield self.judge("noise", None, name, output)

    def over_shortcut(self, allowed, shortcut, values):
        """One in eight of the usual faults that stand ten times above its largest error, and a few faint ones."""
        plain, rounding = self.plain, self.own_rounding
        if allowed == "narrow_output":  # this kind takes in any correct kernel of the narrower type
            rounding = np.fmax(rounding, Scorer(narrowed(self.case)).own_rounding)
        noise = largest(values.astype(FLOAT64) - plain.exact)
        if allowed not in self.ceilings:
            self.ceilings[allowed] = noise_of(allowed, plain)
        ceiling = max(self.ceilings[allowed], noise)

        def judged(name, faulty, multiple=None):
            outcome = self.judge("allow", allowed, f"{name} on {shortcut}", plain.output(faulty), allow=allowed)
            special = not np.array_equal(np.isfinite(faulty), np.isfinite(values))
            height = np.inf if special else largest(faulty.astype(FLOAT64) - values.astype(FLOAT64)) / ceiling
            return replace(outcome, multiple=multiple, height=float(height))

        for _, name, faulty in faults.in_storage(values, self.rng):
            if self.rng.random() < 1 / 8 and self.stands_out("over", faulty, rounding + 10 * noise, values):
                yield judged(name, faulty)
        for multiple, name, faulty in faint_faults(values, plain.exact, noise, self.rng):
            if self.stands_out("over", faulty, np.maximum(rounding, 0.9 * multiple * noise), values):
                yield judged(name, faulty, multiple)

    @cached_property
    def own_rounding(self):
        """For each element: four times the largest error of plain float32 kernels, and two ulps of its steps."""
        plain, sliding = self.plain, self.plain.sliding
        if (plain.sliding and not plain.sums) or isinstance(self.case.op, kp.TopK):
            return np.zeros(plain.exact.shape)
        kernels, steps = [plain.unrounded], np.abs(plain.exact)
        if plain.sums:
            total = arithmetic.one_by_one(sliding.rows(), compute_dtype(self.case))
            kernels.append(sliding.finish(total))
            steps = np.maximum(steps, sliding.in_layout(np.abs(total / sliding.divisor())))
        limits = ml_dtypes.finfo(self.case.dtype)
        ulps = np.maximum(steps, float(limits.smallest_normal)) * float(limits.eps)
        return 4 * max(largest(kernel - plain.exact) for kernel in kernels) + 2 * ulps + 2.0**-126

    def stands_out(self, kind, output, rounding, base=None):
        """Whether a fault shows at all, above what a correct kernel's rounding does. This never consults Verify."""
        plain, (values, *rest) = self.plain, _as_tuple(output)
        if kind in ("shape", "dtype") or (values.dtype != plain.values.dtype and kind == "narrow_output"):
            return True
        if kind == "indices":
            return not self.as_good(rest[0])
        values, right = values.astype(FLOAT64), (plain.values if base is None else base).astype(FLOAT64)
        if not getattr(self.case.op, "sorted", True):
            values, right = np.sort(values, self.case.op.axis), np.sort(right, self.case.op.axis)
        differs = (values != right) & ~(np.isnan(values) & np.isnan(right))
        if kind == "truncation":
            return len(np.unique(plain.exact[differs])) >= max(32, values.size / 5)
        return bool((differs & ~(np.abs(values - right) <= rounding)).any())

    def as_good(self, indices):
        """Among ties, other indices than the plain kernel's can be just as right."""
        plain, op = self.plain, self.case.op
        if plain.sliding:
            sizes = plain.sliding.x.shape[2:]
            numbers = plain.sliding.windows(np.arange(np.prod(sizes)).reshape(1, 1, *sizes), fill=-1)
            best = plain.sliding.rows() == plain.sliding.first(plain.values)[..., None]
            return bool((best & (numbers == plain.sliding.first(indices)[..., None])).any(axis=-1).all())
        x = self.case.inputs[0]
        if indices.max() >= x.shape[op.axis] or (np.diff(np.sort(indices, op.axis), axis=op.axis) == 0).any():
            return False
        return np.array_equal(np.take_along_axis(x, indices, op.axis).astype(FLOAT64), plain.exact, equal_nan=True)


def _as_tuple(output):
    return output if isinstance(output, tuple) else (output,)
