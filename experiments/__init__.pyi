from .finding import Finding
from .mitigation.asking import Reply, ask
from .runs.compute import Compute
from .runs.pipeline import probe_sweep
from .runs.run import Run
from .studies.conduct import run_study

__all__ = ["Compute", "Finding", "Reply", "Run", "ask", "probe_sweep", "run_study"]
