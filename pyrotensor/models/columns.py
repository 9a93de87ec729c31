"""A factor that is read through a second column, whose labels must then be in the same order."""

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.varying import as_pairs
from pyrotensor.errors import DataError
from pyrotensor.priors.base import mode_of

Read = tuple[str, Hashable, Hashable]  # a site, the mode of its rows, and another whose index reads them
_SEEN: dict[
    int, dict[tuple[Hashable, ...], list[Read]]
] = {}  # by the id of a model that is alive, and the modes


@contextmanager
def aligned_reads(model: object, data: Observations) -> Iterator[None]:
    """Around a model's predictor, which is watched once for these modes, since that slows it down.

    The labels are compared at each run, as later rows may bring new ones.
    """
    if (known := _SEEN.get(id(model))) is None:
        known = _SEEN[id(model)] = {}
        weakref.finalize(model, _SEEN.pop, id(model))
    if (reads := known.get(data.modes)) is not None:
        for read in reads:
            _require_aligned(read, data)
        yield
        return
    with _Tables(data) as tables, _Operations(tables):
        yield
    known[data.modes] = tables.reads


def _require_aligned(read: Read, data: Observations) -> None:
    site, mode, other = read
    own, theirs = data.labels[mode], data.labels[other]
    if theirs is own or theirs.equals(own[: len(theirs)]):
        return
    ours, labels = own.tolist(), theirs.tolist()
    k = next((k for k, label in enumerate(labels) if ours[k : k + 1] != [label]), None)
    if k is not None:
        got = f"the row of {ours[k]!r}" if k < len(ours) else "no row"
        raise DataError(
            f"site {site!r} has a row for each label of column {mode!r}, and is read through column "
            f"{other!r}, whose labels differ: {labels[k]!r} would get {got}. Give both the same labels, as "
            "pt.Observations.from_coo does for positions with a shape, or draw a factor for each"
        )


class _Tables(Messenger):
    """Follows each latent table, and notes the reads by an index of `data` that is not its own mode's."""

    def __init__(self, data: Observations) -> None:
        super().__init__()
        self.data, self.reads = data, list[Read]()
        self.sites: dict[int, tuple[Tensor, str]] = {}  # by the id of a tensor that has a site's rows
        self.modes: dict[str, Hashable] = {}

    def follow(self, table: Tensor, site: str) -> None:
        self.sites[id(table)] = table, site

    def read(self, table: Any, index: Any) -> None:
        """A table of no mode belongs to the first that reads it."""
        by = [mode for mode in self.data.modes if index is self.data.index[mode]]
        if by and id(table) in self.sites:
            site = self.sites[id(table)][1]
            if (mode := self.modes.setdefault(site, by[0])) not in by:
                _require_aligned(read := (site, mode, by[0]), self.data)
                self.reads.append(read)

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        msg["own_name"] = name = msg["name"]  # outer handlers may add a prefix
        if (mode := mode_of(name, self.data)) is not None:
            self.modes[name] = mode

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        self.follow(msg["value"], msg["own_name"])

    def _pyro_contract(self, msg: dict[str, Any]) -> None:
        for table, index in as_pairs(msg["args"][1:]):
            self.read(table, index)

    _pyro_entrywise = _pyro_contract


class _Operations(TorchFunctionMode):
    """Plain indexing is a read too. Any other result that is as long as its first operand has its rows."""

    def __init__(self, tables: _Tables) -> None:
        super().__init__()
        self.tables = tables

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not args or (followed := self.tables.sites.get(id(args[0]))) is None:
            return func(*args, **kwargs or {})
        given = [*args[1:], *(kwargs or {}).values()]
        parts = [part for each in given for part in (each if isinstance(each, tuple) else [each])]
        indexes = [part for part in parts if isinstance(part, Tensor) and not part.is_floating_point()]
        for index in indexes if func.__name__ in ("__getitem__", "index_select") else ():
            self.tables.read(args[0], index)
        result = func(*args, **kwargs or {})
        if not indexes and isinstance(result, Tensor) and result.shape[:1] == args[0].shape[:1] != ():
            self.tables.follow(result, followed[1])
        return result
