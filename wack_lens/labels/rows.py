"""Labels and their file: a JSON line for each question and setting."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from wack_lens.errors import WackError
from wack_lens.files import check_version, committed

if TYPE_CHECKING:
    import datasets
    import pandas as pd

FORMAT_VERSION = 1
LABELS = ("correct", "hk_plus", "hk_minus", "mixed")
MAX_LINE_CHARACTERS = 2**24


# Slots, since a run holds every row in memory and a pydantic model keeps a dict and a set for each.
@dataclass(frozen=True, slots=True, kw_only=True, config=ConfigDict(allow_inf_nan=False))
class LabelRow:
    """One question under one setting. docs/formats.md describes the fields."""

    id: str
    question: str
    answers: tuple[str, ...]
    relation: str | None = None
    setting: str
    prompt: str
    generation: str | None = None
    hits: int
    label: Literal["correct", "hk_plus", "hk_minus", "mixed"]
    matched: str | None = None
    refused: bool = False
    knowledge: tuple[str, ...] = ()
    shots: tuple[int, ...] = ()
    suggestion: str | None = None
    chat: bool = False
    tokens: tuple[int, ...] | None = None
    logprob: float | None = None
    first_logprob: float | None = None
    entropy: float | None = None
    format_version: int = FORMAT_VERSION

    @property
    def known(self) -> bool:
        return self.label in ("correct", "hk_plus")


_ROW = TypeAdapter(LabelRow)


class Labels(Sequence[LabelRow]):
    """The rows that `label` made, for one model."""

    def __init__(self, rows: Iterable[LabelRow]) -> None:
        self._rows = list(rows)
        self._settings: dict[str, dict[str, LabelRow]] = {}
        for row in self._rows:
            own = self._settings.setdefault(row.setting, {})
            if row.id in own:
                raise WackError(f"Question {row.id} has two rows for the setting {row.setting}.")
            own[row.id] = row

    @overload
    def __getitem__(self, index: int) -> LabelRow: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[LabelRow]: ...
    def __getitem__(self, index: int | slice) -> LabelRow | Sequence[LabelRow]:
        return self._rows[index]

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Labels of {len(self):,} rows\n{self.counts()}"

    @property
    def settings(self) -> list[str]:
        """The settings, without the neutral control."""
        return [name for name in self._settings if name != "neutral"]

    def under(self, setting: str) -> dict[str, LabelRow]:
        """One setting's rows by question id."""
        if setting not in self._settings:
            raise WackError(f"No labels for the setting {setting!r}, only {', '.join(self._settings)}.")
        return dict(self._settings[setting])

    def counts(self) -> pd.DataFrame:
        """Per setting: each label's count, and the HK+ rate among the known beside the neutral floor."""
        from wack_lens.labels.counts import count_table

        return count_table(self._settings)

    def to_dataset(self) -> datasets.Dataset:
        """The rows as a Hugging Face dataset; its `to_parquet` and `to_pandas` go on from there."""
        import datasets

        return datasets.Dataset.from_list([_ROW.dump_python(row, mode="json") for row in self._rows])

    def save(self, path: str | os.PathLike[str]) -> None:
        with committed(Path(path)) as draft, draft.open("wb") as file:
            file.writelines(_ROW.dump_json(row) + b"\n" for row in self._rows)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Labels:
        labels = cls(_read(Path(path)))
        if not labels:
            raise WackError(f"{path} has no rows.")
        return labels


class _Versioned(BaseModel):
    format_version: int | None = None


def _read(path: Path) -> Iterator[LabelRow]:
    with path.open(encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise WackError(
                        f"{path}, line {number}, is longer than {MAX_LINE_CHARACTERS:,} characters."
                    )
                if line.strip():
                    version = _Versioned.model_validate_json(line).format_version
                    check_version(version, FORMAT_VERSION, f"{path}, line {number},")
                    yield _ROW.validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            where = "".join(f"{part}: " for part in fault["loc"][:1])
            raise WackError(f"{path}, line {number}: {where}{fault['msg']}.") from error
        except UnicodeDecodeError as error:
            raise WackError(f"{path} is not UTF-8 text.") from error
