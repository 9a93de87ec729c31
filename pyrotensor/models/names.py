"""Sites' names that Pyro's autoguides can hold.

An autoguide keeps the parameters of the site `a.b` as the attribute `b` of its attribute `a`, which leaves no
room for those of the site `a`. Every learned prior has such a pair, users' priors included, and programs and
saved files know the sites by those names. So the names stay, and only an autoguide gets them without a dot.
"""

import itertools
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from pyro.infer.autoguide.guides import prototype_hide_fn
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK
from torch.distributions import biject_to

from pyrotensor.errors import UnsupportedError

DOT = "\N{ONE DOT LEADER}"


class Attribute(str):
    """A name with no dot among its characters, which equals the dotted one, and hashes and prints as that."""

    def __new__(cls, name: str) -> Self:
        return super().__new__(cls, name.replace(".", DOT))

    def __str__(self) -> str:
        return self.replace(DOT, ".")

    def __repr__(self) -> str:
        return repr(str(self))

    def __hash__(self) -> int:
        return hash(str(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class _AsAttributes(Messenger):
    site = ""  # the latest

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if isinstance(exception[1], NotImplementedError) and "Cannot transform" in str(exception[1]):
            raise UnsupportedError(
                f"site {self.site!r}: its prior has no density for an autoguide to follow. Hide it from that "
                "by poutine.block, or use pt.infer.SVI(guide=), which leaves it to the model's own guide"
            ) from None

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        self.site = msg["name"]
        if "." in msg["name"]:
            msg["name"] = Attribute(msg["name"])

    def _pyro_post_sample(self, msg: Any) -> None:
        within = itertools.takewhile(lambda handler: not _is_autoguides(handler), reversed(_PYRO_STACK))
        is_hidden = any(isinstance(handler, BlockMessenger) and handler.hide_fn(msg) for handler in within)
        if not (is_hidden or prototype_hide_fn(msg) or msg["fn"].support.is_discrete):
            biject_to(msg["fn"].support)  # as the autoguide will, once it is too late to name the site


def names_for_autoguides() -> AbstractContextManager[Any]:
    """Around a model. It does nothing unless an autoguide is running that to find its sites."""
    return _AsAttributes() if any(map(_is_autoguides, _PYRO_STACK)) else nullcontext()


def _is_autoguides(handler: Messenger) -> bool:
    return isinstance(handler, BlockMessenger) and handler.hide_fn is prototype_hide_fn
