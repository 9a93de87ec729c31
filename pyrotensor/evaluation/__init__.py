"""Holding rows out, scoring predictions of them, and the check that every fit gets. It knows no method."""
