"""Reading a factor graph once into a plan, whose sweeps compiled loops then run."""
