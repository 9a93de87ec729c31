"""`summary()`: what was fitted, whether to trust it, and what to try next."""

import math
from dataclasses import dataclass
from html import escape

import pandas as pd

from pyrotensor.posterior.check import LEVEL, SURE, Check

ROWS = 12  # of a leaderboard


@dataclass(frozen=True)
class Report:
    fitted: list[str]
    trust: list[str]
    advice: list[str]
    table: pd.DataFrame | None = None

    @property
    def sections(self) -> dict[str, list[str]]:
        return {
            "What was fitted": self.fitted,
            "Whether to trust it": self.trust,
            "What to try next": self.advice,
        }

    def html(self) -> str:
        parts = [
            f"<h4>{title}</h4><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for title, lines in self.sections.items()
        ]
        if self.table is not None:
            with pd.option_context("display.max_colwidth", None):
                parts.append(self.table[:ROWS].to_html(index=False, na_rep="", float_format="{:.4g}".format))
        return f"<div>{''.join(parts)}</div>"


class Text(str):
    """A report, which shows itself as it prints, and in a notebook as HTML."""

    _html: str

    @classmethod
    def of(cls, report: Report) -> "Text":
        text = cls("\n\n".join("\n  ".join([title, *lines]) for title, lines in report.sections.items()))
        text._html = report.html()
        return text

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def verdicts(check: Check) -> list[str]:
    """What its check on unseen cells says of a fit."""
    if not check.cells:
        return ["It has not been checked on rows that it did not see. Score it on some, or use pt.compare."]
    lines, roughly = [], "about " * check.is_rough
    if not math.isnan(check.rmse):
        lines.append(
            f"On {check.cells:,.0f} cells that it had not seen, its RMSE is {roughly}{check.rmse:.4g}."
        )
    if not math.isnan(check.biases_rmse):
        verdict = (
            "better than"
            if check.beats_biases
            else "worse than"
            if check.loses_to_biases
            else "no better than"
        )
        lines.append(f"That is {verdict} an offset for each label, which has {check.biases_rmse:.4g}.")
    if not math.isnan(check.coverage):
        is_wide = check.coverage - LEVEL > max(0.03, SURE * math.sqrt(LEVEL * (1 - LEVEL) / check.cells))
        verdict = (
            "so they are too narrow"
            if check.is_too_sure
            else "so they are cautious"
            if is_wide
            else "as they should"
        )
        lines.append(f"Its 90% intervals hold {roughly}{check.coverage:.0%} of those values, {verdict}.")
    return lines
