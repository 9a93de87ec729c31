"""A model as flat arrays, and the Markov chains that compiled loops run on those."""
