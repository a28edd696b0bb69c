from .answering.calibration import calibrate
from .answering.repairs import train_repair
from .answering.replies import Reply, ask
from .finding import Finding
from .pipeline import probe_sweep
from .runs.compute import Compute
from .runs.run import Run
from .studies.runner import run_study

__all__ = [
    "Compute",
    "Finding",
    "Reply",
    "Run",
    "ask",
    "calibrate",
    "probe_sweep",
    "run_study",
    "train_repair",
]
