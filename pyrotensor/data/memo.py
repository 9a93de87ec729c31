"""Results that follow from a table alone, and are worked out once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])


def memoised(function: Function) -> Function:
    """`function(data, *options)` is kept for as long as `data` lives, so it must not hold `data` itself."""
    found: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

    @wraps(function)
    def remembered(data: Any, *options: Any) -> Any:
        if options not in (known := found.setdefault(data, {})):
            known[options] = function(data, *options)
        return known[options]

    return cast(Function, remembered)
