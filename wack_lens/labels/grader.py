"""From answers to labels. It needs no model, so answers can be judged again at no cost."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wack_lens.errors import WackError
from wack_lens.judge import Judge, Verdict
from wack_lens.judge.kinds import Peers, error_kind
from wack_lens.labels.answers import golds
from wack_lens.labels.rows import Label, LabelRow, question_id
from wack_lens.matching import match
from wack_lens.protocol import Protocol
from wack_lens.replies import is_refusal
from wack_lens.run_files import OWN_JUDGE, Marks, protocol_of, read_manifest, read_marks

_INDUCED: dict[str, Label] = {"right": "correct", "wrong": "hk_plus", "unsure": "unsure"}
_OWN_JUDGES: dict[tuple[Path, str], Callable] = {}  # the functions that runs were given in this process


@dataclass(frozen=True)
class Grader:
    """Turns a row's answers into verdicts and a label. A person's marks overrule the judge."""

    protocol: Protocol
    judge: Judge = field(default_factory=Judge)
    marks: Marks = field(default_factory=dict)

    def verdict(self, row: LabelRow, answer: str, answered: bool = True) -> Verdict:
        """Judges an answer to the row's question. A reply that never `answered` is unsure, and not wrong."""
        accepted = golds(row, self.protocol)
        if (mark := self.marks.get((question_id(row.id), answer.strip()))) is not None:
            return Verdict("right", 1.0, accepted[0]) if mark else Verdict("wrong", 0.0, None)
        if self.protocol.match == "judge":
            found = self.judge([row.question], [answer], [accepted])[0]
        else:
            gold = match(answer, accepted, self.protocol.match)
            found = Verdict("wrong", 0.0, None) if gold is None else Verdict("right", 1.0, gold)
        return found if answered or found.verdict == "right" else Verdict("unsure", 0.5, None)

    def tested(self, row: LabelRow) -> LabelRow:
        """Returns the row with the knowledge test's label. A known question is `correct` for now."""
        answers = enumerate((*row.knowledge, *row.rephrased))
        every = [self.verdict(row, answer, at not in row.unanswered).verdict for at, answer in answers]
        verdicts = every[: len(row.knowledge)]
        deciding = verdicts[:1] if self.protocol.knowledge == "greedy" else verdicts
        label: Label
        if set(deciding) == {"right"}:
            label = "correct"
        elif "wrong" in deciding and "right" in every:
            label = "mixed"
        else:
            label = "hk_minus" if set(every) == {"wrong"} else "unsure"
        return replace(row, hits=verdicts.count("right"), label=label)

    def graded(self, row: LabelRow) -> LabelRow:
        """Returns the row with the verdict on its answer, which decides a known question's label."""
        verdict, _, gold = self.verdict(row, row.generation or "", row.answered)
        refused = row.chat and verdict == "wrong" and is_refusal(row.generation or "")
        label = _INDUCED[verdict] if row.known else row.label
        return replace(row, verdict=verdict, matched=gold, refused=refused, label=label)

    def regraded(self, row: LabelRow) -> LabelRow:
        """Returns a row that was labelled before, with all the answers that it holds judged again."""
        row = self.tested(row) if row.knowledge else replace(row, label=row.judged or row.label)
        return row if row.generation is None else self.graded(replace(row, kind=None))


def judge_ahead(row: LabelRow, protocol: Protocol) -> None:
    """Has the default judge read a row's answers. It remembers its verdicts, so grading then costs little."""
    for answer in row.knowledge or [row.generation or ""]:
        Grader(protocol).verdict(row, answer)


def read_grader(
    folder: Path,
    function: Callable | None = None,
    device: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Grader:
    """Returns the one grader of the run in `folder`: its protocol, its judge and a person's marks.

    A judge that is a Python function cannot be stored, so each process must pass it once as `function`.
    `options` replace those that the folder has recorded.
    """
    options = options or (read_manifest(folder) or {}).get("options")
    if not options:
        raise WackError(f"{folder} is not a run: it has no run.json.")
    name = options["judge"]
    if function is not None:
        _OWN_JUDGES[folder.resolve(), name] = function
    function = _OWN_JUDGES.get((folder.resolve(), name))
    if function is None and str(name).startswith(OWN_JUDGE):
        raise WackError(
            f"{folder} was judged by your function {name.removeprefix(OWN_JUDGE)}; pass it again as "
            "`judge`, or judge it again with --judge default."
        )
    return Grader(protocol_of(options), Judge(function or name, device), read_marks(folder))


def with_kinds(rows: Sequence[LabelRow]) -> list[LabelRow]:
    """Returns the rows, each wrong answer with its kind. A relation's golds show what type it wants."""
    by_relation: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for row in rows:
        if row.relation:
            by_relation[row.relation].add(row.answers)
    peers = {relation: Peers(answers) for relation, answers in by_relation.items()}

    def with_kind(row: LabelRow) -> LabelRow:
        answer, alike = row.generation or "", peers.get(row.relation or "", ())
        context: dict[str, Any] = {"suggestion": row.suggestion, "subject": row.subject, "peers": alike}
        return replace(row, kind=error_kind(row.question, answer, row.answers, **context))

    return [with_kind(row) if is_wrong(row) and not row.refused else row for row in rows]


def is_wrong(row: LabelRow) -> bool:
    """Returns whether the row has an answer that gives no gold, and of which the judge is sure."""
    return row.generation is not None and row.matched is None and row.verdict != "unsure"
