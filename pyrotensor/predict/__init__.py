"""What a fit says about some rows."""
