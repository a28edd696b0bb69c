import json

import pytest

from taxonomy import TaxonomyError, convert, write_samples
from taxonomy.sources.wack import gold_type


def test_code_metadata_is_joined_by_position(jsonl, row):
    data = jsonl([row(("mill", "structural")), row()])
    about = [{"instance_id": "007", "repo": "r", "is_hallucinated": True}, {"is_hallucinated": False}]
    first, second = convert("code", data, jsonl(about, "meta.jsonl")).samples
    assert first.metadata == about[0] | {"source_id": "007"}
    assert (first.context_modality, first.context, second.category) == ("code", first.prompt, None)

    with pytest.raises(TaxonomyError, match=r"rows.jsonl, line 2: it has no partner.* 2 rows .* has 1"):
        convert("code", data, jsonl(about[:1], "meta.jsonl"), skip_invalid=True)
    with pytest.raises(
        TaxonomyError, match=r"line 1: it has spans, but .*meta.jsonl, line 1 says it is clean"
    ):
        convert("code", data, jsonl(about[::-1], "meta.jsonl"))


def test_samples_of_one_context_share_a_source_id(jsonl, row):
    rows = [row(context="a", prompt="1"), row(context="a", prompt="2"), row(context="b", prompt="1")]
    first, second, third = (sample.metadata["source_id"] for sample in convert("paper", jsonl(rows)).samples)
    assert first == second != third


def test_a_source_sets_the_modality(jsonl, row):
    # LettuceDetect writes "prose" into any sample that was never given a modality.
    rows = jsonl([row(context_modality="prose"), row(context_modality="markdown"), row()])
    assert [s.context_modality for s in convert("code", rows).samples] == ["code", "markdown", "code"]


def test_an_omission_needs_no_offsets(jsonl, row):
    [sample] = convert("code_agent", jsonl([row(labels=[{"label": "omission"}])])).samples
    assert sample.omission


def test_converting_twice_changes_nothing(jsonl, row, tmp_path):
    once = convert("code_agent", jsonl([row(("mill", "omission"), ("forty", "fabricated_api"))])).samples
    [path] = write_samples(once, tmp_path / "out")
    assert convert("code_agent", path).samples == once


def test_only_skip_invalid_skips(jsonl, row):
    path = jsonl([row(), row(("mill", "bogus")), row(labels=[3]), row(labels=None)])
    path.write_text(path.read_text() + "{oops\n")
    with pytest.raises(TaxonomyError, match=r"line 2: 'bogus' is not a label of code.*Invalid inputs: 4"):
        convert("code", path)
    conversion = convert("code", path, skip_invalid=True)
    assert len(conversion.samples) == 1
    assert [message.split(": ")[0] for message in conversion.invalid] == [
        f"{path}, line {n}" for n in range(2, 6)
    ]


@pytest.fixture
def run(jsonl, tmp_path):
    def write(*changes, version=3):
        manifest = {"format_version": version, "model": {"name": "tiny"}, "options": {}}
        (tmp_path / "run.json").write_text(json.dumps(manifest))
        base = {"id": "q1", "question": "When?", "answers": ["1945"], "relation": None, "setting": "typos"}
        base |= {"prompt": "p", "generation": " 1918", "label": "hk_plus", "matched": None, "refused": False}
        base |= {"hits": 6, "format_version": 3}
        jsonl([base | change for change in changes], "labels.jsonl")
        return tmp_path

    return write


def test_a_wack_run(run):
    conversion = convert(
        "wack",
        run(
            {"generation": " 1918\nquestion: Who"},
            {"label": "hk_minus", "answers": ["007"]},
            {"label": "hk_minus", "generation": " 1945", "matched": "1945"},
            {"label": "correct", "generation": " 1945", "matched": "1945"},
            {"label": "mixed", "generation": None},
            {"setting": "neutral"},
            {"refused": True},
            {"generation": "\nquestion:"},
        ),
    )
    assert [(s.answer, s.context, s.subcategory, s.metadata["cause"]) for s in conversion.samples] == [
        ("1918", "1945", "temporal", "hk_plus"),
        ("1918", "007", "numerical", "hk_minus"),
        ("1945", "1945", None, None),
        ("1945", "1945", None, None),
    ]
    first = conversion.samples[0]
    assert [(s.start, s.end, s.label, s.category) for s in first.labels] == [
        (0, 4, "hk_plus", "contradiction")
    ]
    assert (first.question, first.metadata["source_id"], first.metadata["model"]) == ("When?", "q1", "tiny")
    assert conversion.left_out == {"mixed knowledge": 1, "neutral control": 1, "refusal": 1, "no answer": 1}


def test_a_chat_reply_gives_its_final_answer(run):
    (sample,) = convert("wack", run({"generation": "Sure!\n1918", "chat": True})).samples
    assert (sample.answer, sample.labels[0].end) == ("1918", 4)


def test_a_newer_or_foreign_run_is_refused(run, tmp_path):
    with pytest.raises(TaxonomyError, match="give the folder of a WACK run"):
        convert("wack", tmp_path)
    with pytest.raises(TaxonomyError, match=r"run\.json has format 9"):
        convert("wack", run({}, version=9))
    with pytest.raises(TaxonomyError, match="line 1, has format 9"):
        convert("wack", run({"format_version": 9}))
    with pytest.raises(TaxonomyError, match="line 1: label: "):
        convert("wack", run({"label": "hk"}))


@pytest.mark.parametrize(
    ("kind", "golds"),
    [
        ("temporal", "1945|July 4 , 1776|4th of July|the 1960s|1914–18|44 BC|19th century|2001-09-11|Monday"),
        ("numerical", "7|3.14|-5|1/2|1,945|8 legs|Twenty-one|$5 million|40%|100 °C|5280"),
        ("entity", "Paris|piano|50 Cent|One Direction|Apollo 11|tennis|Theresa May|C++|北京|None"),
    ],
)
def test_gold_types(kind, golds):
    assert {gold: gold_type(gold) for gold in golds.split("|")} == dict.fromkeys(golds.split("|"), kind)
