"""The loops that numba compiles, and the choice of when to use them."""
