from .runs.compute import Compute
from .runs.pipeline import probe_sweep
from .runs.run import Run

__all__ = ["Compute", "Run", "probe_sweep"]
