"""The options of a model or a method under scikit-learn's nested names, such as `model__likelihood__df`.

scikit-learn would set them in place. Ours are immutable, so each is built again around what has changed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from pyrotensor.errors import DataError, unknown


def nested(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each option within `value`, at any depth."""
    for key, part in _parts(value).items():
        yield f"{name}__{key}", part
        yield from nested(f"{name}__{key}", part)


def changed(name: str, value: Any, changes: Mapping[str, Any]) -> Any:
    """`value` with those of the `changes` that are to `name` or within it. A whole goes before its parts."""
    value = changes.get(name, value)
    if not (within := [key for key in changes if key.startswith(f"{name}__")]):
        return value
    parts = _parts(value)
    names = {f"{name}__{key}": key for key in parts}
    for key in within:
        if not names:
            raise DataError(f"cannot set {key}, since {name} is {value!r}, which has no options")
        if not any(f"{key}__".startswith(f"{known}__") for known in names):
            raise unknown("parameter", key, names)
    parts = {key: changed(known, parts[key], changes) for known, key in names.items()}
    if isinstance(value, Mapping):
        return parts
    return tuple(parts.values()) if isinstance(value, tuple) else replace(value, **parts)


def _parts(value: Any) -> dict[Any, Any]:
    """A part's fields, the entries of a dict by mode, or the members of an ensemble by position."""
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    if isinstance(value, tuple) and any(map(is_dataclass, value)):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else {}
