"""Reads a run's labels. Each wrong short answer contradicts its gold, and carries its cause."""

import re
from functools import partial

from taxonomy.names import MONTHS
from taxonomy.samples import Sample, TaxonomyError, located
from taxonomy.sources.job import ConversionJob, Converters
from wack_lens.labels.rows import LabelRow, read_rows
from wack_lens.prompts.settings import is_floor
from wack_lens.replies import final_answer
from wack_lens.run_files import LABELS, read_manifest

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


def read(job: ConversionJob) -> Converters:
    path = job.data_path / LABELS if job.data_path.is_dir() else job.data_path
    with located(job.data_path):
        if not path.is_file() or not (manifest := read_manifest(path.parent)):
            raise TaxonomyError(f"it has no {LABELS} with a run.json; give the folder of a WACK run.")
        for row in read_rows(path):
            yield f"{path}, row {row.id}", partial(_convert, job, row, manifest["model"]["name"])


def gold_type(gold: str) -> str:
    """Returns `temporal`, `numerical` or `entity`. A bare number from 1000 to 2099 is taken for a year."""
    gold = " ".join(gold.split())
    if _TEMPORAL.fullmatch(gold):
        return "temporal"
    return "numerical" if _NUMERICAL.fullmatch(gold) else "entity"


def _convert(job: ConversionJob, row: LabelRow, model: str) -> list[Sample] | str:
    # What follows a base model's first line is the next question, which it has invented.
    answer = final_answer(row.generation or "") if row.chat else (row.generation or "").partition("\n")[0]
    reasons = {
        "neutral control": is_floor(row.setting),
        "mixed knowledge": row.label == "mixed",
        "unsure verdict": "unsure" in (row.label, row.verdict),
        "refusal": row.refused and row.matched is None,
        "no answer": not (answer := answer.strip()),
    }
    if reason := next(filter(reasons.get, reasons), None):
        return reason
    cause = row.label if row.label != "correct" and row.matched is None else None
    span = {"start": 0, "end": len(answer), "label": cause, "category": "contradiction"}
    span["subcategory"] = gold_type(row.answers[0] if row.answers else "")
    metadata = {"source_id": row.id, "model": model, "setting": row.setting, "relation": row.relation}
    metadata |= {"wack_label": row.label, "cause": cause} | ({"kind": row.kind} if cause and row.kind else {})
    asked = {"prompt": row.prompt, "context": "\n".join(row.answers), "question": row.question}
    about = {"split": job.split or "test", "task_type": "closed_book_qa", "metadata": metadata}
    return [job.sample(asked | about | {"answer": answer, "labels": [span] if cause else []})]
