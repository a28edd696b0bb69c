from .finding import Finding
from .runs.compute import Compute
from .runs.pipeline import probe_sweep
from .runs.run import Run
from .studies.conduct import run_study

__all__ = ["Compute", "Finding", "Run", "probe_sweep", "run_study"]
