"""The inference methods, as the objects that hold their options."""

from collections.abc import Callable

from pyrotensor.engine.graph import support
from pyrotensor.errors import DataError, UnsupportedError, unknown
from pyrotensor.infer.adf import ADF
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.em import EM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.method import Method
from pyrotensor.infer.nuts import NUTS
from pyrotensor.infer.svi import SVI

__all__ = ["ADF", "CMM", "EM", "EP", "NUTS", "SVI", "Gibbs", "Method"]

METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (CMM, EP, SVI, ADF, Gibbs, NUTS, EM)}
support.CHECKS.update({name: kind.check for name, kind in METHODS.items()})  # errors list them in this order


def options_of(method: str | Method | None) -> Method | None:
    if isinstance(method, Method | None):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        raise DataError(f"method must be an object, as in {method.__name__}(), and not its class")
    if method not in list(METHODS):
        raise unknown("method", method, METHODS)
    return METHODS[method]()


def require_able(method: Method, able: Callable[[Method], bool], what: str) -> None:
    if not able(method):
        others = [name for name, kind in METHODS.items() if able(kind())]
        subject = f"{method.name} with these options" if method.name in others else method.name
        raise UnsupportedError(f"{subject} cannot {what}; {support.listed(others)} can")
