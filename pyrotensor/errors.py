"""The exceptions and the warning."""

from collections.abc import Iterable, Sequence

MOST_RUNS = 1000  # chains, starts or repeats of one fit
MOST_DRAWN = 2**29  # numbers, which take 4 GiB


class DataError(ValueError):
    """Bad input: a table, a file, an option or a saved posterior."""


class UnsupportedError(ValueError):
    """A model that the chosen inference method cannot interpret."""

    sites: Sequence[str] = ()  # at fault
    line: object = None  # of the user's program, if it is not that of a site's own statement


class FitWarning(UserWarning):
    """A result that needs a second look."""


def unknown(what: str, given: object, valid: Iterable[object]) -> DataError:
    """The error for a misspelt name, which lists the valid ones."""
    return DataError(f"unknown {what} {given!r}; choose from {', '.join(map(repr, valid))}")


def unsupported(sites: str | Iterable[str], reason: str, line: object = None) -> UnsupportedError:
    """The error for a site, or several, that a method cannot interpret."""
    names = [sites] if isinstance(sites, str) else sorted(sites)
    error = UnsupportedError(f"site{'s' * (len(names) > 1)} {', '.join(map(repr, names))}: {reason}")
    error.sites, error.line = names, line
    return error


def require_count(name: str, value: object, most: int | None = None) -> int:
    """Return `value` as an int, if it is a whole number of at least 1."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < 1:
        raise DataError(f"{name} must be a whole number of at least 1, not {value!r}")
    if most is not None and value.__index__() > most:
        raise DataError(f"{name} is {value.__index__():,}, and the limit is {most:,}")
    return int(value.__index__())


def require_draws(draws: int, size: int) -> None:
    """Refuse more `draws` of `size` numbers each than memory would hold."""
    if draws * size > MOST_DRAWN:
        raise DataError(
            f"{draws:,} draws of {size:,} numbers would need {draws * size * 8 / 2**30:,.1f} GiB, and "
            f"the limit is {MOST_DRAWN * 8 // 2**30} GiB: ask for fewer at a time"
        )


def require_positive(name: str, value: object) -> float:
    """Return `value` as a float, if it is finite and above 0."""
    if isinstance(value, bool) or not hasattr(value, "__float__") or not 0 < value.__float__() < float("inf"):
        raise DataError(f"{name} must be a positive number, not {value!r}")
    return float(value.__float__())


def require_share(meaning: str, value: object) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__") or not 0 <= value.__float__() < 1:
        raise DataError(f"{meaning}, from 0 to below 1, not {value!r}")
    return float(value.__float__())


def require_seed(seed: object) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed.__index__() < 2**63:
        raise DataError(f"seed must be a whole number from 0, not {seed!r}")
    return int(seed.__index__())
