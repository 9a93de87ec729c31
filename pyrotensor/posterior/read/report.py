"""`summary()`: what was fitted, whether to trust it, and what to try next."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

import pandas as pd

from pyrotensor.evaluation.check import LEVEL, SURE, Check
from pyrotensor.evaluation.layout import BLOCKS, CELLS, ENDS, FUTURE, KINDS, LABELS, PAIRS
from pyrotensor.predict.answers import Answer

ROWS = 12  # of a leaderboard
SAME_ERROR, SAME_COVERAGE = 0.05, 0.03  # gaps that are too small to matter: in ratio, and in share
BASELINES = {"biases": "an offset for each label", "last value": "the last value"}
BASELINES["seasonal naive"] = "the value a season before"
TOTALS = dict.fromkeys([BLOCKS, ENDS], "a series") | {FUTURE: "a time", PAIRS: "a pair", LABELS: "a label"}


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


def verdicts(check: Check, of_means: bool = False) -> list[str]:
    """What its check on unseen cells says of a fit. It is `of_means` where their rows were pooled."""
    if not check.cells:
        return ["It has not been checked on rows that it did not see. Score it on some, or use pt.compare."]
    lines, roughly = [], "about " * check.is_rough
    if not math.isnan(check.rmse):
        rmse = f"{roughly}{check.rmse:.4g}"
        cells = f"{'the means of ' * of_means}{check.cells:,.0f} cells"
        lines.append(f"On {cells} that it had not seen, its RMSE is {rmse}.")
    if not math.isnan(check.biases_rmse):
        lines.append(_beside_biases(check))
    if not math.isnan(check.coverage):
        share = f"{roughly}{check.coverage:.0%}"
        lines.append(f"Its 90% intervals hold {share} of those values, {_widths(check)}.")
    return lines


def answered(answer: Answer) -> list[str]:
    """What an ensemble's check of one kind of question says."""
    check = answer.check
    if not check.cells:
        return verdicts(check)
    if answer.ratios:
        ratios = ", ".join(
            f"{ratio:.2f} times that of {BASELINES[name]}" for name, ratio in answer.ratios.items()
        )
        lines = [f"On {check.cells:,.0f} values that it had not seen, its error is {ratios}."]
        lines += verdicts(check._replace(rmse=math.nan, biases_rmse=math.nan))
    else:
        lines = verdicts(check)
    if not math.isnan(answer.totals):
        lines.append(
            f"They hold {answer.totals:.0%} of the totals of {TOTALS[answer.kind]}, with each row scaled."
        )
    if (spread := answer.spreads[-1]) != 1:
        lines.append(f"For that they are {spread:.2f} times as wide as its members have them.")
    return [f"It was checked on {answer.question}.", *(f"  {line}" for line in lines)]


def not_checked(kinds: Iterable[str], over_time: bool = True) -> str:
    others = [kind for kind in KINDS if kind not in kinds and (over_time or kind in (CELLS, PAIRS, LABELS))]
    return f"It was not checked on {', '.join(others)}. For those, use pt.auto(data, target=rows)."


def warned(findings: Iterable[object], check: Check) -> list[str]:
    said = "Before its updates, the fit warned" if check.is_running else "Warning"
    return [f"{said}: {finding}." for finding in findings]


def adds_nothing(check: Check) -> bool:
    """Whether the fit does about as well as the biases alone, or worse."""
    return not (check.is_running or check.beats_biases) and check.rmse >= (1 - SAME_ERROR) * check.biases_rmse


def _beside_biases(check: Check) -> str:
    if check.is_running:
        return f"On the rows of its last whole fit, an offset for each label had {check.biases_rmse:.4g}."
    rival = f"an offset for each label, which has {check.biases_rmse:.4g}"
    verdict = "better" if check.rmse < check.biases_rmse else "worse"
    if check.beats_biases or check.loses_to_biases:
        return f"That is {verdict} than {rival}."
    if abs(check.rmse - check.biases_rmse) <= SAME_ERROR * check.biases_rmse:
        return f"That is about the same as {rival}."
    return f"That is {verdict} than {rival}, {_doubt(check)}."


def _widths(check: Check) -> str:
    if abs(gap := check.coverage - LEVEL) <= SAME_COVERAGE:
        return "as they should"
    verdict = "cautious" if gap > 0 else "too narrow"
    is_sure = not check.is_rough and abs(gap) > SURE * check.chance
    return f"so they are {verdict}" if is_sure else f"so they look {verdict}, {_doubt(check)}"


def _doubt(check: Check) -> str:
    return "though the estimate is rough" if check.is_rough else "though on these cells that may be chance"
