"""Labels: numbering them, finding them again under another type, and writing them as JSON."""

import datetime as dt
import re
import unicodedata
import uuid
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.errors import DataError

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # 007 is text
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?)?")


def as_index(labels: Iterable[Any]) -> pd.Index:
    """Labels as plain values, whatever array held them."""
    plain = [label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label for label in labels]
    mixed = len(set(map(type, plain))) > 1  # pandas would round large ints that stand beside floats
    return pd.Index(plain, dtype=object if mixed else None, tupleize_cols=False)


def example(labels: pd.Index) -> str:
    """The first, as a message shows it."""
    return repr(labels[:1].tolist()[0])


def factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the sorted distinct labels, and those labels."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        codes = column.array.codes
        used = np.bincount(codes, minlength=len(column.dtype.categories)) > 0
        place, distinct = used.cumsum() - 1, column.dtype.categories[used]
    else:
        codes, distinct = pd.factorize(column)
        place = np.arange(len(distinct))
    is_plain = distinct.dtype in (np.dtype(np.int64), pd.Index([""]).dtype) and distinct.dtype != object
    labels = distinct.rename(None) if is_plain else as_index(distinct.tolist())
    if labels.dtype.kind == "O":
        merged, labels = _merged_by_look(labels)
        place = merged[place]
    try:
        order = labels.argsort()
    except TypeError:  # labels of several types
        order = np.argsort([repr(label) for label in labels])
    return np.argsort(order)[place][codes], labels[order]


def _merged_by_look(labels: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Each label's position among those that look different. Of several forms, the usual one is kept."""
    target = np.arange(len(labels))
    if isinstance(labels.dtype, pd.StringDtype) and not labels.str.contains("[^\\x00-\\x7f]").any():
        return target, labels
    plain = labels.tolist()
    accented = (k for k, label in enumerate(plain) if isinstance(label, str) and not label.isascii())
    unusual = [k for k in accented if _look(plain[k]) != plain[k]]
    if not unusual:
        return target, labels
    first = {label: k for k, label in enumerate(plain)}
    for k in unusual:
        target[k] = first.setdefault(_look(plain[k]), k)
    kept, merged = np.unique(target, return_inverse=True)
    return merged, labels[kept]


def locate(known: pd.Index, labels: pd.Index) -> np.ndarray:
    """Each label's position in `known`, or -1. 17, 17.0 and the text "17" find each other; so do dates."""
    if known.dtype == labels.dtype and known.dtype != object:
        found = np.asarray(known.get_indexer(labels))
        if (found >= 0).all() or not (known.dtype.kind == "f" or pd.api.types.is_string_dtype(known)):
            return found
    return Vocabulary(known).find(labels)


class Vocabulary:
    """One mode's labels, which may grow. Finding or adding some costs nothing for the others."""

    def __init__(self, labels: pd.Index) -> None:
        self._start(labels)

    def _start(self, labels: pd.Index) -> None:
        self._index, self._labels = labels, labels.tolist()
        self._exact = {label: position for position, label in enumerate(self._labels)}
        self._typed: dict[Hashable, int] = {}
        self._every: dict[Hashable, int] = {}
        self._texts: dict[str, int] = {}
        self._understood = 0

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def index(self) -> pd.Index:
        if len(self._index) < len(self):
            self._index = as_index(self._labels)
        return self._index

    def truncate(self, size: int) -> None:
        if size < len(self):
            self._start(as_index(self._labels[:size]))

    def number(self, labels: pd.Index) -> np.ndarray:
        """The position of each of some distinct labels. New ones are added at the end."""
        found = self.find(labels)
        new = found < 0
        found[new] = len(self) + np.arange(new.sum())
        added = labels[new].tolist()
        self._exact.update(zip(added, found[new].tolist(), strict=True))
        self._labels += added
        return found

    def find(self, labels: pd.Index) -> np.ndarray:
        """Looks labels up as they are, and failing that, by what they mean."""
        found = np.array([self._exact.get(label, -1) for label in labels.tolist()], dtype=np.int64)
        if (found < 0).any():
            self._understand()
        for k, label in zip(np.flatnonzero(found < 0), labels[found < 0], strict=True):
            if isinstance(label, str):  # two texts must look alike, since "1.1" and "1.10" may be versions
                found[k] = self._texts.get(_look(label), self._typed.get(_meaning(label), -1))
            else:
                found[k] = self._every.get(_meaning(label), -1)
        return found

    def _understand(self) -> None:
        for position, label in enumerate(self._labels[self._understood :], self._understood):
            self._every[meaning := _meaning(label)] = position
            if isinstance(label, str):
                self._texts[_look(label)] = position
            else:
                self._typed[meaning] = position
        self._understood = len(self._labels)


class Vocabularies(Mapping[Hashable, pd.Index]):
    """Each mode's labels, which are put into an index only if a model asks for more than their number."""

    def __init__(self, labels: Mapping[Hashable, pd.Index]) -> None:
        self.of = {mode: Vocabulary(vocabulary) for mode, vocabulary in labels.items()}

    def __getitem__(self, mode: Hashable) -> pd.Index:
        return self.of[mode].index

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.of)

    def __len__(self) -> int:
        return len(self.of)


def united(every: Sequence[pd.Index]) -> tuple[list[np.ndarray], pd.Index]:
    """Where each table's labels are among the sorted labels of them all, and those."""
    known = Vocabulary(every[0])
    positions = [np.arange(len(known)), *map(known.number, every[1:])]
    order, labels = factorize(pd.Series(known.index))
    return [order[each] for each in positions], labels


def _look(text: str) -> str:
    """Without the differences that no reader sees: how an accent is stored, and no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _meaning(label: Hashable) -> Hashable:
    if isinstance(label, float) and not label.is_integer() and float(single := np.float32(label)) == label:
        return float(str(single))  # a float32 means what it prints as
    if isinstance(label, int | float):
        return label
    if isinstance(label, dt.date):
        return pd.Timestamp(label)
    text = str(label)
    if NUMBER.fullmatch(text):
        whole, _, fraction = text.partition(".")
        return _meaning(float(text)) if fraction.strip("0") else int(whole)
    if ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return pd.Timestamp(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _write_timestamp(label: dt.datetime) -> list[str | None]:
    zone = getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None)
    return [label.isoformat(), zone]


# Tag, type, writer, reader. A datetime is a date too, so it comes first.
_CODECS: list[tuple[str, type, Any, Any]] = [
    ("timestamp", dt.datetime, _write_timestamp, lambda v: pd.Timestamp(v[0], tz=v[1])),
    ("date", dt.date, dt.date.isoformat, dt.date.fromisoformat),
    ("time", dt.time, dt.time.isoformat, dt.time.fromisoformat),
    ("timedelta", dt.timedelta, lambda v: pd.Timedelta(v).value, pd.Timedelta),
    ("period", pd.Period, lambda v: [v.ordinal, v.freqstr], lambda v: pd.Period(ordinal=v[0], freq=v[1])),
    (
        "interval",
        pd.Interval,
        lambda v: [to_json(v.left), to_json(v.right), v.closed],
        lambda v: pd.Interval(from_json(v[0]), from_json(v[1]), v[2]),
    ),
    ("tuple", tuple, lambda v: [to_json(item) for item in v], lambda v: tuple(map(from_json, v))),
    ("frozenset", frozenset, lambda v: [to_json(item) for item in v], lambda v: frozenset(map(from_json, v))),
    ("bytes", bytes, bytes.hex, bytes.fromhex),
    ("decimal", Decimal, str, Decimal),
    ("uuid", uuid.UUID, str, uuid.UUID),
]


def to_json(label: Any) -> Any:
    """A label as a JSON value. What JSON has no type for becomes `{tag: value}`."""
    label = label.item() if isinstance(label, np.generic) else label
    if label is None or isinstance(label, str | int | float):
        return label
    for tag, kind, write, _ in _CODECS:
        if isinstance(label, kind):
            return {tag: write(label)}
    raise DataError(
        f"the label {label!r}, of type {type(label).__name__}, cannot be saved; turn it into text"
    )


def from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    return {tag: read for tag, _, _, read in _CODECS}[tag](content)
