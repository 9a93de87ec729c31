"""The loops that numba compiles, and the choice of when to use them."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """A file of loops is imported when it is first used, because numba would slow down every command."""
    if name.endswith("loops"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
