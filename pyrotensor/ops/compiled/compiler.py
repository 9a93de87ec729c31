"""How numba compiles the loops, and keeps their machine code on disk.

A loop's machine code holds that of its helpers, but numba checks only the loop's own file for changes. So
the code is kept under a name that depends on all the files of this folder, which is all that a loop may use.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import resources
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

FREELY = ("reassoc", "contract", "nsz")  # sums may be taken in any order
_OPTIONS: Any = {"nogil": True, "fastmath": set(FREELY), "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES = [file for file in resources.files(__package__).iterdir() if file.name.endswith(".py")]
_DIGEST = hashlib.sha256(b"".join(sorted(file.read_bytes() for file in _SOURCES))).hexdigest()[:12]


class _OptionalCache(FunctionCache):
    """A full disk or another user's file costs a compilation, and no more."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    function.__qualname__ += f"_{_DIGEST}"  # numba names the files after it
    loop = njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        loop._cache = _OptionalCache(function)
    return loop


# Most loops make no array, and counting references would cost them more than their work.
compiled: Any = partial(_cached, _nrt=False)
allocating: Any = _cached
# For a helper whose work is less than a call's.
inlined: Any = njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
