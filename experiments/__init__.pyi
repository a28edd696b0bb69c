from .finding import Finding
from .guard.calibration import calibrate
from .guard.repairs import train_repair
from .guard.replies import Reply, ask
from .pipeline import probe_sweep
from .runs.compute import Compute
from .runs.config import RunConfig
from .runs.run import Run
from .studies.runner import run_study

__all__ = [
    "Compute",
    "Finding",
    "Reply",
    "Run",
    "RunConfig",
    "ask",
    "calibrate",
    "probe_sweep",
    "run_study",
    "train_repair",
]
