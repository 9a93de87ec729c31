"""Where in the user's program something was done, for a refusal to show."""

import linecache
import os
import sys
from typing import NamedTuple

_LIBRARIES = ("contextlib.", "torch.", "pyro.", "pyrotensor.engine.tracing.", "pyrotensor.distributions.")


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"  {os.path.basename(self.file)}, line {self.number}: {text}".removesuffix(": ")


def running_line() -> Line | None:
    """The innermost line that is not a library's. None within our own models, which the user cannot mend."""
    frame = sys._getframe(1)
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARIES):
        frame = frame.f_back
    if f"{frame.f_globals.get('__name__')}.".startswith("pyrotensor."):
        return None
    return Line(frame.f_code.co_filename, frame.f_lineno)
