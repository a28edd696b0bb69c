"""`Run`: questions, labels, activations and probes, each made once and kept in one folder."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from experiments.runs.compute import Compute
from experiments.runs.record import QUESTION_OPTIONS, run_names, settle, write_record
from probes.acting.calibration import fit_detectors
from probes.acting.detector import FILE as DETECTOR_FILE
from probes.acting.detector import read_detectors, save_detectors
from probes.fitting.files import Probe, load_probes, save_probes
from probes.sweeps.results import PREDICTION_COLUMNS, Results, read_csv, write_csv
from probes.sweeps.wack_labels import rows_to_probe, sweep_labels
from wack_lens.errors import WackError
from wack_lens.files import drop_journal, journal, locked
from wack_lens.hashing import digest
from wack_lens.labels.labelling import add_answers, label
from wack_lens.labels.rows import LabelRow, Labels
from wack_lens.labels.states import collect_answers
from wack_lens.prompts.settings import Setting
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.protocol import Protocol
from wack_lens.questions import Question, load_questions
from wack_lens.store.reader import Store
from wack_lens.workers import Workers


class Run:
    """Use it in a `with` block, which holds the folder's lock.

    `options` are the command line's (model, questions, limit, settings, protocol, seed, ...). Those left
    out come from the folder if it has them. One that contradicts the folder is an error.
    Each stage is read from its file if that exists, so the model loads only when there is work for it.
    The public members are `folder`, `options`, `protocol`, `seed`, `labels`, `store`, `results` and `close`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, compute: Compute | None = None, **options: Any
    ) -> None:
        self.folder = Path(folder)
        self.loaded: Workers | None = None  # the caller's copy of the model, already checked
        self._stores: dict[str, Store] = {}
        with ExitStack() as stack:
            self.compute = compute or Compute()
            if compute is None:
                stack.callback(self.compute.close)
            stack.enter_context(locked(self.folder / "run.json"))
            self.record = settle(self.folder, options)
            self.options: dict[str, Any] = self.record["options"]
            self.protocol = Protocol(**self.options["protocol"])
            self.seed: int = self.options["seed"]
            if options.get("questions") is not None and "imported" not in self.record:
                self._questions  # noqa: B018 (a changed file is refused now, not mixed in later)
            self._stack = stack.pop_all()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def labels(self) -> Labels:
        path = self.folder / "labels.jsonl"
        if path.exists():
            drop_journal(path)
            labels = Labels.load(path)
            if stray := set(labels.settings) - set(self.options["settings"]):
                known = ", ".join(self.options["settings"])
                raise WackError(f"{path} has rows under the setting {min(stray)!r}; the run has {known}.")
            return labels
        if "imported" in self.record:
            return Labels.load(self.folder / "imported.jsonl")
        questions, workers = self._questions, self.workers()
        settings = [Setting(name, template) for name, template in self.options["settings"].items()]
        common: dict[str, Any] = {
            "protocol": self.protocol,
            "seed": self.seed,
            "progress": self.compute.progress,
        }
        return label(
            workers, questions, settings, shots=self.shots, chat=self.options["chat"], path=path, **common
        )

    def answered(self) -> Labels:
        """The labels, with the model's own answers added if they were imported without any."""
        path = self.folder / "labels.jsonl"
        if "imported" in self.record and not path.exists():
            before = self.labels
            self.labels = add_answers(
                self.workers(), before, self.protocol, self.seed, path, self.compute.progress
            )
            vars(self).pop("labels_fingerprint", None)
            if changed := sum(old.label != new.label for old, new in zip(before, self.labels, strict=True)):
                warnings.warn(f"The model's own answers changed {changed:,} imported labels.", stacklevel=2)
        return self.labels

    def store(self, setting: str) -> Store:
        """The states of the rows that will be probed, or of all answered rows if those are too few."""
        rows = rows_to_probe(self.answered(), setting, protocol=self.protocol, seed=self.seed)
        return self.collect(
            setting, rows or [r for r in self.labels.under(setting).values() if r.tokens is not None]
        )

    @cached_property
    def results(self) -> Results:
        """The sweep of every setting that has enough rows."""
        files = [self.folder / name for name in ("results.csv", "probes.safetensors", "predictions.csv")]
        table, probes, predictions = files
        stores, swept = self._to_sweep
        if all(map(Path.exists, files)) and self.record.get("swept", {}).get("inputs") == swept:
            drop_journal(table)
            return Results(
                Results.load(table).table,
                probes=load_probes(probes),
                predictions=read_csv(predictions, PREDICTION_COLUMNS),
                skipped=self.record["swept"]["skipped"],
            )
        how = digest(swept, self.options["classifier"], self.options["solver"])
        with journal(table, "") as parts:
            options = {**self.sweep_options, "protocol": self.protocol, "seed": self.seed}
            results = sweep_labels(self.labels, stores, checkpoints=parts / how, **options)
            self.record.pop("swept", None)
            write_record(self.folder, self.record)
            save_probes(results.probes, probes)
            write_csv(results.predictions, predictions)
            results.save(table)
            self.record["swept"] = {"inputs": swept, "skipped": results.skipped}
            write_record(self.folder, self.record)
        return results

    @cached_property
    def detectors(self) -> dict[str, Probe]:
        """The calibrated probes that `Detector.load` reads."""
        stores, swept = self._to_sweep
        if not (self.folder / DETECTOR_FILE).exists() or read_detectors(self.folder)[1]["inputs"] != swept:
            where, progress = self.compute.probe_device, self.compute.progress
            probes = fit_detectors(self.labels, stores, self.protocol, self.seed, where, progress)
            info = {"inputs": swept, "model": self.record["model"], "chat": self.options["chat"]}
            save_detectors(self.folder, probes, info)
        return read_detectors(self.folder)[0]

    @cached_property
    def _to_sweep(self) -> tuple[dict[str, Store], str]:
        """The stores of the settings that have enough rows, and a fingerprint of those and the labels."""
        labels = self.answered()
        probed = (
            n for n in labels.settings if rows_to_probe(labels, n, protocol=self.protocol, seed=self.seed)
        )
        stores = {name: self.store(name) for name in probed}
        contents = {name: store.info["content"] for name, store in stores.items()}
        return stores, digest(self.labels_fingerprint, contents)

    @property
    def missing(self) -> list[tuple[str, str]]:
        """The settings and labels whose files an import lacked. A missing class is not a class of 0."""
        return [(setting, label) for setting, label in self.record.get("imported", {}).get("missing", [])]

    @property
    def title(self) -> str:
        return " on ".join(run_names(self.options))

    @property
    def sweep_options(self) -> dict[str, Any]:
        chosen = {name: self.options[name] for name in ("classifier", "solver")}
        return {**chosen, "device": self.compute.probe_device, "progress": self.compute.progress}

    @cached_property
    def labels_fingerprint(self) -> str:
        return digest(
            sorted((row.id, row.setting, row.label, row.prompt, row.generation or "") for row in self.labels)
        )

    @property
    def shots(self) -> list[Shot]:
        listed = self.options["shots"]
        return load_shots() if listed is None else [Shot(**shot) for shot in listed]

    @cached_property
    def _questions(self) -> list[Question]:
        source = self.options["questions"]
        questions = load_questions(
            source, seed=self.seed, **{name: self.options[name] for name in QUESTION_OPTIONS}
        )
        fingerprint = digest(sorted((q.id, q.question, q.answers, q.relation or "") for q in questions))
        found = {"count": len(questions), "fingerprint": fingerprint}
        if self.record.setdefault("questions", found) != found:
            raise WackError(
                f"{self.folder} was made with other questions than {source} holds; choose another --out."
            )
        return questions

    def workers(self) -> Workers:
        """The model, checked against the one that began the run."""
        if self.loaded is not None:
            return self.loaded
        options = self.options
        workers = self.compute.load(options["model"], options["revision"], options["dtype"])
        began = self.record.setdefault("model", workers.identity)
        for key in ("weights", "processed_weights", "dtype", "bos"):
            if began.get(key, workers.identity[key]) != workers.identity[key]:
                raise WackError(
                    f"{options['model']} is not the model that began {self.folder}: {key} was {began[key]} "
                    f"and is {workers.identity[key]}; choose another --out."
                )
        self.record["model"] = {**workers.identity, **began}
        options["dtype"] = workers.identity["dtype"]
        # Now, so that a wrong hook or layer is found before hours of labelling.
        workers.call(lambda engine, _: engine.adapter.hook_names(options["hooks"], options["layers"]), None)
        write_record(self.folder, self.record)
        return workers

    def collect(self, name: str, rows: Iterable[LabelRow]) -> Store:
        if name not in self._stores:
            path, options = self.folder / f"{name}.h5", self.options
            if path.exists():
                store = Store.open(path)
                drop_journal(path)
            else:
                chosen = {
                    "hooks": options["hooks"],
                    "layers": options["layers"],
                    "dtype": options["store_dtype"],
                }
                store = collect_answers(self.workers(), rows, path, **chosen, progress=self.compute.progress)
            self._stores[name] = self._stack.enter_context(store)
            if store.info["model"]["weights"] != self.record["model"].get("weights"):
                raise WackError(f"{path} was collected from another model than this run's.")
        return self._stores[name]
