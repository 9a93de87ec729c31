from pyrotensor.engine.starts.start import start

__all__ = ["start"]
