"""The stage that fits a run's detectors."""

from experiments.runs.results import format_1_is_intact
from experiments.runs.run import Run
from experiments.runs.stores import hook_names
from probes.acting.calibration import fit_detectors
from probes.acting.detector import FILE, read_detectors, save_detectors
from probes.fitting.probe import Probe
from wack_lens.hashing import digest


def make_detectors(run: Run) -> dict[str, Probe]:
    """The calibrated probes that `Detector.load` reads."""
    record, labels = run.record, run.answered()
    chosen = [run.options[name] for name in ("hooks", "layers", "store_dtype", "kinds")]
    inputs = digest(run.labels_fingerprint(), chosen, repr(run.protocol))
    from_format_1 = not record.stamp("detectors") and (run.folder / FILE).exists()
    if not (format_1_is_intact(record, labels) if from_format_1 else record.is_current("detectors", inputs)):
        rows = {name: found for name in labels.settings if (found := run.probed_rows(name))}
        stores = {name: run.store(name) for name in rows}
        names = hook_names(record, run.means, next(iter(stores.values()))) if stores else []
        probes = fit_detectors(
            labels, rows, stores, names, run.seed, run.means.probe_device, run.means.progress
        )
        record.begin("detectors")
        save_detectors(
            run.folder, probes, {"inputs": inputs, "model": record.data["model"], "chat": run.options["chat"]}
        )
        record.finish("detectors", inputs, [FILE])
    return read_detectors(run.folder)[0]
