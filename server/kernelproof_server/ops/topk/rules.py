"""Tells the judge what a TopK computes. Among ties the expected values follow the kernel's own choice."""

from collections.abc import Iterator
from functools import partial

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array, round_to
from kernelproof._report import Finding

from ...compare.findings import is_everywhere
from ...explain.explanation import Explanation
from ...explain.rules import JudgeValues, Rules
from ...families.selection import KnownValues
from ...numerics.arithmetic import Arithmetic
from .choice import TopKChoice
from .mistakes import explain_topk


class TopKRules(Rules):
    def expect(self, arithmetic: Arithmetic) -> KnownValues:
        """Expects the values best first."""
        choice = self._choice(None, None)
        return KnownValues(self.shape, arithmetic, choice.restore(choice.best))

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        choice = self._choice(values, indices)
        if values is None:
            values = round_to(choice.restore(choice.pointed), self.signature.outputs[0].dtype)
        found = judge_values(partial(KnownValues, self.shape, expected=choice.restore(choice.expected())), values)
        values_right = not (found.causes or found.locations)
        if values_right and choice.indices_right:
            return found
        of_choice = explain_topk(choice, values_right, found.expectation.arithmetic.output)
        if of_choice and not self.signature.op.sorted:  # Any reordering of a row gives the same set.
            found = found._replace(causes=[cause for cause in found.causes if "tensor" not in cause.details])
        if of_choice and not found.causes and all(map(is_everywhere, found.locations)):
            return found._replace(causes=of_choice, locations=[])
        if not of_choice or (choice.indices_right and indices is not None):
            return found._replace(locations=[*found.locations, *of_choice])
        # A wrong choice explains the wrong values, unless whole rows are misplaced or were never written.
        patterns = [finding for finding in found.locations if not is_everywhere(finding)]
        first = [finding for finding in (*found.causes, *patterns) if finding.kind in ("layout", "unwritten")]
        first = (
            first if of_choice[0].kind in ("indices", "selection") and "precision" not in of_choice[0].details else []
        )
        regions = [finding for finding in patterns if finding.kind == "region" and self._across_rows(finding)]
        return found._replace(causes=[*first, *of_choice], locations=regions)

    def indices_right(self, indices: Array) -> bool:
        return self._choice(None, indices).indices_right

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        op, x = self.signature.op, self.signature.input(0).shape
        for axis in range(len(x)):
            yield f"axis={axis}", (*x[:axis], op.k, *x[axis + 1 :])
        for k in (op.k - 1, op.k + 1, x[op.axis]):
            yield f"k={k}", (*x[: op.axis], k, *x[op.axis + 1 :])

    def _choice(self, values: Array | None, indices: Array | None) -> TopKChoice:
        return TopKChoice.of(self.signature.op, self.input(0), values, indices)

    def _across_rows(self, region: Finding) -> bool:
        return any(axis != self.signature.op.axis for axis in region.details["axes"])
