"""Coloured spans in the terminal and in a page, and the detector's scores as tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from rich.text import Text

from experiments.report.page import templates
from experiments.report.terminal import console, printable, say, show_table
from taxonomy import Sample, Span
from wack_lens.files import write_text

COLOURS = {"contradiction": "#f4b183", "unsupported_addition": "#9fd0f0", "fabricated_reference": "#e3b5d3"}
# Example and span F1 on RAGTruth's 2,700 test samples, as their authors published them.
PUBLISHED = (
    "GPT-4 prompted 63.4 / 28.3; tuned Llama-2-13B 78.7 / 52.7; LettuceDetect base 76.1 / 55.4, "
    "large 79.2 / 58.9; RAG-HAT 83.9 / none"
)


def _pieces(answer: str, spans: Sequence[Span]) -> Iterator[tuple[str, Span | None, str]]:
    """The answer cut at the spans' edges, each piece with its span and that span's caption."""
    reached = 0
    for span in spans:
        name = "/".join(filter(None, (span.category, span.subcategory)))
        yield answer[reached : span.start], None, ""
        yield answer[span.start : span.end], span, f"{name} {span.confidence:.2f}"
        reached = span.end
    yield answer[reached:], None, ""


def _brief(span: Span) -> str:
    text = " ".join((span.text or "").split())
    return text if len(text) <= 40 else f"{text[:39]}…"


def show_spans(answer: str, spans: Sequence[Span]) -> None:
    """The brackets say the same as the colours, for a terminal that has none."""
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
            line = f"  {_brief(span)} ← {' '.join(evidence.split())}"
            console().print(Text(printable(line), "dim"), soft_wrap=True)


def write_spans(path: Path, samples: Sequence[Sample], found: Sequence[Sequence[Span]]) -> None:
    shown = [
        (sample, list(_pieces(sample.answer, spans))) for sample, spans in zip(samples, found, strict=True)
    ]
    write_text(path, templates().get_template("spans.html").render(samples=shown, colours=COLOURS))


def show_scores(table: pd.DataFrame) -> None:
    for (synthetic, modality, task), group in table.groupby(["synthetic", "modality", "task"], sort=False):
        say(f"{'Synthetic ' * bool(synthetic)}{modality}, {task}: {group['samples'].iloc[0]:,} samples")
        rows = [
            [
                str(method),
                *(
                    f"{100 * r.f1:.1f} ({100 * r.f1_low:.0f}-{100 * r.f1_high:.0f})"
                    for r in each.itertuples()
                ),
            ]
            for method, each in group.groupby("method", sort=False)
        ]
        show_table(["F1 (95% interval)", *group["level"].unique()], rows, 1)
