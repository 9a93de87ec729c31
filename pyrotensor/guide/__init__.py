"""The guide that is derived from a model's sites."""
