"""Frames and arrays to tensors: labels, values and dates as people write them."""
