"""The samples that the built-in span detector is trained on, and the share of them used in development."""

import re
import sysconfig
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from probes.spans.answers import context_of, source_of
from probes.spans.text.passages import passages_of, terms
from probes.spans.text.segments import segments
from taxonomy import Sample, Span, Taxonomy, inject
from taxonomy.synthetic import statements
from wack_lens.hashing import digest, shuffled

PAIRS_PER_FILE, CONTEXT_SIZE = 5, 700
CODE_FILES, MARKDOWN_FILES = 100, 120
SHORT_ANSWERS = Path(__file__).with_name("short_answers.toml")
TABLES = 75
_SHORT = ("ragtruth_sentences", SHORT_ANSWERS.stem, "tables")
# Model-written: a table's first column, and its other columns, each with the values to draw from.
_ROW_NAMES = {
    "Name": "Ada Boris Chen Dana Emre Farah Goran",
    "Option": "timeout retries workers depth limit cache_size level",
    "Product": "Lamp Desk Kettle Monitor Sofa Router Printer",
    "City": "Lyon Osaka Quito Perth Turin Accra Bergen",
    "Service": "api auth search billing gateway queue storage",
}
_COLUMNS = {
    "default": "0 1 5 16 30 64 256 1024 3000 8000",
    "price": "$4 $12 $25 $49 $80 $150 $999",
    "year": "1987 1994 2003 2011 2018 2022",
    "score": "0.42 0.77 0.91 61.5 73.0 88.2",
    "status": "active retired planned beta stable",
    "owner": "Ito Silva Novak Mensah Larsen",
    "size": "2MB 40MB 512MB 3GB",
    "enabled": "true false",
}
_GREETINGS = ("Sure! ", "Of course. ", "Here is the answer: ", "Good question. ", "Here's what I found:\n\n")
_FAREWELLS = (
    "I hope this helps!",
    "Let me know if you have more questions.",
    "Is there anything else you would like to know?",
    "The text gives no further details.",
    "I could not find more about this in the context.",
    "Feel free to ask if something is unclear.",
)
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
    short = [*single_sentences(ragtruth), *short_answers(SHORT_ANSWERS), *table_answers()]
    return [*ragtruth, *injected.samples, *map(with_courtesies, short)]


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


def first_sources(samples: Sequence[Sample], count: int, development: set[str]) -> list[Sample]:
    """`count` sources of each task with long contexts, development ones last. More only add to them."""
    by_task = defaultdict(set)
    for sample in samples:
        if sample.dataset not in _SHORT:
            by_task[sample.task_type].add(source_of(sample))
    chosen = {
        source
        for sources in by_task.values()
        for source in sorted(shuffled(sources, "read"), key=development.__contains__)[:count]
    }
    return [sample for sample in samples if sample.dataset in _SHORT or source_of(sample) in chosen]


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


def table_answers() -> Iterator[Sample]:
    """Real documentation has few tables, and users' contexts have many."""
    rng = Random(0)
    with TemporaryDirectory() as folder:
        for number in range(TABLES):
            first, headings = rng.choice(sorted(_ROW_NAMES)), rng.sample(sorted(_COLUMNS), rng.randint(1, 3))
            rows = [[first, *headings], ["---"] * (1 + len(headings))]
            for name in rng.sample(_ROW_NAMES[first].split(), rng.randint(2, 6)):
                rows.append([name, *(rng.choice(_COLUMNS[heading].split()) for heading in headings)])
            text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
            Path(folder, f"{number:03}.md").write_text(text, encoding="utf-8")
        for sample in inject(folder, per_document=2).samples:
            yield sample.model_copy(update={"dataset": "tables", "task_type": "tables", "question": None})


def with_courtesies(sample: Sample) -> Sample:
    """A greeting or a farewell claims nothing. One answer in five gets one."""
    rng = Random(sample.prompt + sample.answer)
    if rng.random() > 0.2 or not sample.answer.endswith("."):
        return sample
    before, after = rng.choice([(rng.choice(_GREETINGS), ""), ("", f" {rng.choice(_FAREWELLS)}")])
    spans = [
        s.model_copy(update={"start": s.start + len(before), "end": s.end + len(before)})
        for s in sample.labels
    ]
    return sample.model_copy(update={"answer": before + sample.answer + after, "labels": spans})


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
