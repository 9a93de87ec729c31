"""The two effects, and the record of what a model does with its latents."""
