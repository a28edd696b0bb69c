"""The label space, and the tables that map each source's own labels into it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints

from taxonomy.samples import CATEGORIES, OMISSION, SUPPORTED, Modality, TaxonomyError, located
from wack_lens.files import FORMAT_VERSION, check_version, read_toml

_MEANINGS = {
    "contradiction": "says one thing where the context says another",
    "unsupported_addition": "says what the context neither gives nor denies",
    "fabricated_reference": "names something that the context lacks",
    SUPPORTED: "follows from the context",
    OMISSION: "leaves out something that the answer needed",
}


_BUILT_IN = read_toml(Path(__file__).with_name("builtin.toml"))

Tables = Mapping[str, Mapping[str, Any]]


class _Source(BaseModel, extra="forbid"):
    modality: Modality | None = None
    labels: dict[str, str]


class _Tables(BaseModel, extra="forbid"):
    subcategories: dict[str, dict[Annotated[str, StringConstraints(pattern=r"^[^/]+$")], str]] = {}
    sources: dict[str, _Source] = {}


class Taxonomy:
    """The built-in labels and source tables, with your additions on top.

    A name that exists already is redefined.

    Parameters
    ----------
    subcategories
        `{category: {name: description}}`.
    sources
        `{name: {"modality": ..., "labels": {native label: "category/subcategory"}}}`.

    Attributes
    ----------
    categories
        The three categories that a span can have, which are fixed. `supported` and `omission` are not among
        them.

    Examples
    --------
    >>> taxonomy = Taxonomy(subcategories={"contradiction": {"dosage": "gives another dose than the chart"}})
    >>> taxonomy.describe("contradiction", "dosage")
    'gives another dose than the chart'
    """

    categories = CATEGORIES

    def __init__(self, *, subcategories: Tables | None = None, sources: Tables | None = None) -> None:
        self._subcategories: dict[str, dict[str, str]] = {category: {} for category in CATEGORIES}
        self._tables: dict[str, dict[str, tuple[str, str | None]]] = {}
        self._modalities: dict[str, Modality] = {}
        self._add(_BUILT_IN)
        with located("the added labels"):
            self._add({"subcategories": subcategories or {}, "sources": sources or {}})

    def __repr__(self) -> str:
        return f"Taxonomy({len(self.pairs)} labels, sources: {', '.join(self.sources)})"

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Self:
        """Extends the built-in taxonomy by a file.

        Parameters
        ----------
        path
            A TOML file with `subcategories` and `sources` tables.

        Returns
        -------
        Taxonomy
            The built-in labels and the file's.
        """
        taxonomy = cls()
        with located(path):
            document = read_toml(Path(path))
            check_version(document.pop("format_version", FORMAT_VERSION), "it")
            taxonomy._add(document)
        return taxonomy

    @property
    def pairs(self) -> tuple[tuple[str, str | None], ...]:
        """Every valid (category, subcategory) of a span. The subcategory may always be None."""
        return tuple((parent, name) for parent in CATEGORIES for name in (None, *self._subcategories[parent]))

    @property
    def sources(self) -> tuple[str, ...]:
        """The names that `convert` takes."""
        return tuple(self._tables)

    def describe(self, category: str, subcategory: str | None = None) -> str:
        """Says what a label means. An invalid pair is an error.

        Parameters
        ----------
        category, subcategory
            The label.

        Returns
        -------
        str
            A phrase that says what a span with this label does.
        """
        if subcategory is None and category in _MEANINGS:
            return _MEANINGS[category]
        self._check_pair(category, subcategory)
        return self._subcategories[category][str(subcategory)]

    def table(self, source: str) -> dict[str, tuple[str, str | None]]:
        """Lists how a source's own labels are converted.

        Parameters
        ----------
        source
            One of `sources`.

        Returns
        -------
        dict
            Each native label with its (category, subcategory), or with `("omission", None)`.
        """
        if source not in self._tables:
            raise TaxonomyError(f"There is no source {source!r}; use {', '.join(self._tables)}.")
        return dict(self._tables[source])

    def modality(self, source: str) -> Modality:
        """Says what kind of text a source's contexts are.

        Parameters
        ----------
        source
            One of `sources`.

        Returns
        -------
        str
            "prose", "code" or "markdown".
        """
        self.table(source)  # raises if there is no such source
        return self._modalities[source]

    def map_label(self, source: str, label: str) -> tuple[str, str | None]:
        """Converts one of a source's own labels. An unknown one is an error.

        Parameters
        ----------
        source
            One of `sources`.
        label
            The native label.

        Returns
        -------
        tuple
            Its category and subcategory.
        """
        if label not in (table := self.table(source)):
            raise TaxonomyError(f"{label!r:.60} is not a label of {source}, which has {', '.join(table)}.")
        return table[label]

    def _add(self, document: Mapping[str, Any]) -> None:
        tables = _Tables.model_validate(document)
        for category, descriptions in tables.subcategories.items():
            self._check_pair(category, None)
            self._subcategories[category].update(descriptions)
        for name, source in tables.sources.items():
            self._modalities[name] = source.modality or self._modalities.get(name, "prose")
            table = self._tables.setdefault(name, {})
            for label, target in source.labels.items():
                category, _, subcategory = target.partition("/")
                if target != OMISSION:
                    with located(f"label {label!r} of {name}"):
                        self._check_pair(category, subcategory or None)
                table[label] = (category, subcategory or None)

    def _check_pair(self, category: str, subcategory: str | None) -> None:
        if category not in self._subcategories:
            raise TaxonomyError(f"{category!r} is not a span category; use {', '.join(self.categories)}.")
        names = self._subcategories[category]
        if subcategory is not None and subcategory not in names:
            advice = f"add it under subcategories, or use {', '.join(names)}"
            raise TaxonomyError(f"{subcategory!r} is not a subcategory of {category}; {advice}.")
