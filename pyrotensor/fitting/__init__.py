"""Running a method: the driver, restarts, checkpoints and warnings."""
