"""The posterior of an ensemble, which is a mixture of its members'."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.errors import UnsupportedError
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior import storage
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.predict.mixed import MixedPredictions
from pyrotensor.posterior.report import Report, verdicts
from pyrotensor.posterior.rows import Rows, read_rows
from pyrotensor.tracing.isolation import exclusive, in_turn


def _of_one_member(name: str) -> Any:
    def refuse(self: "EnsemblePosterior", *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"the members of an ensemble each have their own parts, so use posterior.best.{name}, or "
            "another of posterior.members"
        )

    return refuse


class EnsemblePosterior(Posterior):
    """The result of `pt.auto`, or of fitting a `pt.Ensemble`. `model.weights` has the members' weights.

    `members` are ordinary posteriors. `best` is the best single one, for reading factors. `leaderboard` has
    a row for each model that was tried, with its scores on rows that it was not fitted to.
    """

    def __init__(
        self,
        members: Sequence[Posterior],
        weights: Sequence[float],
        leaderboard: pd.DataFrame,
        check: Check,
        best: int = 0,
        spread: float = 1.0,
    ) -> None:
        self.members, self.leaderboard = list(members), leaderboard
        self._weights, self._validated, self._best = [float(weight) for weight in weights], check, best
        self._spread = spread
        seconds = pd.Series([own.history["seconds"].iloc[-1] for own in members]).cumsum()
        frame = pd.DataFrame({"seconds": seconds, "weight": self._weights}).rename_axis("member")
        self._history = History("ensemble", all(own.converged for own in members), len(members), frame)

    @property
    def model(self) -> Ensemble:  # type: ignore[override]
        return Ensemble([own.model for own in self.members], self._weights, self._spread)

    @property
    def best(self) -> Posterior:
        return self.members[self._best]

    beliefs = property(_of_one_member("beliefs"))
    __getitem__ = _of_one_member("__getitem__")
    factor, bias, core, weights = map(_of_one_member, ("factor", "bias", "core", "weights"))
    coefficients, components, similar = map(_of_one_member, ("coefficients", "components", "similar"))
    explained, degeneracy, core_consistency = map(
        _of_one_member, ("explained", "degeneracy", "core_consistency")
    )
    to_tensorly, to_arviz, _by_chain = map(_of_one_member, ("to_tensorly", "to_arviz", "diagnostics"))

    @in_turn
    def update(self, rows: Rows, *, forget: float = 0.0) -> None:
        """Each member takes in the batch, and the weights stay. A batch that one refuses changes none."""
        members = [own.copy() for own in self.members]
        for own in members:
            own.update(rows, forget=forget)
        self.members = members

    @in_turn
    def fold_in(self, rows: Rows) -> "EnsemblePosterior":
        return self._with([own.fold_in(rows) for own in self.members])

    @in_turn
    def copy(self) -> Self:
        return self._with([own.copy() for own in self.members])

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            self.members,
            self._weights,
            self.leaderboard,
            self._validated,
            self._best,
            self._spread,
        )

    def save(self, path: storage.File) -> None:
        about = {
            "leaderboard": self.leaderboard.to_dict("list"),
            "check": self._validated._asdict(),
            "best": self._best,
        }
        with exclusive():
            fits = {str(k): (own._fitted, own._history) for k, own in enumerate(self.members)}
            storage.write_several(path, storage.Several(self.model, fits, about))

    def __repr__(self) -> str:
        members = "".join(f"\n  {line}" for line in self._listed())
        return f"Posterior of an Ensemble of {len(self.members)}{members}\n  data: {self._data()}"

    def _listed(self) -> list[str]:
        return [
            f"{weight:4.0%} {own.model!r}, by {own.method}"
            for weight, own in zip(self._weights, self.members, strict=True)
        ]

    def _described(self) -> list[str]:
        return [f"  {line}" for line in verdicts(self._validated)] + [
            "  the best member:",
            *self.best._described(),
        ]

    def _report(self) -> Report:
        fitted = [
            f"a mixture of {len(self.members)}, out of {len(self.leaderboard)} models tried",
            *self._listed(),
        ]
        advice = ["Read posterior.leaderboard for what was tried, and posterior.best for its factors."]
        advice.append('pt.auto(data, effort="thorough") tries more models, and fits them for longer.')
        fitted += [f"each with {self._spread:.0%} of its own spread"] * (self._spread != 1)
        return Report([*fitted, self._data()], verdicts(self._validated), advice, self.leaderboard)

    def _checked(self, thorough: bool) -> Check:
        return self._validated

    def _with(self, members: Sequence[Posterior]) -> Self:
        return type(self)(
            members, self._weights, self.leaderboard.copy(), self._validated, self._best, self._spread
        )

    @property
    def _lead(self) -> Posterior:
        """The member that reads the most of a row."""
        return max(
            self.members, key=lambda own: (bool(own._last.clock), bool(own._last.units.side.covariates))
        )

    @property
    def _fitted(self) -> Fitted:
        return self._lead._fitted

    @property
    def _last(self) -> Fitted:
        return self._lead._last

    @property
    def _mixed(self) -> list[tuple[float, Fitted]]:
        return [
            (weight, own._fitted) for weight, own in zip(self._weights, self.members, strict=True) if weight
        ]

    def _of_means(self, data: Observations, warn: bool = True) -> Any:
        return self._mixture(Posterior._of_means, data, warn)

    def _predictions(self, data: Observations, warn: bool = True) -> Any:
        return self._mixture(Posterior._predictions, data, warn)

    def _mixture(self, predict: Callable[..., Any], data: Observations, warn: bool) -> MixedPredictions:
        def member(own: Posterior, rows: Observations, warn: bool) -> Any:
            return predict(own, read_rows(own._fitted, rows), warn)

        members = [
            partial(member, own) for weight, own in zip(self._weights, self.members, strict=True) if weight
        ]
        return MixedPredictions(
            members, [weight for weight in self._weights if weight], self._spread, data, warn
        )
