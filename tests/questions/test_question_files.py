import csv
import gzip
import json
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens.errors import WackError
from wack_lens.questions import load_questions, tables
from wack_lens.questions.bare import read_bare_questions
from wack_lens.questions.tables import read_rows

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "question,answer\nWho is Bond?,007\nWhere is Köln?,Germany\n"
PAIRS = [("Who is Bond?", ("007",)), ("Where is Köln?", ("Germany",))]
RECORDS = [{"question": question, "answer": answers[0]} for question, answers in PAIRS]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
GOLDS = [
    "007",
    "1945",
    "None",
    "NA",
    "null",
    "true",
    "1/2",
    "3.10",
    "=1+1",
    "[0, 1]",
    "|x|",
    '{"a": 1}',
    "('Til) Tuesday",
    "{1, 2}",
]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def pairs(path, **options):
    return [(q.question, q.answers) for q in load_questions(path, **options)]


SAVED = {
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank.csv": CLEAN.replace("\n", "\n\n,\n"),
    "title.csv": "My quiz, round 1\n\n" + CLEAN,
    "HEADERS.CSV": CLEAN.replace("question,answer", "Question, ANSWER "),
    "spaced.csv": 'question, answer\nWho is Bond?, "007"\nWhere is Köln?, Germany',
    "padded.csv": CLEAN.replace("\n", ",,\n"),
    "joined.csv": CLEAN + CLEAN,
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "fenced.jsonl": f"```\n{JSONL}```",
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
    "comma.json": "[\n" + JSONL.replace("\n", ",\n") + "]\n",
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "meta.json": json.dumps({"authors": [{"name": "A"}], "data": RECORDS}),
    "squad.json": json.dumps({"data": [{"paragraphs": [{"qas": [record]} for record in RECORDS]}]}),
    "mrqa.jsonl": "".join(json.dumps({"context": "c", "qas": [record]}) + "\n" for record in RECORDS),
    "unfolded.jsonl": json.dumps(RECORDS[0]) + "\n" + json.dumps(RECORDS[1], indent=1),
    "simpleqa.csv": CLEAN.replace("question", "problem"),
    "webquestions.json": json.dumps([{"qText": text, "answers": golds} for text, golds in PAIRS]),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "columns.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, name):
    assert pairs(save(name, SAVED[name])) == PAIRS


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_golds_stay_text(save, suffix):
    frame = pd.DataFrame({"question": [f"Q{i}?" for i in range(len(GOLDS))], "answer": GOLDS})
    content = {
        "csv": frame.to_csv(),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet(),
    }[suffix]
    assert [q.answers for q in load_questions(save(f"q.{suffix}", content))] == [(gold,) for gold in GOLDS]


def test_typed_golds_are_spelled_as_written(save, tmp_path):
    path = save("q.jsonl", '{"question": "Q?", "answers": [3.10, 1945, 0, true, 12345678901234567890123]}')
    assert pairs(path) == [("Q?", ("3.10", "1945", "0", "true", "12345678901234567890123"))]
    golds = pa.array([1945.0, 3.14], pa.float32())
    pq.write_table(pa.table({"question": ["A?", "B?"], "answer": golds}), tmp_path / "q.parquet")
    assert pairs(tmp_path / "q.parquet") == [("A?", ("1945",)), ("B?", ("3.14",))]


@pytest.mark.parametrize(
    "cell",
    [
        '["Kyiv", "Kiev"]',
        "['Kyiv', 'Kiev']",
        "['Kyiv' 'Kiev']",
        "('Kyiv', 'Kiev')",
        "{'Kyiv', 'Kiev'}",
        "[np.str_('Kyiv'), np.str_('Kiev')]",
        "{'answer_start': array([1, 9], dtype=int32), 'text': array(['Kyiv', 'Kiev'], dtype=object)}",
        "[{'text': 'Kyiv', 'answer_start': 1}, {'text': 'Kiev', 'answer_start': 9}]",
        "Kyiv | Kiev",
    ],
)
def test_a_text_cell_holds_several_golds_in_every_format(save, cell):
    frame = pd.DataFrame({"question": ["Q?"], "answers": [cell]})
    files = {
        "q.csv": frame.to_csv(),
        "q.json": frame.to_json(orient="records"),
        "q.parquet": frame.to_parquet(),
    }
    for name, content in files.items():
        assert pairs(save(name, content)) == [("Q?", ("Kyiv", "Kiev"))]


@pytest.mark.parametrize(
    "cell", ["[Washington, D.C.]", "['Kyiv', 'Kiev", "['a' ... 'z']", "['a', open('b')]"]
)
def test_a_list_that_cannot_be_read_is_named(save, cell):
    with pytest.raises(WackError, match=r"list.*\(line 1\)"):
        load_questions(save("q.jsonl", json.dumps({"question": "Q?", "answers": cell})))


def test_stray_quotation_marks_merge_no_rows_unnoticed(save):
    text = 'question\tanswer\n"Jaws is by whom?\tSpielberg\nPeru?\tLima\nWho sang 12"\tBob\nLast?\tx\n'
    assert [golds for _, golds in pairs(save("q.tsv", text))] == [("Spielberg",), ("Lima",), ("Bob",), ("x",)]
    with pytest.warns(UserWarning, match="line 2 has a stray quotation mark"):
        load_questions(save("q.csv", text.replace("\t", ",")))


def test_namesakes_do_not_pool_their_golds_but_spellings_do(save):
    rows = [
        "Home?,Tim Johnson",
        "Home?,Ursula Meier",
        "Home?,Johnson",
        "When?,1945",
        "When?,1946",
        "Where?,Kyiv",
    ]
    with pytest.warns(UserWarning, match=r"unrelated golds, such as 'Home\?'.* lines 3, 6\."):
        found = pairs(save("q.csv", "\n".join(["question,answer", *rows, "Where?,Kiev"])))
    assert [golds for _, golds in found] == [("Tim Johnson", "Johnson"), ("1945",), ("Kyiv", "Kiev")]


def test_half_a_character_is_named_with_its_line(save):
    path = save("q.jsonl", JSONL + '{"question": "Cut \\ud83d", "answer": "a"}')
    with pytest.warns(UserWarning, match=r"half of a Unicode character \(line 3\)"):
        assert pairs(path) == PAIRS
    with pytest.raises(WackError, match="line 3: 'question' holds half"):
        read_rows(path, ["question"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_subjects_and_paraphrases_are_read_and_a_topic_is_no_subject(save, suffix):
    frame = pd.DataFrame(
        {
            "question": ["Capital of Peru?", "Largest organ?", "Why?"],
            "answer": ["Lima", "skin", "so"],
            "Subject": ["Peru", "anatomy", None],
            "paraphrases": [["Peru's capital, please?", "Peru is ruled from..."], [], None],
        }
    )
    content = {
        "csv": frame.to_csv(),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet(),
    }[suffix]
    assert [(q.subject, q.paraphrases) for q in load_questions(save(f"q.{suffix}", content))] == [
        ("Peru", ("Peru's capital, please?", "Peru is ruled from...")),
        (None, ()),
        (None, ()),
    ]


@pytest.mark.parametrize(
    ("solution", "result"),
    [
        ("She sells 16 - 7 = <<16-7=9>>9 eggs.\nThat makes $18.\n#### 18", "18"),
        ("It falls by 2,000. #### -2,000\n", "-2,000"),
        (r"First $\boxed{1}$ was tried, but it is $\boxed{\frac{\sqrt{2}}{2}}$.", r"\frac{\sqrt{2}}{2}"),
        ("C#### sharp", "C#### sharp"),
    ],
)
def test_the_gold_of_a_worked_solution_is_its_result(save, solution, result):
    assert pairs(save("q.jsonl", json.dumps({"question": "Q?", "answer": solution}))) == [("Q?", (result,))]


def test_a_template_is_filled_with_its_subject_or_refused(save):
    facts = [("Peru", "Lima"), ("Chile", "Santiago")]
    records = [{"prompt": "The capital of {} is", "subject": land, "gold": city} for land, city in facts]
    expected = [(f"The capital of {land} is", (city,)) for land, city in facts]
    flat, nested = save("flat.json", json.dumps(records)), [{"rewrite": record} for record in records]
    assert pairs(flat, question_column="prompt", answer_column="gold") == expected
    columns = {"question_column": "rewrite.prompt", "answer_column": "rewrite.gold"}
    found = load_questions(save("nested.json", json.dumps(nested)), **columns)
    assert [(q.question, q.answers) for q in found] == expected
    assert [q.subject for q in found] == ["Peru", "Chile"]
    with pytest.raises(WackError, match="is a template; add a column `subject`"):
        pairs(save("bare.csv", "question,answer\n{} is in,Peru\n{} is in,Chile\n"))
    assert pairs(save("code.csv", "question,answer\nWhat is {}?,a dict\n")) == [("What is {}?", ("a dict",))]


def test_tsv_joined_without_quoting_keeps_its_quotes(save):
    path = save("q.tsv", 'question\tanswer\n"Help!" is by whom?\tThe Beatles\n')
    assert pairs(path) == [('"Help!" is by whom?', ("The Beatles",))]


def test_named_and_dotted_columns(save):
    path = save(
        "q.jsonl", json.dumps({"Quiz Text": "Q?", "gold": [{"Name": "a"}, {"Name": "b"}], "id": "mine"})
    )
    [question] = load_questions(path, question_column="quiz text", answer_column="gold.name")
    assert question.answers == ("a", "b")
    assert question.id != "mine"
    with pytest.raises(WackError, match=r"no usable question.*'gold\.nam'"):
        load_questions(path, question_column="quiz text", answer_column="gold.nam")


def test_skipped_rows_are_counted_with_their_lines_in_one_warning(save):
    path = save("q.csv", 'Title\nquestion,answer\n"Two\nlines?",x\nNo gold?, \n\n,orphan\nShort row\n')
    with pytest.warns(UserWarning) as caught:
        assert pairs(path) == [("Two\nlines?", ("x",))]
    [warning] = caught
    assert "3 of 4" in str(warning.message)
    assert "no gold answer (lines 5, 8); the question is empty (line 7)" in str(warning.message)


REFUSED = {
    "empty.csv": ("", "has no rows"),
    "header.csv": ("question,answer\n", "has no rows"),
    "column.csv": ("question;gold\nQ?;a\n", "no column 'answers' or 'answer'; it has 'question', 'gold'"),
    "twice.csv": ("question,answer,Answer\nQ?,a,b\n", "Two columns are named 'answer'"),
    "twice.jsonl": ('{"question": "Q?", "answer": "a", "answer": "b"}', "Two columns .* .line 1."),
    "comma.csv": (CLEAN + "Rome, or Milan?,Rome\n", "Line 4 has 3 cells"),
    "quote.csv": (CLEAN + '"Open?,a\nNext?,b\n', "Line 4 has a quoted cell"),
    "latin.csv": (CLEAN.encode("cp1252"), "not UTF-8 text .line 3."),
    "wide.csv": (CLEAN.encode("utf-16-le"), "not UTF-8"),
    "cut.jsonl": (JSONL[:-9], "Line 2 is not valid JSON"),
    "cut.json": (json.dumps(RECORDS)[:-1], "not valid JSON"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], "cannot be read"),
    "cut.parquet": (SAVED["table.parquet"][:-20], "not readable Parquet"),
    "strings.json": ('["Q?"]', "must be a JSON object"),
    "deep.json": ("[" * 100_000, "nested more than 64"),
    "deep.jsonl": ('{"question": "Q?", "answer": ' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
    "packed.jsonl": (gzip.compress(JSONL.encode()), "packed with gzip; add .gz"),
    "sheet.csv": (b"PK\x03\x04\x14\x00\x08", "a workbook or a zip archive"),
    "table.json": (SAVED["table.parquet"], "not text but Parquet"),
    "two.json": (json.dumps({"train": RECORDS, "test": RECORDS}), "Both 'train' and 'test' hold rows"),
    "inner.json": ('{"data": [{"clue": "Q?"}]}', "no column 'question'; it has 'clue'"),
    "sheet.xlsx": ("PK", "must end in .jsonl"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_faulty_file_gets_a_message_that_names_it_and_the_cause(save, name):
    content, cause = REFUSED[name]
    with pytest.raises(WackError, match=f"{name}.*{cause}"):
        load_questions(save(name, content))


@pytest.mark.parametrize("source", ["missing.jsonl", "./missing", "a/b/missing", Path("missing")])
def test_a_mistyped_path_is_not_looked_up_on_the_hub(source):
    with pytest.raises(WackError, match=r"missing.* cannot be read"):
        load_questions(source)


@pytest.mark.parametrize(
    ("limit", "content", "cause"),
    [
        ("MAX_FILE_BYTES", "x\n" * 600_000, "more than 1 MiB"),
        ("MAX_LINE_BYTES", "\n" + "x" * 3_000_000, "Line 2 is longer than 1 MiB"),
        ("MAX_ROWS", "\n" * 2_000_000, "more than 1,048,576 lines"),
    ],
    ids=["file", "line", "rows"],
)
def test_limits_apply_to_the_unpacked_text(save, monkeypatch, limit, content, cause):
    monkeypatch.setattr(tables, limit, 1 << 20)
    with pytest.raises(WackError, match=cause):
        load_questions(save("q.jsonl.gz", gzip.compress(content.encode())))


def test_read_rows_numbers_lines_and_keeps_whitespace(save):
    assert read_rows(save("p.csv", ' Prompt\n" a\nb "\n\n c\n'), ["prompt"]) == [
        ("line 2", {"prompt": " a\nb "}),
        ("line 5", {"prompt": " c"}),
    ]
    assert read_rows(save("p.json", '[\n{"Prompt": " a "},\n\n{"n": 1}]'), ["prompt"]) == [
        ("row 1", {"prompt": " a "}),
        ("row 2", {"prompt": None, "n": "1"}),
    ]


def test_bare_questions_are_cleaned_as_questions_with_golds_are(save):
    assert read_bare_questions(save("q.txt", "\ufeffWho\xa0is it? \r\n\u200b\r\nWhy?")) == [
        "Who is it?",
        "Why?",
    ]
    assert read_bare_questions(save("q.csv", "problem,topic\nWho\xa0is it?,a\n")) == ["Who is it?"]
    with pytest.raises(WackError, match="line 3: The question is missing"):
        read_bare_questions(save("q.csv", "question,topic\nWhy?,a\n,b\n"))


def test_a_subject_takes_the_apostrophe_of_its_question(save):
    [question] = load_questions(save("q.csv", "question,answer,subject\nWho is O’Neill?,a,O'Neill\n"))
    assert question.subject == "O’Neill"


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\r")).filter(str.strip)


@given(st.lists(st.fixed_dictionaries({"good": cells, "bad": cells}), min_size=1), st.sampled_from(",;\t"))
def test_rows_come_back_as_written(records, delimiter):
    with tempfile.TemporaryDirectory() as folder:
        table, lines = Path(folder, "rows.csv"), Path(folder, "rows.jsonl")
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["good", "bad"], delimiter=delimiter)
            writer.writeheader()
            writer.writerows(records)
        lines.write_text("\n".join(json.dumps(r, ensure_ascii=False) for r in records), encoding="utf-8")
        for path in (table, lines):
            assert [row for _, row in read_rows(path, ["good", "bad"])] == records


def test_the_real_nq_file(shared_data):
    questions = load_questions(shared_data / "qa" / "NQ-open.dev.jsonl")
    assert len(questions) == 3610
    assert questions[0].answers == ("14 December 1972 UTC", "December 1972")
