from .fitting.files import load_probes, save_probes
from .fitting.probe import Probe
from .guard.detection.detector import Detector
from .guard.repair.learned import Repair
from .guard.repair.steering import Steering
from .plots.layers import plot_layers, plot_panel
from .plots.maps import plot_map
from .spans.detector import SpanDetector
from .sweeps.results import Results
from .sweeps.user_labels import sweep
from .sweeps.wack_labels import rows_to_probe, sweep_labels

__all__ = [
    "Detector",
    "Probe",
    "Repair",
    "Results",
    "SpanDetector",
    "Steering",
    "load_probes",
    "plot_layers",
    "plot_map",
    "plot_panel",
    "rows_to_probe",
    "save_probes",
    "sweep",
    "sweep_labels",
]
