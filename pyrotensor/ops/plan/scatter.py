"""Random factors, from which a chain sets out."""

import numpy as np

from pyrotensor.ops.plan.chain import PRECISION, Chain


def scatter(chain: Chain, lifted: bool) -> None:
    """Their product is as large as the noise. If they are `lifted` off zero, they can take main effects."""
    learned = {parents.child: parents for parents in chain.plan.parents}
    for each, product in chain.plan.products:
        variance = 1 / chain.states[each][:, PRECISION].mean() if each.noise else each.spread
        std = (variance / product.latents[0].table.d) ** (0.5 / len(product.latents))
        for k, latent in enumerate(product.latents):
            rows = latent.table.within(chain.values)
            rows[:] = chain.rng.normal(0, std, rows.shape)
            if lifted and latent is not product.core:
                rows[:] = abs(rows) * (1 if k else chain.rng.choice([-1, 1]))
            if (parents := learned.get(latent)) and parents.shift is not None:
                parents.sharing.within(chain.values)[1][:] = rows.mean(0)
            if parents and parents.shape is not None and latent.precision:
                latent.precision.within(chain.values)[:] = np.eye(latent.table.d).ravel() / std**2
    chain.moved()


def redraw_component(chain: Chain) -> None:
    """One column of each table, which starts small beside the others."""
    for _, product in chain.plan.products:
        column = chain.rng.integers(product.latents[0].table.d)
        for latent in product.latents:
            rows = latent.table.within(chain.values)
            rows[:, column % rows.shape[1]] = chain.rng.normal(0, rows.std() / 2, len(rows))
    chain.moved()
