"""The posterior of an ensemble, which is a mixture of its members'."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import FitWarning, UnsupportedError
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior.check import CHECKED, Check
from pyrotensor.posterior.diagnosis import drifting
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.predict.forecast import standing_still
from pyrotensor.posterior.predict.left_out import LeftOut
from pyrotensor.posterior.predict.mixed import MixedPredictions
from pyrotensor.posterior.read.report import Report, verdicts
from pyrotensor.posterior.rows import Rows, read_rows, relabel
from pyrotensor.posterior.store import storage
from pyrotensor.posterior.store.container import File
from pyrotensor.posterior.update.learner import Taken

BY_TIME = "pt.auto chooses models for forecasts if by= names the time column"


def _of_one_member(name: str) -> Any:
    def refuse(self: "EnsemblePosterior", *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"the members of an ensemble each have their own parts, so use posterior.best.{name}, or "
            "another of posterior.members"
        )

    return refuse


def _left_out(member: Posterior, rows: Observations, warn: bool) -> LeftOut:
    return LeftOut(member._fitted, rows, torch.arange(len(rows), device=member._last.device), None)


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
        warned: Sequence[str] = (),
    ) -> None:
        self.members, self.leaderboard = list(members), leaderboard
        self._weights, self._validated, self._best = [float(weight) for weight in weights], check, best
        self._spread = spread
        seconds = pd.Series([own.history["seconds"].iloc[-1] for own in members]).cumsum()
        frame = pd.DataFrame({"seconds": seconds, "weight": self._weights}).rename_axis("member")
        converged = all(own.converged for own in members) and not warned
        self._history = History("ensemble", converged, len(members), frame, tuple(warned))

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

    def _forecaster(self) -> Posterior:
        """The mixture of the members that can forecast."""
        weights = [
            0.0 if standing_still(own._fitted) else w
            for w, own in zip(self._weights, self.members, strict=True)
        ]
        if weights == self._weights:
            return self
        if not any(weight and own._last.clock for weight, own in zip(weights, self.members, strict=True)):
            raise UnsupportedError(
                f"the members over time have splines or bins, which do not forecast; {BY_TIME}"
            )
        lost = f"the members with splines or bins, whose weight is {1 - sum(weights):.0%}"
        warnings.warn(f"the forecast leaves out {lost}; {BY_TIME}", FitWarning, stacklevel=4)
        members = [own for weight, own in zip(weights, self.members, strict=True) if weight]
        shares = [weight / sum(weights) for weight in weights if weight]
        return EnsemblePosterior(members, shares, self.leaderboard, self._validated, 0, self._spread)

    def _take_in(self, rows: Rows, forget: float) -> Taken:
        """Each member takes in the batch, and the weights stay. A batch that one refuses changes none.

        A member alone need not predict well, so only what all of them say is a warning.
        """
        members = [own.copy() for own in self.members]
        taken = [own._take_in(rows, forget) for own in members]
        data, before = read_rows(self._last, rows, with_values=True), self._validated
        found = [message for message in taken[0].warnings if all(message in own.warnings for own in taken)]
        some, fresh = data._spread(CHECKED), [own.fresh.fitted.check for own in taken if own.fresh]
        if fresh:  # what the earlier members predicted says nothing of these
            scores = self._with(members)._mixture(_left_out, some, warn=False).scores()
            check = Check(biases_rmse=fresh[0].biases_rmse).after({"size": len(some), **scores})
            check = check._replace(is_rough=True)
        else:
            check = before.after({"size": len(some), **self._predictions(some, warn=False).scores()})
            found += drifting(check, before, self.best._fitted, relabel(data, self._fitted.labels))
        self.members, self._validated = members, check
        return Taken([], list(dict.fromkeys(found)))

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
            self._history.warnings,
        )

    @in_turn
    def save(self, path: File, *, keep_rows: bool = False, past: bool = True) -> None:
        about = {
            "leaderboard": self.leaderboard.to_dict("list"),
            "check": self._validated._asdict(),
            "best": self._best,
            "warnings": self._history.warnings,
        }
        fits = {str(k): own._saved(keep_rows, past) for k, own in enumerate(self.members)}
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
        return [f"  {line}" for line in self._trust()] + [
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
        return Report([*fitted, self._data()], self._trust(), advice, self.leaderboard)

    def _trust(self) -> list[str]:
        return verdicts(self._validated) + [f"Warning: {message}." for message in self._history.warnings]

    def _checked(self, thorough: bool) -> Check:
        return self._validated

    def _with(self, members: Sequence[Posterior]) -> Self:
        board, warned = self.leaderboard.copy(), self._history.warnings
        return type(self)(members, self._weights, board, self._validated, self._best, self._spread, warned)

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
            if rows._covariates is None and own._last.units.side.covariates:  # a grid, at their averages
                return predict(own, replace(rows, _clock=own._last.clock), warn)
            return predict(own, read_rows(own._fitted, rows), warn)

        members = [
            partial(member, own) for weight, own in zip(self._weights, self.members, strict=True) if weight
        ]
        return MixedPredictions(
            members, [weight for weight in self._weights if weight], self._spread, data, warn
        )
