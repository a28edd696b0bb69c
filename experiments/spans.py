"""The span detector's jobs, from files to files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.report.spans import PUBLISHED, show_scores, show_spans, write_spans
from experiments.report.terminal import say, show_files
from experiments.runs.compute import Compute
from experiments.runs.options import DEFAULT_MODEL
from probes.spans.backend import STATES, Backend, open_backend
from probes.spans.detector import SpanDetector, sample_to_check
from probes.spans.entailment.backend import DEFAULT_MODEL as DEFAULT_ENTAILMENT_MODEL
from probes.spans.entailment.encoder import Encoder
from probes.spans.evaluation.held_out import hold_out
from probes.spans.evaluation.predictions import DETECTOR, check_splits, make_folds, predict
from probes.spans.evaluation.scores import score_methods
from probes.spans.fit import check_types
from probes.spans.storage import BUILTIN, FILE, file_of, read_detector
from probes.sweeps.results import write_csv
from taxonomy import Sample, Span, Taxonomy, read_samples
from taxonomy.files import FORMAT_VERSION
from wack_lens.errors import WackError
from wack_lens.files import locked, read_toml, write_text
from wack_lens.hashing import digest
from wack_lens.models.tokens import MAX_CHARACTERS
from wack_lens.workers import Workers


@dataclass(frozen=True)
class Request:
    data: Sequence[Path]
    model: str | None
    revision: str | None
    dtype: str | None
    layers: Sequence[int]
    window: int | None
    taxonomy: Path | None
    seed: int
    out: Path
    backend: str

    def read(self) -> tuple[list[Sample], Taxonomy]:
        samples = [sample for path in self.data for sample in read_samples(path)]
        taxonomy = Taxonomy.from_toml(self.taxonomy) if self.taxonomy else Taxonomy()
        check_types(samples, taxonomy)
        return samples, taxonomy

    def open(self, compute: Compute) -> tuple[Workers | Encoder, Backend]:
        name = self.model or (DEFAULT_MODEL if self.backend == STATES else DEFAULT_ENTAILMENT_MODEL)
        model = _load_model(compute, self.backend, name, self.revision, self.dtype)
        return model, open_backend(self.backend, model, self.layers or None, self.window)


def train(compute: Compute, request: Request) -> None:
    samples, taxonomy = request.read()
    path = request.out / FILE
    with locked(path):
        header = read_detector(path)[1] if path.exists() else None
        if header and header.get("backend", STATES) != request.backend:
            raise WackError(f"{path} was trained with another --backend; choose another --out.")
        model, backend = request.open(compute)
        used = [sample.model_dump(mode="json") for sample in samples if sample.split != "test"]
        layers = backend.settings["layers"]
        # A model is known by its weights, so it keeps the name that it had when the detector was saved.
        place = {key: header["model"][key] for key in ("name", "revision")} if header else {}
        inputs = digest(backend.settings["model"] | place, used, layers, request.window, request.seed)
        if header:
            detector = SpanDetector.load(path, model)
            if detector.inputs != inputs:
                raise WackError(f"{path} was trained with other samples or options; choose another --out.")
        else:
            chosen: dict[str, Any] = {"layers": layers, "window": request.window, "seed": request.seed}
            chosen |= {"taxonomy": taxonomy, "device": compute.probe_device, "progress": compute.progress}
            detector = SpanDetector.train(model, samples, request.out, backend=request.backend, **chosen)
            detector.inputs = inputs
            detector.save(path)
    best = next(trial for trial in detector.fitted.trials if trial["chosen"])
    say(
        f"Chosen on validation rows: {', '.join(best['blocks'])}.",
        f"There it has example F1 {100 * best['example_f1']:.1f} and span F1 {100 * best['span_f1']:.1f}, "
        "which the choosing flatters; `spans evaluate` scores the test split.",
    )
    show_files(request.out)


def evaluate(
    compute: Compute, request: Request, folds: int | None, saved: Path | None, held_out: Sequence[str]
) -> None:
    samples, taxonomy = request.read()
    out, seed = request.out, request.seed
    if folds is None:
        check_splits(samples, training=saved is None)
    with locked(out / FILE):
        detector = _load(compute, saved, request.model, request.dtype) if saved else None
        backend = detector.backend if detector else request.open(compute)[1]
        if detector:
            detector.scope.warn_outside([sample for sample in samples if sample.split == "test"])
            detector.scope.warn_seen([sample for sample in samples if sample.split == "test"])
        with backend.read(samples, out, compute.progress) as readings:
            splits = make_folds(readings, folds, seed)
            if held_out:
                table = hold_out(backend, readings, splits, held_out, taxonomy, seed, compute.probe_device)
                write_csv(table, out / "held_out.csv")
                say(table.round(3).to_string(index=False))
                return show_files(out)
            given = detector.fitted if detector else None
            found, trials = predict(
                backend, readings, splits, seed, given, compute.probe_device, compute.progress
            )
            table = score_methods(readings, found, seed)
        tested = sorted(found[DETECTOR])
        _write_predictions(
            out / "predictions.jsonl", [samples[n] for n in tested], [found[DETECTOR][n] for n in tested]
        )
        write_csv(trials.assign(blocks=trials["blocks"].str.join(" ")), out / "validation.csv")
        write_csv(table, out / "scores.csv")
    show_scores(table)
    if any(sample.dataset == "ragtruth" for sample in samples):
        say(f"Published on RAGTruth's 2,700 test samples (example / span F1): {PUBLISHED}.")
        if folds:
            say(f"These are {folds} folds over source documents, which is not the published protocol.")
    show_files(out)


def samples_to_check(
    data: Path | None,
    contexts: Sequence[str],
    files: Sequence[Path],
    question: str | None,
    answer: str | None,
) -> list[Sample]:
    if data is not None and not (contexts or files or question or answer):
        return read_samples(data)
    if data is not None or answer is None or not (contexts or files):
        raise WackError("Give either --data, or --answer with --context or --context-file.")
    passages = list(contexts)
    for path in files:
        try:
            with path.open(encoding="utf-8-sig") as file:
                passages.append(file.read(MAX_CHARACTERS + 1))  # one too many, which tokenising refuses
        except UnicodeDecodeError:
            raise WackError(f"{path} is not UTF-8 text.") from None
    return [sample_to_check(passages, answer, question)]


def detect(
    compute: Compute,
    samples: list[Sample],
    detector: Path,
    is_default: bool,
    model: str | None,
    dtype: str | None,
    labels: Path | None,
    label_model: str | None,
    output: Path | None,
    html: Path | None,
) -> None:
    """`is_default` says that the user named no detector, so that the built-in one may stand in."""
    tables = read_toml(labels) if labels else {}
    if labels and (
        set(tables) - {"examples"} != {"labels"} or not all(isinstance(v, dict) for v in tables.values())
    ):
        raise WackError(f"{labels} must hold a [labels] table of descriptions, and may hold [examples].")
    for path in filter(None, (output, html)):
        path.parent.mkdir(parents=True, exist_ok=True)
    if is_default and not file_of(detector).exists():
        detector = Path(BUILTIN)
    loaded = _load(compute, detector, model, dtype, label_model)
    if loaded.scope.sets:
        say(f"Detector: {detector}, {loaded.scope.describe()}.", "")
    found = loaded.detect(samples, **tables, progress=len(samples) > 1)
    if output:
        _write_predictions(output, samples, found)
    if html:
        write_spans(html, samples, found)
    if len(samples) == 1 or not (output or html):
        for sample, spans in zip(samples, found, strict=True):
            show_spans(sample.answer, spans)
            say("")
    say(f"{sum(map(len, found)):,} wrong spans in {sum(map(bool, found)):,} of {len(samples):,} answers.")


def _load(
    compute: Compute, path: Path, model: str | None, dtype: str | None, label_model: str | None = None
) -> SpanDetector:
    header = read_detector(path)[1]
    name, revision = (model, None) if model else (header["model"]["name"], header["model"]["revision"])
    loaded = _load_model(compute, header.get("backend", STATES), name, revision, dtype)
    return SpanDetector.load(path, loaded, device=compute.device, label_model=label_model)


def _load_model(
    compute: Compute, backend: str, name: str, revision: str | None, dtype: str | None
) -> Workers | Encoder:
    if backend == STATES:
        return compute.load(name, revision, dtype)
    if compute.workers is not None or compute.ray_address is not None:
        raise WackError(
            "The entailment back end runs in this process; leave out --workers and --ray-address."
        )
    return Encoder(
        name,
        revision,
        device=compute.device,
        dtype=dtype,
        batch_tokens=compute.batch_tokens,
        trust_remote_code=compute.trust_remote_code,
    )


def _write_predictions(path: Path, samples: Sequence[Sample], found: Sequence[Sequence[Span]]) -> None:
    rows = (
        {
            "answer": sample.answer,
            "spans": [span.model_dump(exclude={"label"}) for span in spans],
            "format_version": FORMAT_VERSION,
        }
        for sample, spans in zip(samples, found, strict=True)
    )
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
