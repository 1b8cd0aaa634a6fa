"""What the rules of Softmax, the norms and Attention share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...explain.explanation import Explanation
from ...explain.rules import JudgeValues
from ...explain.sampled.rules import SampledRules, Variant
from ...families.formula import Formula


class RowRules(SampledRules):
    @property
    @abstractmethod
    def reference(self) -> Any:
        """Returns a dataclass that has a `formula`, and a field for each mistake."""

    def formula(self) -> Formula:
        return self.variant_formula()

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        """Puts a common factor last, since a known mistake that gives it says more."""
        found = super().judge(values, indices, judge_values)
        return found._replace(causes=sorted(found.causes, key=lambda cause: "factor" in cause.details))

    def variant(self, finding: Finding, **changes: Any) -> Variant:
        return Variant(finding, self.variant_formula(**changes))

    def variant_formula(self, **changes: Any) -> Formula:
        formula: Formula = replace(self.reference, **changes).formula()
        return formula
