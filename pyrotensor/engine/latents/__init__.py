"""One file for each kind of latent: its belief, its prior's messages, and its guide."""
