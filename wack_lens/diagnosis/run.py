"""`diagnose`: every row of a log, and then what the rows have in common."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.logs import LogRow, read_log
from wack_lens.diagnosis.logs.read import LogSource
from wack_lens.diagnosis.parts import split_prompt
from wack_lens.diagnosis.requests import PromptFormat, Steps, continuation
from wack_lens.diagnosis.result import Diagnosis, RowDiagnosis
from wack_lens.diagnosis.scheduler import Scheduler
from wack_lens.diagnosis.turns import contents
from wack_lens.diagnosis.verdicts import asker_for, diagnose_row
from wack_lens.errors import WackError
from wack_lens.judge import Judge
from wack_lens.judge.verdicts import SecondJudge
from wack_lens.prompts.prompt import Prompt
from wack_lens.workers import as_workers

TOP_CAUSES = 5  # how many are tried on the whole log
FEW_REPRODUCED = 0.6  # below this share, the log is unlikely to be this model's greedy output


def diagnose(
    model: Any,
    log: LogSource,
    *,
    judge: SecondJudge = None,
    out: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    batch_tokens: int | None = None,
    progress: bool = False,
) -> Diagnosis:
    """Tells for each answer in a log whether the model knew, what misled it, and what mends it.

    Parameters
    ----------
    model
        The model that made the log, or `start_workers`' copies of it.
    log : path, DataFrame or list of dict
        Each row has `messages` or a `prompt`, and `golds`. The logged answer is its `response`, or else its
        last assistant turn; without either it is generated. `question` and `passages` override what is found.
    judge : str or function, optional
        Decides the answers that the default judge is unsure of, as in `judge_answers`.
    out : path, optional
        A folder that keeps the model's outputs, so that a stopped or repeated call resumes.
    limit, columns, template
        As in `read_log`: the number of rows to read, the log's own names for its columns, and the prompt of
        RAG rows that lack one.
    batch_tokens : int, optional
        The tokens in one pass of the model. By default they follow the free memory.
    progress : bool
        Whether to show progress bars.

    Returns
    -------
    Diagnosis
        Its `table` has a row for each row of the log. Every fix in it was confirmed by generating.

    Examples
    --------
    >>> prompt = "Lyon is the capital of France.\\nQ: What is the capital of France?\\nA:"
    >>> result = diagnose(load_model("gpt2"), [{"prompt": prompt, "golds": ["Paris"]}])
    >>> result.table[["verdict", "cause", "fixed_answer"]]
    """
    read = read_log(log, columns=columns, template=template, limit=limit)
    workers, grader = as_workers(model, batch_tokens), Judge(judge)
    format = workers.call(PromptFormat.of, None)
    scheduler = Scheduler(workers, Path(out) if out else None, progress)
    tasks = ((_size(row), diagnose_row(row, format, grader)) for row in read.rows)
    rows = scheduler.run("Diagnosing", tasks, len(read.rows))
    for row, found in zip(read.rows, rows, strict=True):
        if found.fixed_answer is not None:
            found.pair = _pair(row, found, format, grader)
    causes = _grouped_causes(read.rows, rows, format, grader, scheduler)
    name = workers.identity["name"]
    return Diagnosis(name, rows, causes, [*_notices(name, read.rows, rows, format), *read.notes])


def _size(row: LogRow) -> int:
    return sum(map(len, contents(row.prompt)))


def _pair(row: LogRow, found: RowDiagnosis, format: PromptFormat, judge: Judge) -> tuple[Prompt, Prompt, str]:
    """The mended and the failing prompt, each continued up to the right answer's first word, and that answer."""
    reply = found.fixed_answer or ""
    lead, head = Reader(found.question or "", row.golds, judge).claim(reply)
    start = max(0, reply.find(lead + head) + len(lead)) if lead + head in reply else 0
    opening = reply[:start].rstrip(" ")
    source, target = (format(prompt, row.tools) for prompt in (found.fixed_prompt or "", found.prompt))
    answer = reply[len(opening) : start] + head if opening else continuation(source, head)
    source, target = (Prompt(p.text + continuation(p, opening), raw=True) for p in (source, target))
    return source, target, answer


def _grouped_causes(
    log: Sequence[LogRow],
    rows: Sequence[RowDiagnosis],
    format: PromptFormat,
    judge: Judge,
    scheduler: Scheduler,
) -> pd.DataFrame:
    """Each blamed text, and for the top few what removing it from the whole log mends and breaks."""
    kinds = {text: kind for row in rows for text, kind in row.blamed.items()}
    blamed = Counter(text for row in rows for text in row.blamed).most_common()
    trials = [
        (text, row, found)
        for text, _ in blamed[:TOP_CAUSES]
        for row, found in zip(log, rows, strict=True)
        if (
            row.golds
            and found.verdict != "skipped"
            and text in "\n".join(map(str.strip, contents(row.prompt)))
        )
        or text in found.blamed
    ]
    tasks = ((_size(row), _try_removal(text, row, found, format, judge)) for text, row, found in trials)
    changes: dict[str, list[int]] = {}
    for (text, _, _), change in zip(
        trials, scheduler.run("Trying the top causes", tasks, len(trials)), strict=True
    ):
        if change is not None:
            changes.setdefault(text, []).append(change)
    table = [
        (text, kinds[text], count, *([len(tried), tried.count(1), tried.count(-1)] if tried else [None] * 3))
        for text, count in blamed
        for tried in [changes.get(text)]
    ]
    counts = ["blamed", "rows", "mends", "breaks"]
    return pd.DataFrame(table, columns=["text", "kind", *counts]).astype(dict.fromkeys(counts, "Int64"))


def _try_removal(
    text: str, row: LogRow, found: RowDiagnosis, format: PromptFormat, judge: Judge
) -> Steps[int | None]:
    """Returns 1 if removing `text` mends the greedy answer, -1 if it breaks it, and None if it cannot go."""
    try:
        # Here the text may lie inside a larger part, so it is then named as a passage.
        for passages in (row.passages, [text]):
            layout = split_prompt(found.prompt, row.question, passages, row.shots)
            if parts := [part for part in layout.parts if part.text == text]:
                answer = yield from asker_for(row, format).answer(layout.without(parts))
                return Reader(found.question or "", row.golds, judge).is_right(answer) - bool(
                    found.greedy_right
                )
    except WackError:
        pass
    return None


def _notices(
    name: str, log: Sequence[LogRow], rows: Sequence[RowDiagnosis], format: PromptFormat
) -> list[str]:
    """What limits the verdicts, which are about the loaded model and its greedy answers."""

    def short(model: str) -> str:
        return model.replace("__", "/").rstrip("/").rpartition("/")[2].lower()

    notices = []
    if others := sorted({row.model for row in log if row.model and short(row.model) != short(name)}):
        notices.append(f"The log names {', '.join(others[:3])}, but these verdicts are about {name}.")
    compared = [
        found.reproduced
        for row, found in zip(log, rows, strict=True)
        if row.response is not None and found.reproduced is not None
    ]
    if compared and sum(map(bool, compared)) < FEW_REPRODUCED * len(compared):
        notices.append(
            f"Only {sum(map(bool, compared)):,} of {len(compared):,} logged answers are reproduced. They may be "
            f"sampled, or another model's, and these verdicts are about the greedy answers of {name}."
        )
    if not format.chat and any(not isinstance(row.prompt, str) for row in log):
        notices.append(
            f'{name} has no chat template, so conversations were written out as "User:" and "Assistant:" lines.'
        )
    return notices
