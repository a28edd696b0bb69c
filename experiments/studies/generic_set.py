"""The generic data set: a true and an invented answer to each question, whatever the probed model knows."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from experiments.runs.run import Run
from experiments.studies.probing import BINARY, probed, probed_settings
from experiments.studies.study import FORMAT_VERSION, Study
from probes.sweeps.tasks import Rows
from probes.sweeps.wack_labels import stored_rows
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.errors import WackError
from wack_lens.files import read_json, write_text
from wack_lens.hashing import digest, shuffled
from wack_lens.labels.asking import continuations
from wack_lens.labels.cases import reworded
from wack_lens.labels.rows import LabelRow, Labels
from wack_lens.prompts.settings import BUILT_IN
from wack_lens.prompts.shots import method_texts
from wack_lens.store.reader import Store

INVENTED_TOKENS = 5


def clean(invented: str, gold: str) -> str | None:
    """The invented answer without echoes of the template, or None if it is no wrong answer."""
    line = invented.strip().partition("\n")[0]
    text = re.sub(r"\b(?:Question|Incorrect|Correct|Answer)\b:?", "", line).strip()
    return None if text.lower() in gold.lower() or gold.lower() in text.lower() else text


def _continue(engine: Engine, prompts: list[str]) -> list[str]:
    requests = [Request(tokens, INVENTED_TOKENS) for tokens in engine.tokens.encode(prompts)]
    said = [own[0].tokens for own in engine.generate(requests, whole_line=False)]
    return [engine.tokens.decode([t for t in tokens if t not in engine.tokens.ends]) for tokens in said]


def invent(study: Study, run: Run, rows: Sequence[LabelRow]) -> list[str | None]:
    """A wrong answer for each row. The study keeps them, so that all its models get the same ones."""
    path = study.folder / f"invented-{digest(study.generator)}.json"
    stored = read_json(path, FORMAT_VERSION) or {"format_version": FORMAT_VERSION, "texts": {}}
    prompts = [method_texts()["generic"].format(question=row.question, answer=row.answers[0]) for row in rows]
    if new := [prompt for prompt in prompts if prompt not in stored["texts"]]:
        stored["texts"].update(
            zip(new, run.compute.load(str(study.generator)).each(_continue, new), strict=True)
        )
        write_text(path, json.dumps({**stored, "generator": study.generator}))
    return [clean(stored["texts"][prompt], row.answers[0]) for prompt, row in zip(prompts, rows, strict=True)]


def _with_tokens(engine: Engine, rows: list[LabelRow]) -> list[LabelRow]:
    tokens = continuations(engine, rows, [(row.generation or "").strip() for row in rows])
    return [replace(row, tokens=tuple(own)) for row, own in zip(rows, tokens, strict=True)]


def generic_rows(study: Study, run: Run, controls_at: str = "post") -> Rows:
    return stored_rows(*generic_examples(study, run), "post", BINARY, run.protocol, controls_at)


def generic_examples(study: Study, run: Run) -> tuple[list[LabelRow], Store]:
    """A true example stands for correct, and a false one for HK+."""
    if study.generator is None:
        raise WackError("The generic data set needs a generator model: name one with --generator.")
    # Twice the largest class leaves enough once bad inventions and held-out questions are gone.
    size = max(len(probed(run, setting)) for setting in probed_settings(run))
    questions = {row.id: row for row in run.labels if row.setting != "neutral" and "/" not in row.id}
    chosen = [questions[id] for id in shuffled(questions, run.seed, "generic")[:size]]
    name = f"generic-{digest(study.generator, [row.id for row in chosen])[:8]}"
    path = run.folder / f"{name}.jsonl"
    if not path.exists():
        rows = [
            replace(
                reworded(row, BUILT_IN["bad_shots"], run.shots),
                id=f"{row.id}/{label}",
                setting="generic",
                label=label,  # type: ignore[arg-type]
                generation=f" {text}",
            )
            for row, wrong in zip(chosen, invent(study, run, chosen), strict=True)
            if wrong
            for label, text in zip(BINARY, (row.answers[0], wrong), strict=True)
        ]
        if not rows:
            raise WackError(f"{study.generator} invented no wrong answer; name another generator.")
        Labels(run.workers().each(_with_tokens, rows)).save(path)
    rows = list(Labels.load(path))
    return rows, run.collect(name, rows)
