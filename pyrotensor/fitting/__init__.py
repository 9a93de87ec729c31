"""From a call of `pt.fit` to its posterior. `driver.py` tells the story of one fit."""
