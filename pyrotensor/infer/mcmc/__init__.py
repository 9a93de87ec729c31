"""What the samplers share: their chains, the summary of their draws, and R-hat."""
