"""Models, priors and likelihoods as immutable values that convert to and from plain dicts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from pyrotensor.data.frames import labels
from pyrotensor.errors import DataError, unknown

_OURS: dict[str, type["Declarative"]] = {}


class FrozenDict(Mapping[Any, Any]):
    """A dict that can be hashed, and cannot be changed."""

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True)
class Declarative:
    """A frozen dataclass whose fields say all there is to say about it."""

    _room: ClassVar[str]  # "models", "priors" or "likelihoods", with which our classes' saved names start

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.__repr__ = cls.__dict__.get("__repr__", Declarative.__repr__)  # type: ignore[method-assign]
        if _is_ours(cls) and not abstract:
            _OURS[_type_name(cls)] = cls

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _freeze(getattr(self, field.name)))

    def __repr__(self) -> str:
        """The call that makes it, without the arguments that are at their defaults."""
        shown = {field: repr(getattr(self, field.name)) for field in fields(self)}
        changed = (f"{field.name}={text}" for field, text in shown.items() if text != repr(field.default))
        return f"{type(self).__name__}({', '.join(changed)})"

    def to_dict(self) -> dict[str, Any]:
        """`{"type": name, field: value, ...}`, in types that JSON and TOML have."""
        names = [field.name for field in fields(self)]
        if extra := [name for name in vars(self) if name not in names and not name.startswith("_")]:
            raise DataError(
                f"{type(self).__name__}.{extra[0]} would be lost: make it a field of a frozen dataclass"
            )
        written = {"type": _type_name(type(self))}
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                written[field.name] = _write(value)
        return written

    @classmethod
    def from_dict(cls, description: Mapping[str, Any], classes: Iterable[type] = ()) -> Any:
        """The inverse of `to_dict`. `classes` supplies your own decompositions, priors and likelihoods."""
        if not isinstance(description, Mapping) or not isinstance(description.get("type"), str):
            raise DataError('a description needs a type, such as type = "CP"')
        built = _build(description, cls._room, {_type_name(kind): kind for kind in classes})
        if not isinstance(built, cls):
            raise DataError(f"{built!r} is not a {cls.__name__}")
        return built


def _find_type(name: str, room: str, theirs: Mapping[str, type]) -> type:
    """The class called `name`. Ours may go without its prefix, and in any case, where `room` is expected."""
    nearby = {key.partition(".")[2]: kind for key, kind in _OURS.items() if key.startswith(room + ".")}
    loosely = {key.lower(): kind for key, kind in nearby.items()}
    if (
        found := theirs.get(f"user.{name}")
        or theirs.get(name)
        or _OURS.get(name)
        or loosely.get(name.lower())
    ):
        return found
    if name.startswith("user."):
        raise DataError(f"the class {name[5:]!r} is not pyrotensor's own: pass it to pt.load in classes=")
    what = {"models": "model", "priors": "prior", "likelihoods": "likelihood"}.get(room, "type")
    raise unknown(what, name, [*nearby, *(kind.__name__ for kind in theirs.values())])


def _type_name(kind: Any) -> str:
    """Our classes go by their room and the user's by "user", so a user's `Gaussian` is not taken for ours."""
    return f"{kind._room if _is_ours(kind) else 'user'}.{kind.__name__}"


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("pyrotensor.")


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return FrozenDict({key: _freeze(item) for key, item in value.items()})
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value


def _write(value: Any) -> Any:
    if isinstance(value, Declarative):
        return value.to_dict()
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key not in ("type", "items", "value") for key in value):
            return {key: _write(item) for key, item in value.items()}
        return {"items": [[_write(key), _write(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_write(item) for item in value]
    written = labels.to_json(value)
    return {"value": written} if isinstance(written, dict) else written


def _read(value: Any, room: str, theirs: Mapping[str, type]) -> Any:
    match value:
        case {"type": str()}:
            return _build(value, room, theirs)
        case {"items": list(pairs)}:
            return {_read(key, room, theirs): _read(item, room, theirs) for key, item in pairs}
        case {"value": dict(label)} if "type" not in label:
            return labels.from_json(label)
        case Mapping():
            return {key: _read(item, room, theirs) for key, item in value.items()}
        case list():
            return tuple(_read(item, room, theirs) for item in value)
    return value


def _read_option(value: Any, field: Field[Any], theirs: Mapping[str, type]) -> Any:
    """Where a likelihood or a decomposition is expected, a bare name stands for {type = name}."""
    room = field.metadata.get("room") or getattr(field.default, "_room", "priors")
    return _read({"type": value} if isinstance(value, str) and room != "priors" else value, room, theirs)


def _build(description: Mapping[str, Any], room: str, theirs: Mapping[str, type]) -> Any:
    kind = _find_type(description["type"], room, theirs)
    known, options = {field.name: field for field in fields(kind)}, {}
    for key, value in description.items():
        if key != "type":
            if key not in known:
                raise unknown(f"option of {kind.__name__}", key, known)
            options[key] = _read_option(value, known[key], theirs)
    for key, field in known.items():
        if key not in options and field.default is MISSING and field.default_factory is MISSING:
            raise DataError(f"{kind.__name__} needs {key!r}")
    return kind(**options)
