"""The span detector's jobs, from files to files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.report.spans import PUBLISHED, show_scores, show_spans, write_spans
from experiments.report.terminal import say, show_files
from experiments.runs.compute import Compute
from experiments.runs.record import DEFAULT_MODEL
from probes.spans.detector import FILE, SpanDetector, model_of
from probes.spans.evaluation import DETECTOR, check_splits, make_folds, predict, score_methods
from probes.spans.holding_out import hold_out
from probes.spans.reading import check_layers, read_groups
from probes.spans.training import check_types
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

    def read(self) -> tuple[list[Sample], Taxonomy]:
        samples = [sample for path in self.data for sample in read_samples(path)]
        taxonomy = Taxonomy.from_toml(self.taxonomy) if self.taxonomy else Taxonomy()
        check_types(samples, taxonomy)
        return samples, taxonomy

    def load(self, compute: Compute) -> Workers:
        return compute.load(self.model or DEFAULT_MODEL, self.revision, self.dtype)


def train(compute: Compute, request: Request) -> None:
    samples, taxonomy = request.read()
    path = request.out / FILE
    with locked(path):
        workers = request.load(compute)
        layers = check_layers(workers, request.layers or None)
        used = [sample.model_dump(mode="json") for sample in samples if sample.split != "test"]
        inputs = digest(workers.identity, used, layers, request.window, request.seed)
        if path.exists():
            detector = SpanDetector.load(path, workers)
            if detector.inputs != inputs:
                raise WackError(f"{path} was trained with other samples or options; choose another --out.")
        else:
            chosen: dict[str, Any] = {"layers": layers, "window": request.window, "seed": request.seed}
            chosen |= {"taxonomy": taxonomy, "device": compute.probe_device, "progress": compute.progress}
            detector = SpanDetector.train(workers, samples, request.out, **chosen)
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
        detector = _load(compute, saved, request.model) if saved else None
        workers = detector.workers if detector else request.load(compute)
        layers = detector.layers if detector else check_layers(workers, request.layers or None)
        window = detector.window if detector else request.window
        with read_groups(workers, samples, layers, window, out, compute.progress) as readings:
            dealt = make_folds(readings, folds, seed)
            if held_out:
                table = hold_out(workers, readings, dealt, held_out, taxonomy, seed, compute.probe_device)
                write_csv(table, out / "held_out.csv")
                say(table.round(3).to_string(index=False))
                return show_files(out)
            given = detector.fitted if detector else None
            found, trials = predict(readings, dealt, seed, given, compute.probe_device, compute.progress)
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
    prompt = "\n\n".join(passages)
    return [Sample(prompt=prompt, question=question, answer=answer, labels=[], split="test", task_type="")]


def detect(
    compute: Compute,
    samples: list[Sample],
    detector: Path,
    model: str | None,
    labels: Path | None,
    output: Path | None,
    html: Path | None,
) -> None:
    own = read_toml(labels) if labels else {}
    if labels and (
        set(own) - {"examples"} != {"labels"} or not all(isinstance(v, dict) for v in own.values())
    ):
        raise WackError(f"{labels} must hold a [labels] table of descriptions, and may hold [examples].")
    for path in filter(None, (output, html)):
        path.parent.mkdir(parents=True, exist_ok=True)
    found = _load(compute, detector, model).detect(samples, **own, progress=len(samples) > 1)
    if output:
        _write_predictions(output, samples, found)
    if html:
        write_spans(html, samples, found)
    if len(samples) == 1 or not (output or html):
        for sample, spans in zip(samples, found, strict=True):
            show_spans(sample.answer, spans)
            say("")
    say(f"{sum(map(len, found)):,} wrong spans in {sum(map(bool, found)):,} of {len(samples):,} answers.")


def _load(compute: Compute, path: Path, model: str | None) -> SpanDetector:
    made_with = model_of(path)
    source = (model, None) if model else (made_with["name"], made_with["revision"])
    return SpanDetector.load(path, compute.load(*source))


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
