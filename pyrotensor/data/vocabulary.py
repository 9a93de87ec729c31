"""Labels that grow with a stream."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from pyrotensor.data.frames.labels import Finder, as_index, factorize


class Vocabulary:
    """One mode's labels. Finding or adding some costs nothing for the others."""

    def __init__(self, labels: pd.Index) -> None:
        self._index, self._finder = labels, Finder(labels)

    def __len__(self) -> int:
        return len(self._finder.labels)

    @property
    def index(self) -> pd.Index:
        if len(self._index) < len(self):
            self._index = as_index(self._finder.labels)
        return self._index

    def number(self, labels: pd.Index) -> np.ndarray:
        """The position of each of some distinct labels. New ones are added at the end."""
        found = self._finder.find(labels)
        new = found < 0
        found[new] = len(self) + np.arange(new.sum())
        self._finder.extend(labels[new])
        return found

    def truncate(self, size: int) -> None:
        if size < len(self):
            self._index = as_index(self._finder.labels[:size])
            self._finder = Finder(self._index)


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
