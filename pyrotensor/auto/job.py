"""What the searches of one call have in common: the table, what is asked of it, and the effort."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from pyrotensor.auto.candidates import Candidate
from pyrotensor.auto.effort import Effort
from pyrotensor.data import Observations
from pyrotensor.data.traits import Traits
from pyrotensor.errors import DataError
from pyrotensor.evaluation.imitation import folds_of, sizes_of
from pyrotensor.evaluation.layout import Layout
from pyrotensor.evaluation.questions import Question
from pyrotensor.evaluation.scales import scales_of
from pyrotensor.fitting.stacking import RankValidation, Validation
from pyrotensor.likelihoods import Likelihood


@dataclass(frozen=True)
class Job:
    """`finals` are the fits to all the rows, which may serve several kinds of question."""

    traits: Traits
    layout: Layout
    likelihoods: list[Likelihood]
    effort: Effort
    seed: int
    bar: Any
    finals: dict[Candidate, Any] = field(default_factory=dict)

    @property
    def data(self) -> Observations:
        return self.traits.data

    @property
    def variables(self) -> Hashable | None:
        """The mode whose labels get spreads of their own. One series has too few errors to show its own."""
        return None if self.layout.is_panel and len(self.data.modes) == 1 else self.traits.variables

    @property
    def floor(self) -> float | None:
        """Series that have never been below 0 are amounts, which no trend may take there."""
        return 0.0 if self.layout.is_panel and self.traits.values.min() >= 0 else None

    def validations(self, questions: list[Question]) -> list[Validation]:
        """Of those that the table is large enough to imitate, of which there must be one."""
        found = []
        for question in questions:
            try:
                found.append(self._validation(question))
            except DataError:
                if not found and question is questions[-1]:
                    raise
        return found

    def _validation(self, question: Question) -> Validation:
        data, rows = self.data, self.effort.rows
        if self.layout.is_panel and self.variables is not None:  # each of which needs its own spread
            rows *= data.size[self.variables]
        sizes = sizes_of(question, data, rows, self.effort.folds)
        folds = folds_of(question, data, *sizes, self.seed, self.traits.variables)
        if data._zeros:
            return RankValidation(question, folds)
        scales = scales_of(data, self.layout.is_panel, self.traits.variables, [fold[:2] for fold in folds])
        return Validation(question, folds, scales, self.variables)
