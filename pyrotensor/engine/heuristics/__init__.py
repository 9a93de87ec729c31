"""What is wrapped around a rule: momentum, pruning, shorter steps, and the search for a kernel."""
