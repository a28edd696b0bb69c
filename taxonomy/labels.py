"""The label space, and the tables that map each source's own labels into it."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints

from taxonomy.errors import TaxonomyError
from taxonomy.samples import OMISSION, SUPPORTED, Modality
from taxonomy.validation import check_version, located

FORMAT_VERSION = 1
MAX_TOML_BYTES = 2**20

_SPAN_CATEGORIES = {
    "contradiction": "says one thing where the context says another",
    "unsupported_addition": "says what the context neither gives nor denies",
    "fabricated_reference": "names something that the context lacks",
}
_OTHER_CATEGORIES = {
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
        self._subcategories: dict[str, dict[str, str]] = {category: {} for category in _SPAN_CATEGORIES}
        self._tables: dict[str, dict[str, tuple[str, str | None]]] = {}
        self._modalities: dict[str, Modality] = {}
        self._add(_builtin())
        with located("the added labels"):
            self._add(
                _Tables.model_validate({"subcategories": subcategories or {}, "sources": sources or {}})
            )

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Self:
        """The built-in taxonomy, extended by a file with `subcategories` and `sources` tables."""
        taxonomy = cls()
        with located(path):
            try:
                if Path(path).stat().st_size > MAX_TOML_BYTES:
                    raise TaxonomyError(f"it is larger than the limit of {MAX_TOML_BYTES:,} bytes.")
                taxonomy._add(_parse(Path(path).read_text(encoding="utf-8-sig")))
            except OSError as error:
                raise TaxonomyError(f"it cannot be read ({error.strerror}).") from None
            except UnicodeDecodeError:
                raise TaxonomyError("it is not UTF-8 text; save it as UTF-8.") from None
            except (tomllib.TOMLDecodeError, RecursionError) as error:
                raise TaxonomyError(f"it is not valid TOML ({error}).") from None
        return taxonomy

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories that a span can have. `supported` and `omission` are not among them."""
        return tuple(self._subcategories)

    @property
    def pairs(self) -> tuple[tuple[str, str | None], ...]:
        """Every valid (category, subcategory) of a span. The subcategory may always be None."""
        return tuple(
            (category, name) for category, names in self._subcategories.items() for name in (None, *names)
        )

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(self._tables)

    def describe(self, category: str, subcategory: str | None = None) -> str:
        """What a span with this label does, as a phrase. An invalid pair is an error."""
        if category in _OTHER_CATEGORIES and subcategory is None:
            return _OTHER_CATEGORIES[category]
        self._check_pair(category, subcategory)
        if subcategory is None:
            return _SPAN_CATEGORIES[category]
        return self._subcategories[category][subcategory]

    def table(self, source: str) -> dict[str, tuple[str, str | None]]:
        """A source's native labels, each with its (category, subcategory) or `("omission", None)`."""
        self._check_source(source)
        return dict(self._tables[source])

    def modality(self, source: str) -> Modality:
        self._check_source(source)
        return self._modalities[source]

    def map_label(self, source: str, label: str) -> tuple[str, str | None]:
        """The (category, subcategory) of one native label. An unknown one is an error."""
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

    def _check_source(self, source: str) -> None:
        if source not in self._tables:
            raise TaxonomyError(f"There is no source {source!r}; use {', '.join(self._tables)}.")


def _parse(text: str) -> _Tables:
    document = tomllib.loads(text)
    check_version(document.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    return _Tables.model_validate(document)


@cache
def _builtin() -> _Tables:
    return _parse(files("taxonomy").joinpath("builtin.toml").read_text(encoding="utf-8"))
