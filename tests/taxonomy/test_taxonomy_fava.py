import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taxonomy import Taxonomy, TaxonomyError, convert
from taxonomy.sources.fava import parse_tags

LABELS = list(Taxonomy().table("fava"))


def parse(tagged, **options):
    text, spans = parse_tags(tagged, LABELS, correction="mark", **options)
    return text, [(text[span.start : span.end], span.label) for span in spans]


@pytest.mark.parametrize(
    ("field", "context", "pair"),
    [
        ("errored_passage", {"evidence": "Oslo"}, "<delete>Oslo</delete><mark>Bern</mark>"),
        ("annotated", {"reference": "Oslo"}, "<delete>Bern</delete><mark>Oslo</mark>"),
        ("completion", {"prompt": "Oslo[Text] In Bern."}, "<mark>Oslo</mark><delete>Bern</delete>"),
        ("gold_annotations", {"references": "Oslo"}, "Bern"),
    ],
)
def test_each_layout_keeps_the_wrong_text(field, context, pair, jsonl):
    [sample] = convert("fava", jsonl([context | {field: f"🙂\r\nIn <entity>{pair}</entity>."}])).samples
    assert (sample.answer, sample.context, sample.split) == ("🙂\r\nIn Bern.", "Oslo", "test")
    assert [(span.start, span.end, span.subcategory) for span in sample.labels] == [(6, 10, "entity")]


def test_quirks_that_are_not_errors():
    assert parse("<contradictory><delete>No.</delete><contradictory> So") == (
        "No. So",
        [("No.", "Contradictory")],
    )
    assert parse("a<Invented> b <entity>c</entity></invented>")[1] == [("b c", "Invented"), ("c", "Entity")]
    assert parse("1 < 2, list<int>", untagged="list<int>") == ("1 < 2, list<int>", [])


@pytest.mark.parametrize(
    ("tagged", "cause"),
    [
        ("<entity>a<entity>", "<entity> is never closed"),
        ("<contradictory>a<contradictory>", "never closed"),
        ("a</entity>", "no tag is open"),
        ("<entity>a</relation>", "<entity> is open"),
        ("<entty>a</entty>", "<entty> is unknown"),
        ("<entity a /entity>", "broken tag"),
        ("<entity>a</entity></contr", "broken tag"),
        ("<delete>a</delete>", "outside any tag"),
        ("<entity><mark>a</mark></entity>", "holds no wrong text"),
        pytest.param("<entity>" * 33, "more than 32", id="nested"),
    ],
)
def test_malformed_tags(tagged, cause):
    with pytest.raises(TaxonomyError, match=cause):
        parse(tagged)


plain = st.text(st.characters(exclude_characters="<", exclude_categories=["Cs"]))


@given(st.lists(st.tuples(plain, plain.map(str.strip).filter(bool), plain, st.sampled_from(LABELS))))
def test_tagging_then_parsing_gives_the_spans_back(pieces):
    tagged = "".join(
        f"{before}<{label}><mark>{right}</mark><delete>{wrong}</delete></{label}>"
        for before, wrong, right, label in pieces
    )
    text = "".join(before + wrong for before, wrong, _, _ in pieces)
    assert parse(tagged) == (text, [(wrong, label) for _, wrong, _, label in pieces])


tags = [f"<{slash}{name}>" for slash in ("", "/") for name in ("entity", "contradictory", "mark", "delete")]


@given(st.lists(st.sampled_from([*tags, "<entity>é</entity>", "a", " ", "<", ">"]), max_size=8))
def test_any_tag_soup_parses_or_is_refused(pieces):
    try:
        text, spans = parse("".join(pieces))
    except TaxonomyError:
        return
    assert all(wrong.strip() == wrong != "" for wrong, _ in spans)
    assert not any(tag in text for tag in tags)


@pytest.mark.parametrize(("field", "invalid"), [("gold_annotations", 64), ("silver_annotations", 84)])
def test_real_mfava(field, invalid, shared_data):
    path = shared_data / "spans" / "mfava_german.jsonl.gz"
    with pytest.raises(TaxonomyError, match=rf"line \d+: .*Invalid inputs: {invalid};"):
        convert("fava", path, tagged_field=field)
    conversion = convert("fava", path, tagged_field=field, skip_invalid=True)
    skipped = {int(re.search(r"line (\d+):", message)[1]) for message in conversion.invalid}
    with gzip.open(path) as lines:
        valid_rows = [
            json.loads(line)[field] for number, line in enumerate(lines, 1) if number not in skipped
        ]
    for tagged, sample in zip(valid_rows, conversion.samples, strict=True):
        assert sample.answer == re.sub(r"</?\w+>", "", tagged)
        assert len(sample.labels) == len(re.findall(r"</\w+>", tagged))
        innermost = {text.strip() for text in re.findall(r"<\w+>([^<]*)</", tagged)}
        assert innermost <= {sample.answer[span.start : span.end] for span in sample.labels}
