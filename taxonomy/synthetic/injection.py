"""Walks the user's files, and makes pairs of a faithful and a faulty answer from each."""

import hashlib
import tokenize
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from random import Random

from taxonomy.errors import TaxonomyError
from taxonomy.labels import Taxonomy
from taxonomy.samples import Sample, Span
from taxonomy.sources.conversion import Conversion
from taxonomy.synthetic import code, markdown
from taxonomy.synthetic.edits import Excerpt, Fault
from taxonomy.validation import located

MAX_FILE_BYTES = 2**20

_SOURCE_OF_SUFFIX = {".py": "code", ".md": "markdown", ".markdown": "markdown"}
_EXCERPTS = {"code": code.excerpts, "markdown": markdown.excerpts}
_NOT_THE_USERS = {"node_modules", "site-packages", "__pycache__"}
# Given to a source's shuffled documents in turn, so that even three of them fill every split.
_SPLITS = ("train", "test", "dev", *["train"] * 7)


def inject(
    paths: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    per_document: int = 10,
    context_size: int = 2000,
    seed: int = 0,
    skip_invalid: bool = False,
    verbatim: bool = False,
) -> Conversion:
    """Synthetic samples from the Python and markdown files under `paths`.

    Each document gives up to `per_document` pairs: an answer that its context supports, and the same
    answer with one fault. Contexts have at most `context_size` characters. A document lies in one split.
    The supported answer is in other words than its context, or with `verbatim` a quotation.
    """
    taxonomy = Taxonomy()
    documents: dict[str, dict[str, list[Sample]]] = {source: {} for source in _EXCERPTS}
    invalid = []
    left_out: Counter[str] = Counter()
    for path, name in _files([paths] if isinstance(paths, str | PathLike) else paths):
        source = _SOURCE_OF_SUFFIX[path.suffix.lower()]
        try:
            with located(path):
                text = _read(path, source)
                source_id = hashlib.sha256(text.encode()).hexdigest()[:16]
                # Seeded by the text, so that a file's faults do not depend on the files beside it.
                rng = Random(f"{seed} {source_id}")
                excerpts = _EXCERPTS[source](text, context_size, rng, verbatim)
                usable = list(islice((each for each in excerpts if any(each.faults.values())), per_document))
        except TaxonomyError as error:
            if not skip_invalid:
                raise
            invalid.append(str(error))
            continue
        if not usable or source_id in documents[source]:
            left_out["copy of another file" if usable else "nothing to change"] += 1
            continue
        metadata = {"source_id": source_id, "synthetic": True, "file": name}
        documents[source][source_id] = [
            sample
            for excerpt, label, fault in islice(_chosen(usable, rng), per_document)
            for sample in _pair(excerpt, label, fault, source, taxonomy, metadata)
        ]

    samples = [sample for by_id in documents.values() for sample in _with_splits(by_id, seed)]
    if not samples:
        cause = (
            invalid[0] if invalid else "give files with functions, sentences or tables that fit a context."
        )
        raise TaxonomyError(f"No fault could be injected: {cause}")
    return Conversion(samples, invalid, dict(left_out))


def _files(paths: Iterable[str | PathLike[str]]) -> Iterator[tuple[Path, str]]:
    """Each file, with a name that does not give away the folders above the one that was asked for."""
    for root in map(Path, paths):
        if root.is_dir():
            for path in sorted(root.rglob("*")):
                name = path.relative_to(root)
                foreign = any(part.startswith(".") or part in _NOT_THE_USERS for part in name.parts)
                if path.suffix.lower() in _SOURCE_OF_SUFFIX and not foreign and path.is_file():
                    yield path, name.as_posix()
        elif root.suffix.lower() in _SOURCE_OF_SUFFIX:
            yield root, root.name
        else:
            raise TaxonomyError(f"{root}: it is neither a folder nor a {', '.join(_SOURCE_OF_SUFFIX)} file.")


def _read(path: Path, source: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TaxonomyError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        with tokenize.open(path) if source == "code" else path.open(encoding="utf-8-sig") as stream:
            return stream.read()
    except OSError as error:
        raise TaxonomyError(f"it cannot be read ({error.strerror}).") from None
    except (UnicodeDecodeError, SyntaxError):
        raise TaxonomyError("it is not UTF-8 text; save it as UTF-8.") from None


def _chosen(excerpts: list[Excerpt], rng: Random) -> Iterator[tuple[Excerpt, str, Fault]]:
    """Faults from each excerpt in turn, of the kind used least so far, never two in the same answer."""
    used: Counter[str] = Counter()
    answers: set[str] = set()
    while excerpts:
        remaining = []
        for excerpt in excerpts:
            fresh = {
                label: unused
                for label, faults in excerpt.faults.items()
                if (unused := [fault for fault in faults if fault.clean not in answers])
            }
            if fresh:
                label = min(fresh, key=lambda label: (used[label], rng.random()))
                fault = rng.choice(fresh[label])
                used[label] += 1
                answers.add(fault.clean)
                remaining.append(excerpt)
                yield excerpt, label, fault
        excerpts = remaining


def _pair(
    excerpt: Excerpt, label: str, fault: Fault, source: str, taxonomy: Taxonomy, metadata: dict[str, object]
) -> Iterator[Sample]:
    category, subcategory = taxonomy.map_label(source, label)
    start, end = fault.offsets
    span = Span(start=start, end=end, label=label, category=category, subcategory=subcategory)
    for answer, labels in ((fault.clean, []), (fault.answer, [span])):
        yield Sample(
            prompt=f"{excerpt.question}\n\n{excerpt.context}",
            context=excerpt.context,
            question=excerpt.question,
            answer=answer,
            labels=labels,
            split="train",
            task_type=f"synthetic_{source}",
            dataset=f"synthetic_{source}",
            context_modality=taxonomy.modality(source),
            metadata=metadata,
        )


def _with_splits(documents: dict[str, list[Sample]], seed: int) -> Iterator[Sample]:
    for rank, source_id in enumerate(Random(seed).sample(sorted(documents), len(documents))):
        for sample in documents[source_id]:
            yield sample.model_copy(update={"split": _SPLITS[rank % len(_SPLITS)]})
