"""The algebra of a density's expansion in a basis."""
