"""`Labels`: a row for each question and setting."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, overload

import pandas as pd

from wack_lens.errors import WackError
from wack_lens.labels.counts import count_table, floor_of
from wack_lens.labels.rows import LabelRow, as_json, read_rows, write_rows
from wack_lens.prompts.settings import is_floor

if TYPE_CHECKING:
    import datasets


class Labels(Sequence[LabelRow]):
    """The rows that `label` made, for one model."""

    def __init__(self, rows: Iterable[LabelRow]) -> None:
        self._rows = list(rows)
        self._settings: dict[str, dict[str, LabelRow]] = {}
        for row in self._rows:
            by_id = self._settings.setdefault(row.setting, {})
            if row.id in by_id:
                raise WackError(f"Question {row.id} has two rows for the setting {row.setting}.")
            by_id[row.id] = row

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
        return [name for name in self._settings if not is_floor(name)]

    def under(self, setting: str) -> dict[str, LabelRow]:
        """One setting's rows by question id."""
        if setting not in self._settings:
            raise WackError(f"No labels for the setting {setting!r}, only {', '.join(self._settings)}.")
        return dict(self._settings[setting])

    def floor(self, setting: str) -> dict[str, LabelRow]:
        """The rows that a setting is compared with."""
        return dict(floor_of(setting, self._settings))

    def counts(self) -> pd.DataFrame:
        """Per setting: each label's count, and the HK+ rate among the known beside the neutral floor."""
        return count_table(self._settings)

    def to_dataset(self) -> datasets.Dataset:
        """The rows as a Hugging Face dataset; its `to_parquet` and `to_pandas` go on from there."""
        import datasets

        return datasets.Dataset.from_list([as_json(row) for row in self._rows])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_rows(Path(path), self._rows)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Labels:
        labels = cls(read_rows(Path(path)))
        if not labels:
            raise WackError(f"{path} has no rows.")
        return labels
