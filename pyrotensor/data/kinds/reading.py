"""Which kind each of a table's variables is, as far as its values and those of the others show."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

import torch

from pyrotensor.data.kinds.columns import FEW, Column, columns_of
from pyrotensor.data.kinds.kind import Kind, Kinds
from pyrotensor.data.kinds.levelled import MOST_NUMBERS, Levelled
from pyrotensor.data.kinds.measured import PADS, Measured
from pyrotensor.data.kinds.scales import likeliest, log_likelihood
from pyrotensor.data.kinds.seriation import seriated
from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations

TOPS = (1.0, 100.0)  # of shares and of percentages
NEAR = 0.05  # the share of the values that must lie in the upper half of such a range, to suggest it
OF_A_LEVEL = 4  # values on average, below which other levels may be still unseen
SURE = 5.0  # nats, by which a scale must fit best to show that a rising series has a limit
LONGEST_SCALE = {True: 5, False: 7}  # levels, beyond which a rare top shows a count; by whether they have a 0


def with_its_kinds(data: Observations, by: Hashable) -> Observations:
    """Such that a part of these entries has the kinds that all of them show."""
    kinds = dict(zip(data.labels[by], read_kinds(data, by), strict=True))
    return replace(data, _kinds=Kinds(by, {label: kind for label, kind in kinds.items() if kind}))


@memoised
def read_kinds(data: Observations, by: Hashable) -> list[Kind | None]:
    """That of each label of `by`, unless it has neither a value nor a kind already."""
    known = data._kinds.of if data._kinds and data._kinds.mode == by else {}
    kinds, columns = [known.get(label) for label in data.labels[by]], columns_of(data, by)
    forms = _forms({k: x for k, x in columns.items() if not kinds[k] and len(x.values) >= FEW})
    usual = [form for form, _ in Counter(forms.values()).most_common()]
    alike: dict[Hashable, dict[int, list[Measured]]] = defaultdict(dict)
    for k, column in columns.items():
        if kind := kinds[k]:
            kinds[k] = kind if kind.allows(column.values).all() else kind.widened(column.values)
        elif isinstance(form := forms.get(k) or _borrowed(column, usual), Measured):
            alike[form.ends][k] = scales_of(form, column)
        else:
            kinds[k] = form
    for scales in alike.values():
        for k, kind in zip(
            scales, likeliest(list(scales.values()), [columns[k] for k in scales]), strict=True
        ):
            kinds[k] = kind
    return seriated(kinds, columns)


def scales_of(form: Measured, column: Column) -> list[Measured]:
    """The straight one first."""
    logs = form.logs(column.values) if form.lower > -math.inf else []
    return [form, *logs, *(form.logits() if form.upper < math.inf else [])]


def _forms(columns: Mapping[int, Column]) -> dict[int, Kind]:
    """Where most of them are shares or percentages, so is any other positive one that can be."""
    forms = {k: _form(column) for k, column in columns.items()}
    for top in TOPS:
        if 2 * sum(form.ends == (0, top) and not form.listed for form in forms.values()) > len(forms):
            for k, form in forms.items():
                if isinstance(form, Measured) and form.lower == 0 and _is_on(top, columns[k]):
                    forms[k] = replace(form, upper=top) if _stays_under(top, columns[k]) else form
    return forms


def _form(column: Column) -> Kind:
    """The values that a variable can have, on a straight scale."""
    levels, counts = column.values.unique(return_counts=True)
    is_whole = not (levels % 1).any()
    is_few = len(levels) <= MOST_NUMBERS and len(column.values) >= OF_A_LEVEL * len(levels)
    is_few &= bool((counts == 1).sum() < 2 or (levels.diff() == 1).all())  # lone values suggest more to come
    is_long = is_whole and len(levels) > LONGEST_SCALE[bool(levels[0] == 0)]
    tails_off = is_long and levels[0] >= 0 and counts[-1] < max(OF_A_LEVEL, counts.sum() / 50)
    if levels.tolist() == [0, 1] or (is_few and not tails_off and not any(column.growth())):
        return Levelled(tuple(levels.tolist()))
    if levels[0] < 0:
        return Measured(is_whole=is_whole)
    top = next((top for top in TOPS if levels[-1] <= top), math.inf)
    is_bounded = (column.values > top / 2).double().mean() >= NEAR and _stays_under(top, column)
    return Measured(0.0, top if is_bounded else math.inf, is_whole)


def _is_on(top: float, column: Column) -> bool:
    """Whether some values could be shares of `top`. Far below it they show nothing of it, but other units."""
    highest = float(column.values.max())
    return top == math.inf or not highest or min(PADS) * top < highest <= top


def _stays_under(top: float, column: Column) -> bool:
    """Whether a limit that no value has passed will hold. Of n values alike, the next is 1 in n to pass it.

    Values over time are not alike. Those that rise fast enough to reach it must be seen to bend before it.
    """
    if float(column.values.max()) + 2 * column.growth()[1] <= top:
        return True
    form = Measured(0.0, top)
    fits = torch.tensor([log_likelihood(kind, column) for kind in scales_of(form, column)])
    bent = len(form.logits())
    return bool(fits[-bent:].max() > fits[:-bent].max() + SURE)


def _borrowed(column: Column, usual: list[Kind]) -> Kind:
    """For a few values: the commonest form of the other variables that allows them."""
    if column.values.unique().tolist() == [0, 1] and len(column.values) > 2:
        usual = [Levelled((0.0, 1.0))]
    usual = [form for form in usual if form.listed or _is_on(form.ends[1], column)]
    forms = [*usual, Measured(0.0), Measured()]
    return next(form for form in forms if len(form.listed) != 1 and form.allows(column.values).all())
