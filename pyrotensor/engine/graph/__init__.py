"""The factor graph that is read from a model's record, and the one sweep over it."""
