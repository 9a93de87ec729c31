"""What the handlers are made of: the record of a model, its latents, its graph, its starts and streams."""
