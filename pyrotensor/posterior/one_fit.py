"""A posterior that holds the result of one run of one method, on one table."""

from typing import Any, Self

from pyrotensor.data.entries import Entries
from pyrotensor.engine.beliefs import Beliefs, State
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.evaluation.layout import CELLS, FUTURE
from pyrotensor.evaluation.questions import Question
from pyrotensor.models import Decomposition
from pyrotensor.posterior.base import Posterior
from pyrotensor.posterior.findings import Finding, about_time
from pyrotensor.posterior.history import History
from pyrotensor.posterior.read.report import Report, answered, not_checked, verdicts, warned
from pyrotensor.posterior.store.saved import Saved
from pyrotensor.posterior.update.learner import Learner
from pyrotensor.predict.fitted import Fitted


class OneFit(Posterior):
    def __init__(self, fitted: Fitted, history: History) -> None:
        self._source: Fitted | Learner = fitted
        self._history = history

    @property
    def model(self) -> Decomposition:
        return self._last.model

    @property
    def beliefs(self) -> Beliefs:
        """Each latent site's distribution, on the scale of the standardised values."""
        return Beliefs._of(State(beliefs=dict(self._fitted.shown)))

    def __repr__(self) -> str:
        return f"Posterior of {self.model!r}\n  data: {self._data()}\n  method: {self._history}"

    @property
    def _fitted(self) -> Fitted:
        return self._source.fitted() if isinstance(self._source, Learner) else self._source

    @property
    def _last(self) -> Fitted:
        """The fit at no cost, though its labels and beliefs may be those from before an update."""
        return self._source.last if isinstance(self._source, Learner) else self._source

    @classmethod
    def _of(cls, saved: Saved) -> Self:
        return cls(*saved.fits[None])

    def _contents(self) -> Saved:
        return Saved(self.model, {None: (self._fitted, self._history)})

    def _as_start(self) -> Fitted:
        return self._fitted

    def _lacks(self, name: str) -> str:
        if name in ("update", "fold_in"):
            return f"{self.model!r} takes no update: fit it again, on all the rows"
        return f"the posterior of {self.model!r} has no {name}"

    def _data(self) -> str:
        fitted = self._fitted
        modes = " x ".join(f"{mode} ({len(labels):,})" for mode, labels in fitted.labels.items())
        if fitted.clock is not None:
            first, last = fitted.clock.show([min(fitted.clock.start, fitted.seen[0]), fitted.seen[1]])
            modes += f", over {fitted.clock.name} from {first} to {last}"
        return f"{fitted.rows:,} entries of {fitted.value}, {modes}"

    def _report(self, thorough: bool) -> Report:
        check, reason = self._last.check, self._last.reason
        chosen = [f"The default is {self._last.method}, because {reason}."] * bool(reason)
        fitted = [repr(self.model), self._data(), str(self._history), *chosen, *self._described()]
        repeats = self._last.units.repeats
        said = verdicts(check, of_means=bool(repeats and repeats.has_effects and repeats.merged))
        if check.cells and not check.is_running:
            said = [f"It was checked on {Question()}.", *(f"  {line}" for line in said)]
        latest = self._last.latest_check
        said += answered(latest) if latest else []
        said += [not_checked([CELLS, *[FUTURE] * bool(latest)], bool(self._last.clock))] * bool(check.cells)
        return Report(fitted, said + warned(self._history.warnings, check), self._advice())

    def _advice(self) -> list[str]:
        return ["Compare other ranks, with pt.compare."]

    # The end of a fit, while its `data` are at hand.

    def _keeping(self, data: Entries) -> Self:
        """With what later updates need of them."""
        return self

    def _settle(self, data: Entries) -> None:
        """Work out whatever else its predictions need of them."""

    def _check(self, data: Entries, cavity: Any, thorough: bool) -> None:
        """Find out how it predicts cells that it has not seen. If `thorough`, that may take further fits."""

    def _examine(self, data: Entries, reader: ModelReader) -> tuple[list[Finding], list[Finding]]:
        """What to warn of, and what to suggest."""
        return about_time(self._fitted, data), []
