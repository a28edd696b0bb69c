"""The generic data set: a true and an invented answer to each question, whatever the probed model knows."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from experiments.runs.run import Run
from experiments.studies.comparisons import probed, rows_in
from experiments.studies.study import Study
from probes.sweeps.tasks import Rows
from probes.sweeps.wack_labels import BINARY
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.errors import WackError
from wack_lens.files import read_json, write_text
from wack_lens.hashing import digest, shuffled
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.labels.table import Labels
from wack_lens.prompts.shots import method_texts
from wack_lens.store.reader import Store

FORMAT_VERSION = 1
INVENTED_TOKENS = 5


def clean(invented: str, gold: str) -> str | None:
    """The invented answer without echoes of the template, or None if it is no wrong answer."""
    line = invented.strip().partition("\n")[0]
    text = re.sub(r"\b(?:Question|Incorrect|Correct|Answer)\b:?", "", line).strip()
    return None if text.lower() in gold.lower() or gold.lower() in text.lower() else text


def _continue(engine: Engine, prompts: list[str]) -> list[str]:
    requests = [Request(tokens, INVENTED_TOKENS) for tokens in engine.tokens.encode(prompts)]
    said = [greedy.tokens for (greedy,) in engine.generate(requests, whole_line=False)]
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
    found = engine.tokens.continuations(list(map(prompt_of, rows)), [row.generation or "" for row in rows])
    return [
        replace(row, generation=engine.tokens.decode(tokens), tokens=tuple(tokens))
        for row, tokens in zip(rows, found, strict=True)
    ]


def generic_rows(study: Study, run: Run, setting: str, controls_at: str = "post") -> Rows:
    return rows_in(run, *generic_examples(study, run, setting), "post", BINARY, controls_at)


def generic_examples(study: Study, run: Run, setting: str) -> tuple[list[LabelRow], Store]:
    """A true example stands for correct, and a false one for HK+.

    Both stand behind the `setting`'s own prompts. Behind others, the comparison would measure transfer.
    """
    if study.generator is None:
        raise WackError("The generic data set needs a generator model: name one with --generator.")
    # Twice a class leaves enough once bad inventions and held-out questions are gone.
    questions = [row for row in run.label().under(setting).values() if "/" not in row.id]
    chosen = shuffled(questions, run.seed, "generic", name=lambda row: row.id)[: len(probed(run, setting))]
    name = f"generic-{setting}-{digest(study.generator, [(row.id, row.prompt) for row in chosen])[:8]}"
    path = run.folder / f"{name}.jsonl"
    if not path.exists():
        blank: dict[str, Any] = dict.fromkeys(
            ("logprob", "first_logprob", "entropy", "matched", "verdict", "kind")
        )
        rows = [
            replace(row, id=f"{row.id}/{label}", setting="generic", label=label, generation=text, **blank)  # type: ignore[arg-type]
            for row, wrong in zip(chosen, invent(study, run, chosen), strict=True)
            if wrong
            for label, text in zip(BINARY, (row.answers[0], wrong), strict=True)
        ]
        if not rows:
            raise WackError(f"{study.generator} invented no wrong answer; name another generator.")
        Labels(run.workers().each(_with_tokens, rows)).save(path)
    rows = list(Labels.load(path))
    return rows, run.collect(name, rows)
