"""What `spans train`, `spans evaluate` and `spans detect` do, from files to files."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from experiments.report.spans import PUBLISHED, show_scores, show_spans, write_spans
from experiments.report.terminal import show_files
from experiments.runs.compute import Compute
from experiments.runs.config import DEFAULT_MODEL
from probes.spans import detector as detectors
from probes.spans.backend import Backend
from probes.spans.detector import FILE, SpanDetector, backend_class, file_of, read_detector
from probes.spans.entailment.backend import DEFAULT_ENCODER
from probes.spans.entailment.encoder import Encoder
from probes.spans.evaluation.held_out import hold_out
from probes.spans.evaluation.predictions import DETECTOR, check_splits, make_folds, predict
from probes.spans.evaluation.scores import score_methods
from probes.spans.scope import Scope
from probes.spans.states.backend import StatesBackend
from probes.spans.tagger import check_labels
from probes.sweeps.results import write_csv
from taxonomy import Sample, Taxonomy, read_samples
from taxonomy.files import files_under, write_predictions
from wack_lens.errors import WackError
from wack_lens.files import locked, read_toml, refuse_overwrite
from wack_lens.models.tokens import MAX_CHARACTERS
from wack_lens.stamps import Stamps
from wack_lens.terminal import say
from wack_lens.workers import Workers

DEFAULT_FOLDER = Path("runs/spans")
SCORES, TRIALS, HELD_OUT, PREDICTIONS = "scores.csv", "validation.csv", "held_out.csv", "predictions.jsonl"


@dataclass(frozen=True)
class TrainingOptions:
    """The flags that `spans train` and `spans evaluate` share."""

    data: Sequence[Path]
    backend: str | None
    model: str | None
    revision: str | None
    dtype: str | None
    layers: Sequence[int]
    window: int | None
    taxonomy: Path | None
    seed: int
    out: Path

    def read(self, outputs: Sequence[str]) -> tuple[list[Sample], Taxonomy]:
        """Returns the samples and their taxonomy, unless one of the `outputs` in `out` would replace them."""
        files = [file for path in self.data for file in files_under(path)]
        refuse_overwrite([self.out / name for name in outputs], [*files, self.taxonomy])
        samples = [sample for file in files for sample in read_samples(file)]
        taxonomy = Taxonomy.from_toml(self.taxonomy) if self.taxonomy else Taxonomy()
        check_labels(samples, taxonomy)
        return samples, taxonomy

    def open_backend(self, compute: Compute) -> Backend:
        """Loads the model, and returns the back end on it."""
        model = _load_model(compute, self.backend, self.model, self.revision, self.dtype)
        backend = backend_class(self.backend, self.model)
        return backend(model, self.layers or None, self.window, device=compute.probe_device)


def train(compute: Compute, options: TrainingOptions) -> None:
    """Trains a detector in `options.out`. One that is there already is kept, and never replaced."""
    samples = detectors.training_samples(options.read([FILE])[0])
    path, stamps = options.out / FILE, Stamps(options.out)
    with locked(path):
        backend = options.open_backend(compute)
        inputs = backend.settings | {"model": backend.model_key, "seed": options.seed}
        inputs["data"] = [sample.model_dump(mode="json") for sample in samples]
        if not stamps.is_current(FILE, **inputs):
            if path.exists() and stamps[FILE].files != {FILE: None}:  # which is what a crash leaves
                changed = stamps[FILE].changed_inputs(inputs) if stamps[FILE].inputs else []
                cause = f"with other samples or options ({', '.join(changed)})" if changed else "earlier"
                raise WackError(f"{path} was trained {cause}; choose another --out.")
            answers = backend.encode(samples, options.out, compute.progress)
            tagger = backend.fit(answers, options.seed)
            with stamps.making(FILE, [FILE], **inputs):
                SpanDetector(backend, tagger, Scope.of(samples)).save(path)
    best = next(trial for trial in read_detector(path)[1]["trials"] if trial["chosen"])
    say(
        f"Chosen on validation rows: {', '.join(best['blocks'])}.",
        f"There it has example F1 {100 * best['example_f1']:.1f} and span F1 {100 * best['span_f1']:.1f}, "
        "which the choosing flatters; `spans evaluate` scores the test split.",
    )
    show_files(options.out)


def evaluate(
    compute: Compute, options: TrainingOptions, folds: int | None, saved: Path | None, held_out: Sequence[str]
) -> None:
    """Scores a detector that it trains, or the `saved` one, or the `held_out` labels."""
    samples, taxonomy = options.read([HELD_OUT] if held_out else [SCORES, TRIALS, PREDICTIONS])
    out, seed = options.out, options.seed
    if folds is None:
        check_splits(samples, training=saved is None)
    with locked(out / FILE):
        if detector := _load_detector(compute, saved, options.model, options.dtype) if saved else None:
            detector.scope.warn([sample for sample in samples if sample.split == "test"])
        backend = detector.backend if detector else options.open_backend(compute)
        answers = backend.encode(samples, out, compute.progress)
        splits = make_folds(answers, folds, seed)
        if held_out:
            table = hold_out(backend, answers, splits, held_out, taxonomy, seed)
            write_csv(table, out / HELD_OUT)
            say(table.round(3).to_string(index=False))
            return show_files(out)
        given = detector.tagger if detector else None
        found, trials = predict(backend, answers, splits, seed, given, compute.progress)
        table = score_methods(samples, found, seed)
        write_predictions(out / PREDICTIONS, [(samples[n], s) for n, s in sorted(found[DETECTOR].items())])
        write_csv(trials.assign(blocks=trials["blocks"].str.join(" ")), out / TRIALS)
        write_csv(table, out / SCORES)
    show_scores(table)
    if any(sample.dataset == "ragtruth" for sample in samples):
        say(f"Published on RAGTruth's 2,700 test samples (example / span F1): {PUBLISHED}.")
        say(f"These are {folds} folds over source documents, not the published protocol." if folds else None)
    show_files(out)


def detect(compute: Compute, detector: Path | None, labels: Path | None, **flags: Any) -> None:
    """Checks one answer or a file of samples, and prints or writes the spans. The arguments are the flags."""
    data, files, answer, output, html = itemgetter("data", "files", "answer", "output", "html")(flags)
    if data is not None and not (flags["contexts"] or files or flags["question"] or answer):
        samples, files = read_samples(data), files_under(data)
    elif data is None and answer is not None and (flags["contexts"] or files):
        passages = [*flags["contexts"], *map(_read_passage, files)]
        samples = [detectors.sample_to_check(passages, answer, flags["question"])]
    else:
        raise WackError("Give either --data, or --answer with --context or --context-file.")
    detector = detector or (DEFAULT_FOLDER if file_of(DEFAULT_FOLDER).exists() else Path(detectors.BUILTIN))
    refuse_overwrite([output, html], [*files, labels, file_of(detector)])
    if output and html and output.resolve() == html.resolve():
        raise WackError("--output and --html name the same file.")
    tables = read_toml(labels) if labels else {}
    if labels and (set(tables) - {"examples"} != {"labels"} or {*map(type, tables.values())} != {dict}):
        raise WackError(f"{labels} must hold a [labels] table of descriptions, and may hold [examples].")

    loaded = _load_detector(compute, detector, flags["model"], flags["dtype"], flags["label_model"])
    if loaded.scope.sets:
        say(f"Detector: {detector}, {loaded.scope.describe()}.", "")
    found = loaded.detect(samples, **tables, progress=len(samples) > 1)
    checked = list(zip(samples, found, strict=True))
    if output:
        write_predictions(output, checked)
    if html:
        write_spans(html, checked)
    for sample, spans in checked if len(samples) == 1 or not (output or html) else ():
        show_spans(sample.answer, spans)
    say(f"{sum(map(len, found)):,} wrong spans in {sum(map(bool, found)):,} of {len(samples):,} answers.")


def _read_passage(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)  # one too many, which the back end refuses
    except UnicodeDecodeError:
        raise WackError(f"{path} is not UTF-8 text.") from None


def _load_detector(
    compute: Compute, path: Path, model: str | None, dtype: str | None, label_model: str | None = None
) -> SpanDetector:
    header = read_detector(path)[1]
    name, revision = (model, None) if model else (header["model"]["name"], header["model"]["revision"])
    loaded = _load_model(compute, header["backend"], name, revision, dtype)
    return SpanDetector.load(path, loaded, device=compute.device, label_model=label_model)


def _load_model(
    compute: Compute, backend: str | None, name: str | None, revision: str | None, dtype: str | None
) -> Workers | Encoder:
    """Loads the model that a back end needs, where and how `compute` says."""
    if backend_class(backend, name) is StatesBackend:
        return compute.load(name or DEFAULT_MODEL, revision, dtype)
    if compute.workers is not None or compute.ray_address is not None:
        raise WackError("Only --backend states runs on Ray; leave out --workers and --ray-address.")
    how = {name: getattr(compute, name) for name in ("device", "batch_tokens", "trust_remote_code")}
    return Encoder(name or DEFAULT_ENCODER, revision=revision, dtype=dtype, **how)
