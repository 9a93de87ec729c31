"""How a posterior came about."""

from dataclasses import dataclass, field, replace

import pandas as pd

from pyrotensor.infer.method import Info, Method, plural
from pyrotensor.posterior.findings import Finding


@dataclass
class History:
    """The first `steps` rows are the first fit's. Any others are the batches of updates.

    `method`, `converged` and `warnings` are those of the last whole fit. If an update made that one, it did
    so after the row `afresh`.
    """

    method: str
    converged: bool
    steps: int
    _frame: pd.DataFrame
    warnings: tuple[Finding, ...] = ()  # that the fit gave
    advice: tuple[Finding, ...] = ()
    afresh: int = 0
    _pending: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def of(cls, method: Method, rows: list[Info], converged: bool) -> "History":
        index = pd.RangeIndex(1, len(rows) + 1, name=method.unit)
        return cls(method.name, converged, len(rows), pd.DataFrame(rows, index))

    @property
    def frame(self) -> pd.DataFrame:
        if self._pending:
            frame, steps = pd.concat([self._frame, pd.DataFrame(self._pending)]), self._frame.index
            self._frame = frame.set_axis(pd.RangeIndex(len(frame), name=steps.name) + steps[0])
            self._pending = []
        return self._frame

    def extend(self, rows: list[dict[str, float]]) -> None:
        """`rows` count their seconds from the end of the earlier ones."""
        before = self._pending[-1]["seconds"] if self._pending else float(self._frame["seconds"].iloc[-1])
        self._pending += [row | {"seconds": before + row["seconds"]} for row in rows]

    def start_again(self, method: str, converged: bool, warnings: list[Finding]) -> None:
        self.method, self.converged, self.warnings = method, converged, tuple(warnings)
        self.afresh = len(self.frame)

    def before_updates(self) -> "History":
        return replace(self, _frame=self.frame[: self.steps].dropna(axis=1, how="all"), _pending=[])

    def copy(self) -> "History":
        return replace(self, _frame=self.frame.copy(), _pending=[])

    def __str__(self) -> str:
        frame, unit = self.frame, self.frame.index.name
        ended = "converged" if self.converged else "NOT converged"
        if self.method == "adf":
            done = _counted(len(frame), unit)
        elif self.afresh:
            done = f"{ended} in an update's fresh fit"
        else:
            done = f"{ended} after {_counted(self.steps, unit)}"
            if "r_hat" in frame:
                last = frame.iloc[self.steps - 1]
                done += f", with an R-hat of {last['r_hat']:.2f} and {last['ess']:,.0f} effective draws"
                if last.get("restarted", 0) > 0:
                    done += f"; {last['restarted']:.0%} of the chains were stuck, and went on from others"
        if self.method != "adf" and (later := len(frame) - (self.afresh or self.steps)):
            done += f", then {_counted(later, 'batch')} by adf"
        return f"{self.method}, {done} ({frame['seconds'].iloc[-1]:.1f} s)"


def _counted(count: int, unit: str) -> str:
    return f"{count:,} {unit if count == 1 else plural(unit)}"
