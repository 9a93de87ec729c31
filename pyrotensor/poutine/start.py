"""The first beliefs: the priors, and for products of latents a random start and a warm-up."""

import os
from dataclasses import replace

import torch

from pyrotensor.errors import DataError
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.families import GaussianBelief
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.noise import GaussianNoise
from pyrotensor.poutine.surrogate import surrogate

K = dict(warm=5, prec=10.0, lo=0.0, hi=1.0)


def start(graph: Graph, state: State) -> None:
    beliefs = state.beliefs
    new = [name for name in graph.latent if name not in beliefs]
    for name, site in graph.latent.items():
        if name in new:
            prior = graph.gaussians.get(name)
            beliefs[name] = graph.precisions[name] if prior is None else prior.combine(prior.message(beliefs))
    products = {name for site in graph.observed for term in site.linear.products() for name in term.axes}
    generator = torch.Generator().manual_seed(state.seed)
    for name in (name for name in new if name in products):
        belief = beliefs[name]
        noise = torch.rand(belief.mean.shape, generator=generator, dtype=torch.float64, device="cpu").to(
            belief.mean
        )
        beliefs[name] = GaussianBelief(
            belief.mean + (K["lo"] + (K["hi"] - K["lo"]) * noise) * belief.variance.sqrt(), belief.covariance
        )
    if products.intersection(new):
        warm_up(graph, state)


def warm_up(graph, state):
    beliefs = state.beliefs
    predictors = {site: site.linear.predictor(beliefs) for site in graph.observed}

    def certain(name):
        for site in graph.readers(name):
            block = site.linear.block(name, beliefs[name])
            predictors[site].replace(name, replace(block, covariance=torch.zeros_like(block.covariance)))

    for name in graph.operands:
        certain(name)
    for _ in range(K["warm"]):
        natural = {}
        for site, predictor in predictors.items():
            natural[site] = surrogate(site.noise, predictor, beliefs, 1.0)
            if isinstance(site.noise, GaussianNoise) and site.noise.parents:
                p = K["prec"] / site.noise.y.var() * site.noise.weight
                natural[site] = p, p * site.noise.y
        for name in graph.operands:
            beliefs[name] = graph.combine(
                name, beliefs, [predictors[s].message(name, *natural[s]) for s in graph.readers(name)]
            )
            certain(name)
    moments = {site: (p.mean(), p.variance()) for site, p in predictors.items()}
    graph.update_parents(beliefs, moments)
