"""What a fit does when no method is named."""
