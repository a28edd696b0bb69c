"""Groups the causes of a whole log, and tries the removal of the commonest on every row that holds them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.logs import LogRow
from wack_lens.diagnosis.parts import split_prompt
from wack_lens.diagnosis.requests import Renderer, Steps
from wack_lens.diagnosis.result import RowDiagnosis
from wack_lens.diagnosis.scheduler import Scheduler
from wack_lens.diagnosis.turns import contents
from wack_lens.diagnosis.verdicts import asker_for
from wack_lens.errors import WackError
from wack_lens.judge import Judge

TOP_CAUSES = 5


def grouped_causes(
    log: Sequence[LogRow], rows: Sequence[RowDiagnosis], render: Renderer, judge: Judge, scheduler: Scheduler
) -> pd.DataFrame:
    """Returns the table `Diagnosis.causes`."""
    kinds = {text: kind for row in rows for text, kind in row.blamed.items()}
    blamed = Counter(text for row in rows for text in row.blamed).most_common()
    judged = [(row, found) for row, found in zip(log, rows, strict=True) if row.golds and found.question]
    top = [text for text, _ in blamed[:TOP_CAUSES]]
    trials = [(text, row, found) for text in top for row, found in judged if _holds(row, text)]
    tasks = [(row.prompt, _try_removal(text, row, found, render, judge)) for text, row, found in trials]
    changes: dict[str, list[int]] = {}
    for (text, _, _), change in zip(trials, scheduler.run("Trying the top causes", tasks), strict=True):
        if change is not None:
            changes.setdefault(text, []).append(change)

    table = []
    for text, count in blamed:
        tried = changes.get(text)
        outcome = (len(tried), tried.count(1), tried.count(-1)) if tried else (None, None, None)
        table.append((text, kinds[text], count, *outcome))
    counts = ["blamed", "rows", "mends", "breaks"]
    return pd.DataFrame(table, columns=["text", "kind", *counts]).astype(dict.fromkeys(counts, "Int64"))


def _holds(row: LogRow, text: str) -> bool:
    """Line by line, since an exchange's turns stand apart in the prompt."""
    whole = "\n".join(contents(row.prompt))
    return all(line in whole for line in text.splitlines())


def _try_removal(
    text: str, row: LogRow, found: RowDiagnosis, render: Renderer, judge: Judge
) -> Steps[int | None]:
    """Returns 1 if removing `text` mends the greedy answer, -1 if it breaks it, and None if it cannot go."""
    # Where the text lies inside a larger part, it is named as a passage to make it a part of its own.
    for passages in (row.passages, [text]):
        with suppress(WackError):
            layout = split_prompt(found.prompt, row.question, passages, row.shots)
            parts = [part for part in layout.parts if part.text == text]
            if parts and layout.question == found.question:
                answers = yield from asker_for(row, render).answers(layout.without(parts), close_calls=True)
                right = list(map(Reader(found.question or "", row.golds, judge).is_right, answers))
                return -(not right[0]) if found.greedy_right else int(all(right))
    return None
