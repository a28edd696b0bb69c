from .acting.detector import Detector
from .acting.steering import Steering
from .fitting.saving import Probe, load_probes, save_probes
from .plots import plot_layers
from .spans.detector import SpanDetector
from .sweeps.own_labels import sweep
from .sweeps.results import Results
from .sweeps.wack_labels import rows_to_probe, sweep_labels

__all__ = [
    "Detector",
    "Probe",
    "Results",
    "SpanDetector",
    "Steering",
    "load_probes",
    "plot_layers",
    "rows_to_probe",
    "save_probes",
    "sweep",
    "sweep_labels",
]
