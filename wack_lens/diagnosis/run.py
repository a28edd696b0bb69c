"""`diagnose`: every row of a log, and then what the rows have in common."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wack_lens.diagnosis.groups import grouped_causes
from wack_lens.diagnosis.logs import LogRow, read_log
from wack_lens.diagnosis.logs.read import LogSource
from wack_lens.diagnosis.recall import add_knowledge
from wack_lens.diagnosis.requests import Renderer
from wack_lens.diagnosis.result import Diagnosis, RowDiagnosis
from wack_lens.diagnosis.scheduler import Scheduler
from wack_lens.diagnosis.verdicts import diagnose_row
from wack_lens.judge import Judge
from wack_lens.judge.verdicts import SecondJudge
from wack_lens.workers import as_workers

CACHE_FOLDER = "diagnosis.cache"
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
    render = workers.call(Renderer.of, None)
    folder = Path(out) / CACHE_FOLDER if out else None
    scheduler = Scheduler(workers, folder, progress)
    rows = scheduler.run("Diagnosing", [(row.prompt, diagnose_row(row, render, grader)) for row in read.rows])
    for is_chat in (False, True):
        askable = [row for row in rows if row.golds and row.stands_alone and row.is_chat == is_chat]
        add_knowledge(askable, workers, render.chat if is_chat else None, grader, folder, progress)
    causes = grouped_causes(read.rows, rows, render, grader, scheduler)
    name = workers.identity["name"]
    return Diagnosis(name, rows, causes, [*_notices(name, read.rows, rows, render), *read.notes])


def _notices(name: str, log: Sequence[LogRow], rows: Sequence[RowDiagnosis], render: Renderer) -> list[str]:
    """What limits the verdicts, which are about the loaded model and its greedy answers."""

    def short(model: str) -> str:
        return model.replace("__", "/").rstrip("/").rpartition("/")[2].lower()

    notices = []
    if others := sorted({row.model for row in log if row.model and short(row.model) != short(name)}):
        notices.append(f"The log names {', '.join(others[:3])}, but these verdicts are about {name}.")
    logged = [found for row, found in zip(log, rows, strict=True) if row.response is not None]
    compared = [found.reproduced for found in logged if found.reproduced is not None]
    if compared and (same := sum(map(bool, compared))) < FEW_REPRODUCED * len(compared):
        notices.append(
            f"Only {same:,} of {len(compared):,} logged answers are reproduced. They may be sampled, or "
            f"another model's, and these verdicts are about the greedy answers of {name}."
        )
    graded = (row.graded_right for row, found in zip(log, rows, strict=True) if found.verdict == "right")
    if disputed := sum(grade is False for grade in graded):
        notices.append(f"The log's own grader marked {disputed:,} of the right answers as wrong.")
    if not render.chat and any(not isinstance(row.prompt, str) for row in log):
        notices.append(
            f'{name} has no chat template, so it read conversations as "User:" and "Assistant:" lines.'
        )
    return notices
