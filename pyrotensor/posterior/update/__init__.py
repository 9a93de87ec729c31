"""Taking in more rows."""
