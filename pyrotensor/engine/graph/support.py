"""Which methods can fit a model. Each method enters its own check here, and errors are derived from those."""

from collections.abc import Callable, Sequence

from pyrotensor.engine.tracing.isolation import exclusive
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError

Check = Callable[[ModelReader], object]  # raises an `UnsupportedError`, before any work
CHECKS: dict[str, Check] = {}


def refusal(method: str, reader: ModelReader) -> UnsupportedError | None:
    try:
        with exclusive():
            CHECKS[method](reader)
    except UnsupportedError as error:
        return error
    return None


def explained(error: UnsupportedError, method: str, reader: ModelReader) -> UnsupportedError:
    """`method`'s refusal, with the methods that can fit the model."""
    able = [name for name in CHECKS if name != method and refusal(name, reader) is None]
    if not able:
        return refused_by_all(error, reader)
    advice = f"{method} cannot interpret that; {listed(able)} can"
    return UnsupportedError(f"{error}. {advice}{_lines(error, reader)}")


def refused_by_all(error: UnsupportedError, reader: ModelReader | None = None) -> UnsupportedError:
    return UnsupportedError(
        f"{error}. None of {listed(list(CHECKS))} can interpret that{_lines(error, reader)}"
    )


def _lines(error: UnsupportedError, reader: ModelReader | None) -> str:
    """The line at fault, or else the statements of the sites at fault."""
    every = reader.latent | reader.observed if reader else {}
    sites = [site for name, site in every.items() if name in error.sites]
    lines = [error.line] if error.line else [site.line for site in sites if site.line]
    return "".join(f"\n{line}" for line in dict.fromkeys(lines))


def require(method: str, reader: ModelReader, check: Check) -> None:
    try:
        check(reader)
    except UnsupportedError as error:
        raise explained(error, method, reader) from None


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
