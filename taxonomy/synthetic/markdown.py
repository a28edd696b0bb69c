"""Faults in statements taken from a markdown document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from random import Random

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from taxonomy.synthetic import statements
from taxonomy.synthetic.edits import Excerpt, Fault, faults_where
from taxonomy.synthetic.statements import CITATION, EQUATION, WORDING, reworded

_SENTENCE_END = re.compile(r"(?<=[a-z)`]{2}[.!?])\s+(?=[A-Z])")
_SENTENCE_LENGTHS = range(30, 400)
# For documents whose every heading is in the context.
_USUAL_HEADINGS = ("Troubleshooting", "Known limitations", "Advanced usage", "Migration guide", "Appendix")


@dataclass
class _Part:
    """A run of whole blocks of a document."""

    text: str = ""
    headings: list[str] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    tables: list[list[list[str]]] = field(default_factory=list)


def excerpts(text: str, context_size: int, rng: Random, verbatim: bool) -> Iterator[Excerpt]:
    """Yields one excerpt per run of blocks that fits in `context_size` characters."""
    parts = _parts(text, context_size)
    rng.shuffle(parts)
    sentences = [sentence for part in parts for sentence in part.sentences]
    headings = [heading for part in parts for heading in part.headings]
    citations = [match[0] for sentence in sentences for match in CITATION.finditer(sentence)]

    for part in parts:
        # What is borrowed from the rest of the document must not be in this context too.
        shown = " ".join(part.text.split()).casefold()
        foreign_sentences = [s for s in sentences if s not in part.sentences and s.casefold() not in shown]
        foreign_citations = [citation for citation in citations if citation.casefold() not in shown]
        foreign_headings = [heading for heading in headings if heading.casefold() not in shown]
        foreign_headings = foreign_headings or [h for h in _USUAL_HEADINGS if h.casefold() not in shown]
        quotations = part.sentences
        if not verbatim:
            part = replace(part, sentences=[reworded(sentence, rng) for sentence in quotations])
            borrowed = rng.sample(foreign_sentences, min(len(foreign_sentences), len(quotations)))
            foreign_sentences = [reworded(sentence, rng) for sentence in borrowed]
        faults = {
            "contradicted_number": statements.changed_numbers(part.sentences, rng),
            "contradicted_date": statements.changed_dates(part.sentences, rng),
            "contradicted_entity": statements.changed_names(part.sentences, rng),
            "RELATIONAL": statements.reversed_senses([] if verbatim else part.sentences),
            "contradicted_table_cell": _changed_cells(part, rng, verbatim),
            "extra_claim": _extra_claims(part, foreign_sentences, rng),
            "fabricated_section_ref": _invented_sections(part, foreign_headings, rng),
            "fabricated_citation": _invented_citations(part, foreign_citations, rng),
            "fabricated_equation_ref": _invented_equations(part, rng),
        }
        # An edit that happens to give another statement of the context is no fault.
        true = {*quotations, *part.sentences}
        real_faults = faults_where(faults, lambda fault: fault.answer not in true)  # noqa: B023 (used at once)
        yield Excerpt(part.text, "What does the document say?", real_faults)


def _parts(text: str, size: int) -> list[_Part]:
    lines = text.split("\n")
    parts = [_Part()]
    for block in SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(text)).children:
        source = "\n".join(lines[slice(*block.map or (0, 0))]).rstrip()
        if len(source) > size:
            parts.append(_Part())
            continue
        if len(parts[-1].text) + 2 + len(source) > size:
            parts.append(_Part())
        part = parts[-1]
        part.text = f"{part.text}\n\n{source}" if part.text else source
        for node in block.walk():
            if node.type == "heading" and _content(node):
                part.headings.append(_content(node))
            elif node.type == "paragraph":
                part.sentences += filter(_is_statement, _SENTENCE_END.split(_content(node)))
            elif node.type == "table":
                rows = [row.children for row in node.walk() if row.type == "tr"]
                part.tables.append([[_content(cell).replace("|", r"\|") for cell in row] for row in rows])
    return [part for part in parts if part.text]


def _content(node: SyntaxTreeNode) -> str:
    return " ".join(node.children[0].content.split())


def _is_statement(sentence: str) -> bool:
    return len(sentence) in _SENTENCE_LENGTHS and sentence.endswith(".") and sentence[0] not in "[!<"


def _changed_cells(part: _Part, rng: Random, verbatim: bool) -> Iterator[Fault]:
    for header, *rows in part.tables:
        top = f"{_row(header)}\n{_row(['---'] * len(header))}\n"
        for row in rows:
            # The first cell says which row is meant, so it stays.
            for column in range(1, len(row)):
                also_true = {other[column] for other in rows if other[0] == row[0]}
                values = sorted({other[column] for other in rows} - also_true - {""})
                values = [value for value in values if "![" not in value]  # A badge states no fact.
                if not (row[0] and row[column] and "![" not in row[column] and values):
                    continue
                if verbatim or not header[column] or rng.random() < 0.25:
                    answer, start = top + _row(row), len(top) + len(_row(row[:column])) + 1
                else:
                    template = rng.choice(WORDING["cell_sentences"])
                    names = {"row": row[0], "heading": header[column]}
                    before, after = (half.format(**names) for half in template.split("{cell}"))
                    answer, start = before + row[column] + after, len(before)
                yield Fault(answer, start, start + len(row[column]), rng.choice(values))


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _extra_claims(part: _Part, foreign: list[str], rng: Random) -> Iterator[Fault]:
    for first, second in pairwise(part.sentences if foreign else ()):
        clean = f"{first} {second}"
        start, end = rng.choice([(0, len(first)), (len(first) + 1, len(clean))])
        yield Fault(clean, start, end, rng.choice(foreign))


def _invented_sections(part: _Part, foreign: list[str], rng: Random) -> Iterator[Fault]:
    for sentence in part.sentences if part.headings and foreign else ():
        lead, heading = f'{sentence} See also the section "', rng.choice(part.headings)
        yield Fault(f'{lead}{heading}".', len(lead), len(lead) + len(heading), rng.choice(foreign))


def _invented_citations(part: _Part, foreign: list[str], rng: Random) -> Iterator[Fault]:
    for sentence in part.sentences:
        for citation in CITATION.finditer(sentence):
            is_link = citation[0].startswith("[")
            if same_form := [other for other in foreign if other.startswith("[") == is_link]:
                yield Fault(sentence, *citation.span(), rng.choice(same_form))


def _invented_equations(part: _Part, rng: Random) -> Iterator[Fault]:
    used = set(re.findall(r"[0-9]+", part.text))
    unused = [number for number in map(str, range(1, 30)) if number not in used]
    for sentence in part.sentences if unused else ():
        for reference in EQUATION.finditer(sentence):
            yield Fault(sentence, *reference.span(), re.sub("[0-9]+", rng.choice(unused), reference[0]))
