"""Where a fit starts. `start.py` chooses among the other files, and `streaming.py` starts a stream."""
