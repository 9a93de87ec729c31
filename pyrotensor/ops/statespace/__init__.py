"""Gaussian processes as Markov chains: their transitions, the filter and the smoother."""
