"""Starts, momentum and pruning: what takes the sweeps to a good optimum soon."""
