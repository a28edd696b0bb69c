"""Coloured spans in the terminal and in a page, and the detector's scores as tables."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich.text import Text

from experiments.report.page import write_page
from experiments.report.text import cut_at_marks, one_line
from taxonomy import Sample, Span
from wack_lens.terminal import console, printable, say, show_table

COLOURS = {"contradiction": "#f4b183", "unsupported_addition": "#9fd0f0", "fabricated_reference": "#e3b5d3"}
# Example and span F1 on RAGTruth's 2,700 test samples, as their authors published them.
PUBLISHED = (
    "GPT-4 prompted 63.4 / 28.3; tuned Llama-2-13B 78.7 / 52.7; LettuceDetect base 76.1 / 55.4, "
    "large 79.2 / 58.9; RAG-HAT 83.9 / none"
)


def _pieces(answer: str, spans: Sequence[Span]) -> list[tuple[str, Span | None, str]]:
    """Cuts the answer at the spans' edges, and returns each piece with its span and that span's caption."""
    pieces = cut_at_marks(answer, [(span.start, span.end, span) for span in spans])
    return [(text, span or None, span and _caption(span)) for text, span in pieces]


def _caption(span: Span) -> str:
    return f"{'/'.join(filter(None, (span.category, span.subcategory)))} {span.confidence:.2f}"


def show_spans(answer: str, spans: Sequence[Span]) -> None:
    """Prints the answer with its spans in colour and in brackets, and then each span's evidence."""
    text = Text()
    for piece, span, caption in _pieces(answer, spans):
        if span is None:
            text.append(printable(piece))
        else:
            text.append(f"⟦{printable(piece)}⟧", f"black on {COLOURS[str(span.category)]}")
            text.append(f"({printable(caption)})", "dim")
    console().print(text, soft_wrap=True)
    for span in spans:
        if evidence := getattr(span, "evidence", None):
            line = f"  {one_line(span.text or '', 40)} ← {' '.join(evidence.split())}"
            console().print(Text(printable(line), "dim"), soft_wrap=True)
    say("")


def write_spans(path: Path, checked: Sequence[tuple[Sample, Sequence[Span]]]) -> None:
    """Writes a page that shows each sample's answer with its spans in colour, those with a span first."""
    shown = [(sample, spans, _pieces(sample.answer, spans)) for sample, spans in checked]
    write_page(path, "spans.html", samples=shown, colours=COLOURS)


def show_scores(table: pd.DataFrame) -> None:
    """Prints the F1 scores of `score_methods`, as a table for each group of samples."""
    cells = [f"{100 * r.f1:.1f} ({100 * r.f1_low:.0f}-{100 * r.f1_high:.0f})" for r in table.itertuples()]
    groups = table.assign(cell=cells).groupby(["synthetic", "modality", "task", "samples"], sort=False)
    for (synthetic, modality, task, count), group in groups:
        say(f"{'Synthetic ' * bool(synthetic)}{modality}, {task}: {count:,} samples")
        rows = [[method, *each["cell"]] for method, each in group.groupby("method", sort=False)]
        show_table(["F1 (95% interval)", *group["level"].unique()], rows, 1)
