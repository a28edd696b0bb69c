"""A WACK run: each wrong short answer contradicts its gold, and carries its cause."""

import re
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from taxonomy.errors import TaxonomyError
from taxonomy.names import MONTHS
from taxonomy.rows import Row, read_rows
from taxonomy.samples import Sample
from taxonomy.sources.job import Job, LeftOut, Rows
from taxonomy.validation import check_version, located

RUN_FORMAT_VERSION = 2

_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in MONTHS)
_YEAR = r"(?:1\d|20)\d\d"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_TEMPORAL = re.compile(
    rf"""(?:(?:in|on|by|the|early|late|mid|around|c\.)[ -])*
    (?: {_YEAR}s? (?:\ ?(?:[-–/]+|to)\ ?\d{{2,4}})?
      | (?:{_DAY}\ (?:of\ )?)? (?:{_MONTH})\.? (?:\ {_DAY})? (?:[ ,]+\d{{3,4}})?
      | \d{{4}}-\d\d-\d\d | \d\d?[/.]\d\d?[/.]\d{{4}} | \d\d?:\d\d(?:\ ?[ap]\.?m\.?)?
      | '?\d0s | \d+\ ?(?:BCE?|AD|CE) | AD\ \d+ | \w+[ -]century
      | (?:mon|tues|wednes|thurs|fri|satur|sun)day )""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMBER_WORD = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    "|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion"
)
# A lower-case word may follow as the unit: "8 legs" is a number, "50 Cent" and "One Direction" are not.
_NUMERICAL = re.compile(
    rf"""(?i:(?:about|around|approximately|over|up\ to)\ |~)?
    (?: [-−+$€£]?\ ?\d[\d.,/]*(?:st|nd|rd|th)? | (?i:(?:{_NUMBER_WORD})(?:[ -](?:{_NUMBER_WORD}))*)\b )
    (?: \ ?% | \ ?°\ ?[CF]? | \ ?[a-z][a-z/\ ]* )?""",
    re.VERBOSE,
)


class _Version(BaseModel):
    format_version: int


class _Model(BaseModel):
    name: str


class _Run(BaseModel):
    model: _Model


class _Labelled(BaseModel, coerce_numbers_to_str=True):
    id: str
    question: str
    answers: list[str] = Field(min_length=1)
    relation: str | None = None
    setting: str
    prompt: str | None
    generation: str | None
    label: Literal["correct", "hk_plus", "hk_minus", "mixed", "unsure"]
    matched: str | None
    refused: bool | None = False
    verdict: str | None = None
    kind: str | None = None


def read(job: Job) -> Rows:
    path = job.data_path / "labels.jsonl" if job.data_path.is_dir() else job.data_path
    model = _model_name(path.with_name("run.json"))
    for row in read_rows(path):
        yield row.where, partial(_convert, job, row, model)


def gold_type(gold: str) -> str:
    """`temporal`, `numerical` or `entity`. A bare number from 1000 to 2099 is taken for a year."""
    gold = " ".join(gold.split())
    if _TEMPORAL.fullmatch(gold):
        return "temporal"
    return "numerical" if _NUMERICAL.fullmatch(gold) else "entity"


def _model_name(path: Path) -> str:
    with located(path):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError):
            raise TaxonomyError("it cannot be read; give the folder of a WACK run.") from None
        check_version(_Version.model_validate_json(text).format_version, RUN_FORMAT_VERSION)
        return _Run.model_validate_json(text).model.name


def _convert(job: Job, row: Row, model: str) -> Sample | LeftOut:
    fields = row.fields()
    check_version(fields.get("format_version", RUN_FORMAT_VERSION), RUN_FORMAT_VERSION)
    labelled = _Labelled.model_validate(fields)
    if labelled.setting == "neutral":
        return LeftOut("neutral control")
    if labelled.label == "mixed":
        return LeftOut("mixed knowledge")
    if "unsure" in (labelled.label, labelled.verdict):
        return LeftOut("unsure verdict")
    if labelled.refused and labelled.matched is None:
        return LeftOut("refusal")
    # What follows the first line is the model inventing the next question.
    answer = (labelled.generation or "").partition("\n")[0].strip()
    if not answer:
        return LeftOut("no answer")

    cause = labelled.label if labelled.label != "correct" and labelled.matched is None else None
    span = {
        "start": 0,
        "end": len(answer),
        "label": cause,
        "category": "contradiction",
        "subcategory": gold_type(labelled.answers[0]),
    }
    return job.sample(
        {
            "prompt": labelled.prompt,
            "context": "\n".join(labelled.answers),
            "question": labelled.question,
            "answer": answer,
            "labels": [span] if cause else [],
            "split": job.split or "test",
            "task_type": "closed_book_qa",
            "metadata": {
                "source_id": labelled.id,
                "model": model,
                "setting": labelled.setting,
                "relation": labelled.relation,
                "wack_label": labelled.label,
                "cause": cause,
                **({"kind": labelled.kind} if cause and labelled.kind else {}),
            },
        }
    )
