"""Walks the user's files, and makes pairs of a faithful and a faulty answer from each."""

import hashlib
import tokenize
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from os import PathLike
from pathlib import Path
from random import Random

from taxonomy.labels import Taxonomy
from taxonomy.samples import Sample, TaxonomyError
from taxonomy.sources.conversion import Conversion, collect
from taxonomy.sources.job import ConversionJob
from taxonomy.synthetic import code, markdown
from taxonomy.synthetic.edits import Excerpt, Fault, faults_where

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
    """Makes pairs of synthetic samples: an answer that its context supports, and the same with one fault.

    Parameters
    ----------
    paths
        Python and markdown files, or folders of them. Each file's samples all lie in one split.
    per_document
        The most pairs from one file.
    context_size
        The most characters in a context.
    seed
        Chooses the faults and the splits.
    skip_invalid
        Whether to list unreadable files in the result and go on. Otherwise they are an error.
    verbatim
        Whether the supported answer quotes its context. Otherwise it is in other words.

    Returns
    -------
    Conversion
        The `samples`, and the files that were skipped or left out.

    Examples
    --------
    >>> write_samples(inject(["src", "docs"]).samples, "samples/synthetic")
    """
    seen: set[str] = set()

    def pairs_of(path: Path, name: str) -> list[Sample] | str:
        source = _SOURCE_OF_SUFFIX[path.suffix.lower()]
        text = _read(path, source)
        source_id = hashlib.sha256(text.encode()).hexdigest()[:16]
        # Seeded by the text, so that a file's faults do not depend on the files beside it.
        rng = Random(f"{seed} {source_id}")
        excerpts = _EXCERPTS[source](text, context_size, rng, verbatim)
        usable = list(islice((each for each in excerpts if any(each.faults.values())), per_document))
        if not usable or source_id in seen:
            return "copy of another file" if usable else "nothing to change"
        seen.add(source_id)
        metadata = {"source_id": source_id, "synthetic": True, "file": name}
        faults, job = islice(_chosen(usable, rng), per_document), ConversionJob(source, path, Taxonomy())
        return [sample for chosen in faults for sample in _pair(*chosen, job, metadata)]

    files = _files([paths] if isinstance(paths, str | PathLike) else paths)
    found = collect(((str(path), partial(pairs_of, path, name)) for path, name in files), skip_invalid)
    if not found.samples:
        raise TaxonomyError("No fault could be injected: give files with functions or sentences that fit.")
    return replace(found, samples=list(_with_splits(found.samples, seed)))


def _files(paths: Iterable[str | PathLike[str]]) -> Iterator[tuple[Path, str]]:
    """Yields each file, with its name below the given folder, which gives away no folder above that."""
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
    """Yields a fault from each excerpt in turn, of the kind used least so far, and one to an answer."""
    used: Counter[str] = Counter()
    answers: set[str] = set()
    while excerpts:
        remaining = []
        for excerpt in excerpts:
            if fresh := faults_where(excerpt.faults, lambda fault: fault.clean not in answers):
                label = min(fresh, key=lambda label: (used[label], rng.random()))
                fault = rng.choice(fresh[label])
                used[label] += 1
                answers.add(fault.clean)
                remaining.append(excerpt)
                yield excerpt, label, fault
        excerpts = remaining


def _pair(excerpt: Excerpt, label: str, fault: Fault, job: ConversionJob, metadata: dict) -> Iterator[Sample]:
    """Yields the faithful sample and the faulty one."""
    context, question, name = excerpt.context, excerpt.question, f"synthetic_{job.source}"
    asked = {"prompt": f"{question}\n\n{context}", "context": context, "question": question}
    about = {"split": "train", "task_type": name, "dataset": name, "metadata": metadata}
    span = {"start": fault.offsets[0], "end": fault.offsets[1], "label": label}
    yield job.sample(asked | about | {"answer": fault.clean, "labels": []})
    yield job.sample(asked | about | {"answer": fault.answer, "labels": [span]})


def _with_splits(samples: list[Sample], seed: int) -> Iterator[Sample]:
    """Yields the samples, document by document, each with its document's split."""
    for source in _EXCERPTS:
        documents = defaultdict(list)
        for sample in filter(lambda sample: sample.dataset == f"synthetic_{source}", samples):
            documents[sample.metadata["source_id"]].append(sample)
        for split, name in zip(cycle(_SPLITS), Random(seed).sample(sorted(documents), len(documents))):
            yield from (sample.model_copy(update={"split": split}) for sample in documents[name])
