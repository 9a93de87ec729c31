"""The kinds of variable that a table may hold side by side, and how they are read from its values."""
