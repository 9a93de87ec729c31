"""What every kind of latent answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, cast

import torch
from torch import Tensor

from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import reshaped_site
from pyrotensor.errors import unsupported
from pyrotensor.ops.gaussian import Message, product
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Entries, Reach

if TYPE_CHECKING:
    from pyrotensor.engine.latents.gaussian_belief import GaussianBelief

Natural = tuple[Tensor, Tensor]  # natural parameters, which add up where densities multiply
Parameter = Callable[..., Tensor]  # one of the guide's, by its key and its constraint


class Dependence(NamedTuple):
    """A child's log density at a parent's value: the sum of `terms`, over all processes if `sharded`.

    `approximate` terms are nearly the same and far quicker, and may serve a sampler's proposal.
    For a precision, the `tangent` is the shape and the rate of a Gamma with the same slope at its mean.
    """

    terms: Callable[[Tensor], Iterable[Tensor]]
    sharded: bool = False
    approximate: Callable[[Tensor], Iterable[Tensor]] | None = None
    tangent: Callable[[], Natural] | None = None


class Coordinates(NamedTuple):
    """A latent as a `function` of standard normal noise of some `shape`.

    That gives its value, and the log of its prior over the density that such noise gives it.
    """

    shape: tuple[int, ...]
    function: Callable[[Tensor], tuple[Tensor, Tensor]]


class Child(Protocol):
    """A prior or a likelihood, as a latent that it depends on sees it."""

    def message_to(self, parent: str, beliefs: Known) -> Any:
        """What to add to the parent's natural parameters, or None where the two are not conjugate."""

    def dependence_on(self, parent: str, beliefs: Known) -> Dependence:
        """The expected log density, which serves any parent."""


class Role(NamedTuple):
    """What the model does with a latent, and the belief that the handlers' start gave it, if any."""

    multiplied: bool
    curved: bool
    is_noise: bool
    warmed: Belief | None


class Latent:
    """One latent site with its prior. `parents` are the latents that the prior depends on.

    `lacks` gives the reason for each thing that this kind cannot offer a method: "messages", a "conditional"
    to draw from, a "gradient", an "expectation" of the log density under its belief, or its "shards"
    in several processes.
    """

    lacks: Mapping[str, str] = {}
    is_tied = False  # its prior ties its rows to each other
    over_time = False  # its rows are the knots of a process
    turns = True  # a change of basis that mixes its columns leaves it in its family
    reach = Reach()  # of a draw by slice sampling

    def __init__(self, site: Site) -> None:
        self.site, self.name, self.shape, self.parents = site, site.name, site.shape, site.parents

    def require(self, ability: str) -> None:
        if ability in self.lacks:
            raise unsupported(self.name, self.lacks[ability])

    def prior(self, beliefs: Known) -> Belief:
        """The belief before any data, given the parents'."""
        raise NotImplementedError

    def later_prior(self, beliefs: Known, first: int) -> Belief:
        """That of the rows from the `first` on."""
        return self.prior(beliefs).take(slice(first, None))

    def matching(self, belief: Belief, beliefs: Known) -> Belief:
        """The belief of this kind's family that has the moments of another."""
        return belief

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        """The belief that has the moments of a sampler's `draws`."""
        raise NotImplementedError

    def update(self, beliefs: Known, children: Sequence[Child]) -> Belief:
        """The belief of a latent that is in no predictor: its prior, times what its children say."""
        raise NotImplementedError

    def draw(self, beliefs: Known, children: Sequence[Child], random: Random) -> Belief:
        """The same latent's next value in a Gibbs sampler."""
        raise NotImplementedError

    def adapting(self) -> Self:
        """This latent for one long chain, whose draws may learn how far to look."""
        adapting = copy(self)
        adapting.reach = Reach(adapts=True)
        return adapting

    def divergence(self, beliefs: Known) -> Tensor:
        """KL(belief || prior), averaged over the parents."""
        raise NotImplementedError

    def message_to(self, parent: str, beliefs: Known) -> Any:
        return None

    def is_conjugate_to(self, parent: str) -> bool:
        """Whether `message_to` has one for it."""
        return False

    def dependence_on(self, parent: str, beliefs: Known) -> Dependence:
        raise NotImplementedError

    def coordinates(self, beliefs: Known) -> Coordinates | None:
        """Those in which a sampler that follows gradients should move it, unless its own will do."""
        return None

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        """The guide's distribution, given its draws of the earlier sites."""
        raise NotImplementedError

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        """Narrow, and away from zero: a vague start collapses."""
        return role.warmed or self.prior(beliefs)


class Shared(Latent):
    """A latent that may be a parameter of a likelihood, for which a stream adds up natural parameters."""

    before: Any = None  # the belief that stands in the prior's place, if any

    def natural(self, belief: Belief) -> Natural:
        raise NotImplementedError

    def from_natural(self, natural: Natural) -> Belief:
        raise NotImplementedError

    def given(self, belief: Belief) -> Self:
        """This latent, with `belief` for its prior."""
        given = copy(self)
        given.before = self.matching(belief, {})
        return given


class Blocks(Latent):
    """A latent that may be in a predictor. Its belief is `rows` independent Gaussians of `d` numbers.

    Its prior may be moved by a `design` times the latent `regressor`.
    """

    selects = False  # its prior switches numbers off
    is_gaussian = False
    design: Any

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.block_dims, (self.rows, self.d) = site.block_dims, site.blocks
        _, self.design, coefficients = site.regression.args if site.regression else (None, None, None)
        self.regressor = reshaped_site(coefficients) or ""

    def belief(self, beliefs: Known) -> "GaussianBelief":
        return cast("GaussianBelief", beliefs[self.name])

    def is_conjugate_to(self, parent: str) -> bool:
        return parent == self.regressor

    def moved(self, belief: Belief, step: Tensor) -> Belief:
        """Its belief, once the regression has moved each row's prior by its `step`."""
        return belief

    def message(self, beliefs: Known) -> Message:
        """The Gaussian that stands for the prior of each block."""
        raise NotImplementedError

    def curvature(self, beliefs: Known) -> Tensor:
        """A precision for each block, by which a step of the prior's mean does not overshoot."""
        return self.message(beliefs).precision

    def combine(self, evidence: Message | None, beliefs: Known) -> "GaussianBelief":
        """The belief: this prior times `evidence`, the product of all other messages."""
        raise NotImplementedError

    def draw_given(
        self, evidence: Message | None, entries: Sequence[Entries], beliefs: Known, random: Random
    ) -> Belief:
        """A Gibbs sampler's next value, given that and any `entries` whose likelihood is not Gaussian."""
        raise NotImplementedError

    def prior(self, beliefs: Known) -> "GaussianBelief":
        return self.combine(None, beliefs)

    def update(self, beliefs: Known, children: Sequence[Child]) -> Belief:
        return self.combine(product([child.message_to(self.name, beliefs) for child in children]), beliefs)

    def draw(self, beliefs: Known, children: Sequence[Child], random: Random) -> Belief:
        evidence = product([child.message_to(self.name, beliefs) for child in children])
        return self.draw_given(evidence, (), beliefs, random)

    def steady(self) -> Self:
        """This latent, such that `combine` keeps its present `message`."""
        return self

    def tied_to(self, rows: Tensor) -> Tensor:
        """The rows of a table that must be updated with these."""
        return torch.arange(self.rows, device=rows.device) if self.is_tied else rows

    def take(self, rows: Tensor) -> Self:
        """Some rows of a table."""
        taken = copy(self)
        taken.rows, taken.shape = len(rows), torch.Size([len(rows), *self.shape[1:]])
        taken.design = self.design and self.design.take(rows)
        return taken


def detached(tensor: Tensor) -> Tensor:
    """One of a guide's tensors, as a belief holds it."""
    return tensor.detach().to(torch.float64, copy=True)
