"""The samples that the built-in span detector is trained on, and the share of them used in development."""

import re
import sysconfig
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from probes.spans.readings import context_of, source_of
from probes.spans.text.passages import passages_of, terms
from probes.spans.text.segments import segments
from taxonomy import Sample, Span, Taxonomy, inject
from taxonomy.synthetic import statements
from wack_lens.hashing import digest, shuffled

PAIRS_PER_FILE, CONTEXT_SIZE = 5, 700
CODE_FILES, MARKDOWN_FILES = 100, 120
SHORT_ANSWERS = Path(__file__).with_name("short_answers.toml")
_FAULT = re.compile(r"⟦(.*?)¦(.*?)¦(\w+)⟧", re.DOTALL)


def all_samples(ragtruth: Sequence[Sample], markdown: Sequence[Path]) -> list[Sample]:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    # Lists of changes and licences are many, and nothing like the pages that answers are drawn from.
    pages = [
        page
        for folder in markdown
        for page in sorted(folder.rglob("*.md"))
        if not re.search("licen|change|history|conduct", page.name, re.IGNORECASE)
    ]
    files = [
        *shuffled(library, "code", name=lambda path: path.name)[:CODE_FILES],
        *shuffled(pages, "markdown", name=lambda path: path.name)[:MARKDOWN_FILES],
    ]
    injected = inject(files, per_document=PAIRS_PER_FILE, context_size=CONTEXT_SIZE, skip_invalid=True)
    return [*ragtruth, *single_sentences(ragtruth), *injected.samples, *short_answers(SHORT_ANSWERS)]


def development_sources(samples: Sequence[Sample]) -> set[str]:
    """A fixed third of each task's sources, and RAGTruth's few training rows, which are no random sample."""
    chosen: set[str] = set()
    by_task = defaultdict(set)
    for sample in samples:
        if sample.dataset == "ragtruth" and sample.split == "train":
            chosen.add(source_of(sample))
        elif sample.dataset != "ragtruth_sentences":  # those follow the source that they were cut from
            by_task[sample.task_type].add(source_of(sample))
    return chosen.union(*(shuffled(sources, "development")[::3] for sources in by_task.values()))


def single_sentences(ragtruth: Sequence[Sample]) -> Iterator[Sample]:
    """For each source, a faithful sentence behind its nearest passages, and the same with a fault.

    RAGTruth's answers are long and their wrong numbers are few. These are short, yet in a model's own words.
    """
    by_source = defaultdict(list)
    for sample in ragtruth:
        if not sample.labels and sample.task_type != "Data2txt":
            by_source[source_of(sample)].append(sample)
    for source, samples in by_source.items():
        rng, passages = Random(source), passages_of(context_of(samples[0]))
        contexts = {}
        for sample in samples:
            for start, end in segments(sample.answer, 0, 400):
                sentence = sample.answer[start:end]
                nearest = passages.nearest(sentence, rng.choice([250, 500]))
                context, needed = passages.premise(nearest), set(terms(sentence))
                if len(sentence) > 30 and len(needed & set(terms(context))) >= 0.75 * len(needed) > 0:
                    contexts[sentence] = context
        sentences = [sentence for sentence in contexts if "passage" not in sentence.lower()]
        faults = {
            "numerical": statements.changed_numbers(sentences, rng),
            "temporal": statements.changed_dates(sentences, rng),
            "entity": statements.changed_names(sentences, rng),
            "relational": statements.reversed_senses(sentences),
        }
        # A fault contradicts the context only if the context has what it replaces.
        options = {
            label: shown
            for label, found in faults.items()
            if (shown := [f for f in found if f.clean[f.start : f.end] in contexts[f.clean] and f.start])
        }
        for label in rng.sample(sorted(options), min(2, len(options))):
            fault = rng.choice(options[label])
            span = Span(
                start=fault.offsets[0], end=fault.offsets[1], category="contradiction", subcategory=label
            )
            for answer, spans in ((fault.clean, []), (fault.answer, [span])):
                yield _sample(
                    "ragtruth_sentences", "prose", source, contexts[fault.clean], None, answer, spans
                )


def short_answers(path: Path) -> Iterator[Sample]:
    pair_of = {subcategory: (category, subcategory) for category, subcategory in Taxonomy().pairs}
    pair_of |= {"entity": ("contradiction", "entity"), "name": ("fabricated_reference", "entity")}
    for modality, entries in tomllib.loads(path.read_text(encoding="utf-8")).items():
        for entry in entries:
            about = (path.stem, modality, digest(entry["context"]), entry["context"], entry.get("question"))
            for marked in entry["answers"]:
                yield _sample(*about, _FAULT.sub(r"\1", marked), [])
                for fault in _FAULT.finditer(marked):
                    before, after = (
                        _FAULT.sub(r"\1", part) for part in (marked[: fault.start()], marked[fault.end() :])
                    )
                    wrong, (category, subcategory) = fault[2], pair_of[fault[3]]
                    start = len(before) + len(wrong) - len(wrong.lstrip(" ,;\n\t"))
                    end = len(before) + len(wrong.rstrip())
                    span = Span(start=start, end=end, category=category, subcategory=subcategory)
                    yield _sample(*about, before + wrong + after, [span])


def _sample(
    dataset: str,
    modality: str,
    source: str,
    context: str,
    question: str | None,
    answer: str,
    spans: list[Span],
) -> Sample:
    fields = {"prompt": context, "question": question, "answer": answer, "labels": spans, "split": "train"}
    fields |= {"task_type": f"{dataset}_{modality}", "dataset": dataset, "context_modality": modality}
    return Sample.model_validate(fields | {"metadata": {"source_id": source, "synthetic": True}})
