"""`Labels`: a row for each question and setting."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from wack_lens.errors import WackError
from wack_lens.labels.counts import count_table, floor_of
from wack_lens.labels.rows import LabelRow, as_json, read_rows, write_rows
from wack_lens.prompts.settings import is_floor

if TYPE_CHECKING:
    import datasets


class Labels(tuple[LabelRow, ...]):
    """The result of labelling one model: a sequence with a `LabelRow` for each question and setting.

    In a notebook it shows as its table of counts.

    Parameters
    ----------
    rows
        The rows. No two may have the same id and setting.

    Examples
    --------
    >>> labels = label(model, load_questions(limit=200), ["passage"])
    >>> labels.counts()
    >>> labels.to_pandas().query("label == 'hk_plus'")[["question", "generation"]]
    """

    def __init__(self, rows: Iterable[LabelRow], /) -> None:
        self._settings: dict[str, dict[str, LabelRow]] = {}
        for row in self:
            by_id = self._settings.setdefault(row.setting, {})
            if row.id in by_id:
                raise WackError(f"Question {row.id} has two rows for the setting {row.setting}.")
            by_id[row.id] = row

    def __repr__(self) -> str:
        return f"Labels of {len(self):,} rows\n{self.counts().round(3).to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>Labels of {len(self):,} rows</p>{self.counts().round(3).to_html(na_rep='')}"

    @property
    def settings(self) -> list[str]:
        """The names of the settings, without their floors."""
        return [name for name in self._settings if not is_floor(name)]

    def under(self, setting: str) -> dict[str, LabelRow]:
        """Returns the rows of one setting.

        Parameters
        ----------
        setting
            One of `settings`, or a floor: "neutral" or "passage floor".

        Returns
        -------
        dict
            The rows by question id.
        """
        if setting not in self._settings:
            raise WackError(f"No labels for the setting {setting!r}, only {', '.join(self._settings)}.")
        return dict(self._settings[setting])

    def floor(self, setting: str) -> dict[str, LabelRow]:
        """Returns the rows of a setting's floor: the same questions, with nothing to mislead the model.

        That is the harmless passage for a setting with a passage, and the neutral control for any other.

        Parameters
        ----------
        setting
            One of `settings`.

        Returns
        -------
        dict
            The rows by question id, or none if the floor was not asked.
        """
        return dict(floor_of(setting, self._settings))

    def counts(self) -> pd.DataFrame:
        """Counts the labels of each setting, and compares it with its floor.

        Returns
        -------
        DataFrame
            A row for each setting and floor, with a column for each label. `hk_plus_rate` is the share of
            known questions that were missed, and `neutral_rate` is that share under the setting's floor.
            `p_above_floor` tests whether the first is higher, without a correction for several settings.
        """
        return count_table(self._settings)

    def to_pandas(self) -> pd.DataFrame:
        """Returns the rows as a table.

        Returns
        -------
        DataFrame
            A row for each question and setting, and a column for each field of `LabelRow`.
        """
        return pd.DataFrame(map(as_json, self), columns=[field.name for field in fields(LabelRow)])

    def to_dataset(self) -> datasets.Dataset:
        """Returns the rows as a Hugging Face dataset.

        Returns
        -------
        datasets.Dataset
            The same rows and columns as `to_pandas` gives.
        """
        import datasets

        return datasets.Dataset.from_list(list(map(as_json, self)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the rows as JSON Lines.

        Parameters
        ----------
        path
            The file. One that exists is replaced.
        """
        write_rows(Path(path), self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Labels:
        """Reads a file that `save` wrote, or a run's labels.jsonl.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Labels
            Its rows, in their order.
        """
        if not (labels := cls(read_rows(Path(path)))):
            raise WackError(f"{path} has no rows.")
        return labels
