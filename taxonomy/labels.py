"""The label space, and the tables that map each source's own labels into it."""

from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints

from taxonomy.errors import TaxonomyError, located
from taxonomy.samples import CATEGORIES, OMISSION, SUPPORTED, Modality
from wack_lens.files import FORMAT_VERSION, check_version, read_toml

_MEANINGS = {
    "contradiction": "says one thing where the context says another",
    "unsupported_addition": "says what the context neither gives nor denies",
    "fabricated_reference": "names something that the context lacks",
    SUPPORTED: "follows from the context",
    OMISSION: "leaves out something that the answer needed",
}


class _Source(BaseModel, extra="forbid"):
    modality: Modality | None = None
    labels: dict[str, str]


class _Tables(BaseModel, extra="forbid"):
    subcategories: dict[str, dict[Annotated[str, StringConstraints(pattern=r"^[^/]+$")], str]] = {}
    sources: dict[str, _Source] = {}


class Taxonomy:
    """The built-in labels and source tables, with the user's additions on top.

    `subcategories` is `{category: {name: description}}`. `sources` is
    `{name: {"modality": ..., "labels": {native label: "category/subcategory"}}}`.
    A name that exists already is redefined. The categories themselves are fixed.
    """

    def __init__(
        self,
        *,
        subcategories: Mapping[str, Mapping[str, str]] | None = None,
        sources: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._subcategories: dict[str, dict[str, str]] = {category: {} for category in CATEGORIES}
        self._tables: dict[str, dict[str, tuple[str, str | None]]] = {}
        self._modalities: dict[str, Modality] = {}
        self._add(_builtin())
        added = {"subcategories": subcategories or {}, "sources": sources or {}}
        with located("the added labels"):
            self._add(_Tables.model_validate(added))

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Self:
        """Returns the built-in taxonomy, extended by a file with `subcategories` and `sources` tables."""
        taxonomy = cls()
        with located(path):
            document = read_toml(Path(path))
            check_version(document.pop("format_version", FORMAT_VERSION), "it")
            taxonomy._add(_Tables.model_validate(document))
        return taxonomy

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories that a span can have. `supported` and `omission` are not among them."""
        return CATEGORIES

    @property
    def pairs(self) -> tuple[tuple[str, str | None], ...]:
        """Every valid (category, subcategory) of a span. The subcategory may always be None."""
        return tuple((parent, name) for parent in CATEGORIES for name in (None, *self._subcategories[parent]))

    @property
    def sources(self) -> tuple[str, ...]:
        """The names that `convert` takes."""
        return tuple(self._tables)

    def describe(self, category: str, subcategory: str | None = None) -> str:
        """Returns what a span with this label does, as a phrase. An invalid pair is an error."""
        if subcategory is None and category in _MEANINGS:
            return _MEANINGS[category]
        self._check_pair(category, subcategory)
        return self._subcategories[category][str(subcategory)]

    def table(self, source: str) -> dict[str, tuple[str, str | None]]:
        """Returns a source's native labels, each with its (category, subcategory) or `("omission", None)`."""
        if source not in self._tables:
            raise TaxonomyError(f"There is no source {source!r}; use {', '.join(self._tables)}.")
        return dict(self._tables[source])

    def modality(self, source: str) -> Modality:
        """Returns the modality of a source's samples: "prose", "code" or "markdown"."""
        self.table(source)  # raises if there is no such source
        return self._modalities[source]

    def map_label(self, source: str, label: str) -> tuple[str, str | None]:
        """Returns the (category, subcategory) of one native label. An unknown one is an error."""
        table = self.table(source)
        if label not in table:
            raise TaxonomyError(f"{label!r:.60} is not a label of {source}, which has {', '.join(table)}.")
        return table[label]

    def _add(self, tables: _Tables) -> None:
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
            raise TaxonomyError(
                f"{subcategory!r} is not a subcategory of {category}; "
                f"add it under subcategories, or use {', '.join(names)}."
            )


@cache
def _builtin() -> _Tables:
    return _Tables.model_validate(read_toml(Path(__file__).with_name("builtin.toml")))
