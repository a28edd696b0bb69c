"""What `spans train`, `spans evaluate` and `spans detect` do, from files to files."""

from collections.abc import Sequence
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
from probes.spans.evaluation import comparison
from probes.spans.scope import Scope
from probes.spans.states import StatesBackend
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

Flags = dict[str, Any]  # a command's, by name


def train(compute: Compute, data: Sequence[Path], out: Path, seed: int, **flags: Any) -> None:
    """Trains a detector in `out`. One that is there already is kept, and never replaced."""
    samples = detectors.training_samples(_read(data, flags["taxonomy"], [out / FILE])[0])
    path, stamps = out / FILE, Stamps(out)
    with locked(path):
        backend = _open_backend(compute, flags)
        inputs = backend.settings | {"model": backend.model_key, "seed": seed}
        inputs["data"] = [sample.model_dump(mode="json") for sample in samples]
        if not stamps.is_current(FILE, **inputs):
            if path.exists() and stamps[FILE].files != {FILE: None}:  # which is what a crash leaves
                changed = stamps[FILE].changed_inputs(inputs) if stamps[FILE].inputs else []
                cause = f"with other samples or options ({', '.join(changed)})" if changed else "earlier"
                raise WackError(f"{path} was trained {cause}; choose another --out.")
            tagger = backend.fit(backend.encode(samples, out, compute.progress), seed)
            with stamps.making(FILE, [FILE], **inputs):
                SpanDetector(backend, tagger, Scope.of(samples)).save(path)
    best = next(trial for trial in read_detector(path)[1]["trials"] if trial["chosen"])
    say(
        f"Chosen on validation rows: {', '.join(best['blocks'])}.",
        f"There it has example F1 {100 * best['example_f1']:.1f} and span F1 {100 * best['span_f1']:.1f}, "
        "which the choosing flatters; `spans evaluate` scores the test split.",
    )
    show_files(out)


def evaluate(compute: Compute, data: Sequence[Path], out: Path, seed: int, **flags: Any) -> None:
    """Scores a detector that it trains, or a saved one, or labels that are held out of training."""
    folds, saved, held_out = itemgetter("folds", "detector", "hold_out")(flags)
    outputs = [out / name for name in ([HELD_OUT] if held_out else [SCORES, TRIALS, PREDICTIONS])]
    samples, taxonomy = _read(data, flags["taxonomy"], outputs)
    if folds is None:
        comparison.check_splits(samples, training=saved is None)
    with locked(out / FILE):
        if detector := _load_detector(compute, saved, flags) if saved else None:
            detector.scope.warn([sample for sample in samples if sample.split == "test"])
        backend = detector.backend if detector else _open_backend(compute, flags)
        answers = backend.encode(samples, out, compute.progress)
        splits = comparison.make_folds(answers, folds, seed)
        if held_out:
            table = comparison.hold_out(backend, answers, splits, held_out, taxonomy, seed)
            write_csv(table, out / HELD_OUT)
            say(table.round(3).to_string(index=False))
            return show_files(out)
        given = detector.tagger if detector else None
        found, trials = comparison.predict(backend, answers, splits, seed, given, compute.progress)
        table = comparison.score_methods(samples, found, seed)
        detected = sorted(found[comparison.DETECTOR].items())
        write_predictions(out / PREDICTIONS, [(samples[number], spans) for number, spans in detected])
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

    loaded = _load_detector(compute, detector, flags)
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


def _read(data: Sequence[Path], labels: Path | None, outputs: list[Path]) -> tuple[list[Sample], Taxonomy]:
    """Returns the samples and the taxonomy of their `labels`, unless one of `outputs` would replace them."""
    files = [file for path in data for file in files_under(path)]
    refuse_overwrite(outputs, [*files, labels])
    samples = [sample for file in files for sample in read_samples(file)]
    taxonomy = Taxonomy.from_toml(labels) if labels else Taxonomy()
    check_labels(samples, taxonomy)
    return samples, taxonomy


def _read_passage(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)  # one too many, which the back end refuses
    except UnicodeDecodeError:
        raise WackError(f"{path} is not UTF-8 text.") from None


def _open_backend(compute: Compute, flags: Flags) -> Backend:
    model, backend = _load_model(compute, flags), backend_class(flags["backend"], flags["model"])
    return backend(model, flags["layers"] or None, flags["window"], device=compute.probe_device)


def _load_detector(compute: Compute, path: Path, flags: Flags) -> SpanDetector:
    """Loads a saved detector with its own model, or with the one that `--model` names."""
    header = read_detector(path)[1]
    source = {"name": flags["model"], "revision": None} if flags["model"] else header["model"]
    own = {"backend": header["backend"], "model": source["name"], "revision": source["revision"]}
    model = _load_model(compute, flags | own)
    return SpanDetector.load(path, model, device=compute.device, label_model=flags.get("label_model"))


def _load_model(compute: Compute, flags: Flags) -> Workers | Encoder:
    """Loads the model that a back end needs, where and how `compute` says."""
    name, revision, dtype = itemgetter("model", "revision", "dtype")(flags)
    if backend_class(flags["backend"], name) is StatesBackend:
        return compute.load(name or DEFAULT_MODEL, revision, dtype)
    if compute.workers is not None or compute.ray_address is not None:
        raise WackError("Only --backend states runs on Ray; leave out --workers and --ray-address.")
    source = {"revision": revision, "trust_remote_code": compute.trust_remote_code}
    return Encoder(name or DEFAULT_ENCODER, compute.device, dtype, compute.batch_tokens, **source)
