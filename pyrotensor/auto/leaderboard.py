"""The table of all that a search has tried."""

import pandas as pd

from pyrotensor.auto.effort import SWEEPS
from pyrotensor.auto.search import Search


def leaderboard(search: Search) -> pd.DataFrame:
    """The best first, and any naive forecasts last."""
    rivals, rows, zeros = search.rivals(), [], search.data._zeros
    for entry in rivals + [entry for entry in search.entries.values() if entry not in rivals]:
        candidate, note = entry.candidate, entry.note
        scores = dict(entry.trial.scores if entry.trial else {})
        if entry.trial and entry not in rivals:
            note = f"its nll, {scores.pop('nll'):.4g}, is that of {candidate.model.likelihood.nll_of}"
        sweeps = round(SWEEPS[candidate.method] * entry.length)
        row = {"model": repr(candidate.model), "method": candidate.method, "sweeps": sweeps}
        row |= {"zeros": zeros * candidate.zeros} if zeros else {}
        rows.append(row | scores | {"weight": entry.weight, "seconds": entry.seconds, "note": note})
    for name, scores in search.naive.items():
        row = {"model": name, "method": "none", "sweeps": 0}
        rows.append(row | scores | {"weight": 0.0, "seconds": 0.0, "note": "a baseline"})
    return pd.DataFrame(rows).assign(question=search.question.kind)
