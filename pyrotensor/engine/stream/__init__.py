"""Taking in a batch, and what is remembered of the earlier ones."""
