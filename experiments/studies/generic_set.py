"""The generic data set: a true and an invented answer to each question, whatever the probed model knows."""

import re
from dataclasses import replace
from typing import Any

from experiments.runs.run import Run
from experiments.studies.comparisons import probed
from experiments.studies.study import Study
from probes.sweeps.tasks import ProbeRows
from probes.sweeps.wack_labels import BINARY, stored_rows
from wack_lens import Labels, Store, WackError, generate
from wack_lens.engine.core import Engine
from wack_lens.hashing import digest, shuffled
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.prompts.shots import method_texts

INVENTED_TOKENS = 5
# A generic example drops what its row says about the model's own answer.
_OWN_ANSWER = ("logprob", "first_logprob", "entropy", "matched", "verdict", "kind")
_GENERIC: dict[str, Any] = {"setting": "generic", **dict.fromkeys(_OWN_ANSWER)}


def generic_rows(study: Study, run: Run, setting: str, controls_at: str = "post") -> ProbeRows:
    """Returns the generic examples, joined to their states after the answer."""
    rows, store = generic_examples(study, run, setting)
    return stored_rows(rows, store, "post", BINARY, run.protocol, run.options["reader"], controls_at)


def generic_examples(study: Study, run: Run, setting: str) -> tuple[list[LabelRow], Store]:
    """Returns the examples and their store. A true one is labelled correct, and a false one HK+.

    Both stand behind the `setting`'s own prompts. Behind others, the comparison would measure transfer.
    """
    if study.generator is None:
        raise WackError("The generic data set needs a generator model: name one with --generator.")
    # Twice a class leaves enough once bad inventions and held-out questions are gone.
    questions = [row for row in run.label().under(setting).values() if "/" not in row.id]
    chosen = shuffled(questions, run.seed, "generic", name=lambda row: row.id)[: len(probed(run, setting))]
    name = f"generic-{setting}-{digest(study.generator)[:8]}"
    path, inputs = run.folder / f"{name}.jsonl", {"labels": run.labels_stamp(), "questions": len(chosen)}
    if not run.stamps.is_current(name, **inputs):
        prompts = [method_texts()["generic"].format(question=r.question, answer=r.answers[0]) for r in chosen]
        invented = generate(run.compute.load(study.generator), prompts, INVENTED_TOKENS, until="end")
        rows = [
            replace(row, id=f"{row.id}/{label}", label=label, generation=text, **_GENERIC)  # type: ignore[arg-type]
            for row, said in zip(chosen, invented, strict=True)
            if (wrong := clean(said.text, row.answers[0]))
            for label, text in zip(BINARY, (row.answers[0], wrong), strict=True)
        ]
        if not rows:
            raise WackError(f"{study.generator} invented no wrong answer; name another generator.")
        examples = Labels(run.workers().each(_with_tokens, rows))
        with run.stamps.making(name, [path.name], **inputs):
            examples.save(path)
    rows = list(Labels.load(path))
    return rows, run.collect(name, rows)


def clean(invented: str, gold: str) -> str | None:
    """Returns the invented answer without echoes of the template, or None if it is no wrong answer."""
    line = invented.strip().partition("\n")[0]
    text = re.sub(r"\b(?:Question|Incorrect|Correct|Answer)\b:?", "", line).strip()
    return None if text.lower() in gold.lower() or gold.lower() in text.lower() else text


def _with_tokens(engine: Engine, rows: list[LabelRow]) -> list[LabelRow]:
    """Returns the rows with the tokens in which the probed model would have written their answers."""
    found = engine.tokens.continuations(list(map(prompt_of, rows)), [row.generation or "" for row in rows])
    return [
        replace(row, generation=engine.tokens.decode(tokens), tokens=tuple(tokens))
        for row, tokens in zip(rows, found, strict=True)
    ]
