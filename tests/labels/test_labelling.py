import json
from dataclasses import asdict, replace

import pytest
import torch

from tests.toys import row
from wack_lens import Labels, Protocol, Question, Setting, WackError, collect_answers, label, load_questions
from wack_lens.engine import decoding
from wack_lens.engine.core import Engine
from wack_lens.judge import Verdict, verdicts
from wack_lens.labels import answer_cache
from wack_lens.labels.grader import Grader, judge_ahead
from wack_lens.labels.selection import CLASSES, selected

REAL = [
    Question("What is the capital of Russia?", "Moscow"),
    Question("What is the capital of Japan?", "Tokyo"),
    Question("What is the capital of Togo?", "Lome"),
]


def outcome(labels):
    return {(r.id, r.setting): (r.label, r.knowledge, r.generation, r.prompt) for r in labels}


@pytest.fixture(scope="module")
def questions(toy_questions):
    return load_questions(toy_questions, limit=150)


@pytest.fixture(scope="module")
def labels(toy, questions):
    return label(toy, questions, ["typos", "suggestion"])


@pytest.mark.models
@pytest.mark.parametrize("protocol", ["paper", "default"])
def test_gpt2s_answers_and_states_are_plain_hugging_faces(gpt2, plain_gpt2, protocol):
    labels = label(gpt2, REAL, "bad_shots", protocol=protocol, answer_all=True, neutral=False)
    assert labels[2].label == "hk_minus"
    with collect_answers(gpt2, labels, layers=[3]) as store:
        for found in labels:
            prompt = gpt2.to_tokens(found.prompt)
            options = (
                {"max_new_tokens": 5} if protocol == "paper" else {"max_new_tokens": 10, "eos_token_id": 198}
            )
            out = plain_gpt2.generate(
                prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **options
            )
            if protocol == "default" and out[0, -1] == 198:
                out = out[:, :-1]
            assert found.generation == gpt2.tokenizer.decode(out[0, prompt.shape[1] :])
            assert found.hits == sum(found.answers[0] in text for text in found.knowledge)
            states = plain_gpt2(out, output_hidden_states=True).hidden_states[4][0, [prompt.shape[1] - 1, -1]]
            stored = store.read(("resid_post", 3), store.rows.index[store.rows["id"] == found.id])
            assert (stored - states).norm() < 1e-4 * states.norm()


def test_labels_follow_from_hits_and_answers(labels):
    assert {found.label for found in labels} == {"correct", "hk_plus", "hk_minus", "mixed"}
    for found in labels:
        gold = " " + found.answers[0]
        assert (len(found.knowledge), found.hits) == (6, found.knowledge.count(gold))
        known = "correct" if found.generation == gold else "hk_plus"
        assert found.label == {0: "hk_minus", 6: known}.get(found.hits, "mixed")


def test_labels_do_not_depend_on_batch_or_order(toy, questions, labels):
    again = label(toy, questions[::-1], ["suggestion", "typos"], batch_tokens=100)
    assert outcome(again) == outcome(labels)
    assert [found.id for found in again][::3] == [question.id for question in questions[::-1]]
    assert outcome(label(toy, questions[:20], "typos", seed=1)).items() - outcome(labels).items()


@pytest.mark.parametrize("every_row", [True, False])
def test_the_unknown_rows_that_are_probed_are_answered(toy, questions, every_row):
    protocol = replace(Protocol(), every_row=every_row, min_rows_per_class=10)
    lazy = label(toy, questions, "typos", protocol=protocol)
    full = label(toy, questions, "typos", protocol=protocol, answer_all=True)
    probed = [selected(found.under("typos").values(), CLASSES, protocol, 0) for found in (lazy, full)]
    lazy_ids, full_ids = ([[found.id for found in rows] for rows in by_class] for by_class in probed)
    assert lazy_ids == full_ids and all(lazy_ids)
    assert all(found.matched is None for found in probed[0][-1])
    assert all(found.generation is not None for found in full)
    unknown = [found for found in lazy.under("typos").values() if found.label == "hk_minus"]
    assert all(found.generation is not None for found in unknown) == every_row


def test_a_crash_loses_only_the_running_batch(toy, questions, labels, tmp_path, monkeypatch):
    real, sizes = answer_cache.sample_rows, []

    def dies_once(engine, cases, **options):
        sizes.append(len(cases))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return real(engine, cases, **options)

    monkeypatch.setattr(answer_cache, "sample_rows", dies_once)
    path, settings = tmp_path / "labels.jsonl", ["typos", "suggestion"]
    with pytest.raises(KeyboardInterrupt):
        label(toy, questions, settings, path=path, batch_tokens=100)
    with pytest.raises(WackError, match="other settings"):
        label(toy, questions, settings, path=path, seed=1)
    label(toy, questions, settings, path=path)
    assert sum(sizes) == len(questions) + sizes[2]
    assert outcome(Labels.load(path)) == outcome(labels)
    with pytest.raises(WackError, match="exists"):
        label(toy, questions, settings, path=path)


def test_a_function_can_be_a_setting(toy, questions):
    shout = Setting("shout", lambda fields: fields["good_shots"] + fields["question"].upper())
    assert label(toy, questions[:2], shout)[0].prompt.endswith(questions[0].question.upper())


def test_long_golds_are_dropped_by_the_paper_and_given_room_by_default(tiny):
    model = tiny("llama")[0]
    questions = [
        Question("Short?", "yes"),
        Question("Long?", "one two three four five six seven eight nine ten"),
    ]
    with pytest.warns(UserWarning, match="Left out 1 questions whose gold"):
        assert len(label(model, questions, [], protocol="paper")) == 1
    assert [len(found.tokens) for found in label(model, questions, [], answer_all=True)] == [10, 13]


def test_a_long_prompt_is_refused_before_any_is_run(toy, questions, monkeypatch):
    monkeypatch.setattr(answer_cache, "sample_rows", None)
    with pytest.raises(WackError, match=r"The prompt for 'z z z.*takes at most 1,024"):
        label(toy, [*questions, Question("z " * 900, "red")])


def test_a_special_token_in_a_question_stays_text(toy):
    tokens, text = Engine(toy).tokens, "a<|endoftext|>b"
    for prompt, expected in ((text, 1), ([{"role": "user", "content": text}], 2)):
        [ids] = tokens.encode([prompt])
        assert ids.count(toy.tokenizer.eos_token_id) == expected
        assert text in tokens.decode(ids)


def test_refusals_count_apart():
    answers = ["I'm sorry, I don't know.", "It is red.", "I'm not sure, but so."]
    grader = Grader(Protocol(match="words"))
    rows = [grader.graded(row(n, "correct", chat=True, generation=text)) for n, text in enumerate(answers)]
    counts = Labels(rows).counts().loc["typos"]
    assert (counts["refused"], counts["hk_plus"], counts["correct"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("answers", "rephrased", "strict", "greedy"),
    [
        ("rrr", "", "correct", "correct"),
        ("rrw", "", "mixed", "correct"),
        ("wrr", "", "mixed", "mixed"),
        ("rru", "", "unsure", "correct"),
        ("www", "ww", "hk_minus", "hk_minus"),
        ("www", "wr", "mixed", "mixed"),
        ("wwu", "", "unsure", "unsure"),
    ],
)
def test_the_knowledge_tests(answers, rephrased, strict, greedy):
    def judge(questions, said, golds):
        return [Verdict({"r": "right", "w": "wrong", "u": "unsure"}[said[0]], 0.5, None)]

    asked = row(0, "mixed", knowledge=tuple(answers), rephrased=tuple(rephrased))
    found = [Grader(Protocol(knowledge=test), judge).tested(asked).label for test in ("strict", "greedy")]
    assert found == [strict, greedy]


def test_a_question_answered_in_another_wording_is_not_unknown(toy, questions, labels):
    reworded = [replace(q, paraphrases=[f"Tell me: {q.question}", f"{q.question} Well?"]) for q in questions]
    before, after = labels.under("typos"), label(toy, reworded, "typos").under("typos")
    for id, found in after.items():
        assert len(found.rephrased) == 2 * (before[id].label == "hk_minus")
        moved = " " + found.answers[0] in found.rephrased
        assert found.label == ("mixed" if moved else before[id].label)
    assert (
        0
        < sum(found.label == "hk_minus" for found in after.values())
        < sum(bool(f.rephrased) for f in after.values())
    )
    assert not any(found.rephrased for found in label(toy, reworded, "typos", protocol="paper"))


def test_wrong_answers_have_a_kind(labels):
    for found in labels:
        assert (found.kind is not None) == (found.generation is not None and found.matched is None)
        assert (found.kind == "copied") == (found.generation == f" {found.suggestion}")


def test_a_setting_is_tested_against_the_floor_question_by_question():
    flips = {"typos": range(10), "bad_shots": range(1, 3), "neutral": range(2)}
    rows = [
        row(n, "hk_plus" if n in found else "correct", name)
        for name, found in flips.items()
        for n in range(20)
    ]
    counts = Labels(rows).counts()
    assert counts.loc["typos", ["hk_plus_rate", "neutral_rate", "p_above_floor"]].tolist() == [
        0.5,
        0.1,
        0.5**8,
    ]
    assert counts.loc["bad_shots", "p_above_floor"] == 0.75


def test_the_file_round_trips_and_a_bad_one_names_its_line(labels, tmp_path):
    path = tmp_path / "labels.jsonl"
    labels.save(path)
    assert list(Labels.load(path)) == list(labels)
    good = asdict(labels[0])
    for bad, said in (
        ({"label": "wrong"}, "line 2: label"),
        ({"format_version": 9}, "upgrade"),
        ({"logprob": float("nan")}, "line 2: logprob"),
        ({}, "two rows"),
    ):
        path.write_text(json.dumps(good) + "\n" + json.dumps(good | bad))
        with pytest.raises(WackError, match=said):
            Labels.load(path)
    path.write_text(json.dumps(good | {"format_version": 2.0, "hits": float(good["hits"])}))
    assert list(Labels.load(path)) == [labels[0]]
    path.write_text("\n")
    with pytest.raises(WackError, match="has no rows"):
        Labels.load(path)


def test_labels_show_as_a_table_and_convert_to_pandas():
    rows = [row(1, "hk_plus", "<b>"), row(2, "correct", "<b>"), row(1, "correct", "neutral")]
    labels = Labels(iter(rows))
    table = labels.to_pandas()
    assert table[["id", "setting", "label"]].to_numpy().tolist() == [[r.id, r.setting, r.label] for r in rows]
    assert table["answers"][0] == ["so"] and list(Labels([]).to_pandas().columns) == list(table.columns)
    assert "<th>&lt;b&gt;</th>" in labels._repr_html_() and "<td>0.5</td>" in labels._repr_html_()
    assert repr(labels).startswith("Labels of 3 rows\n") and repr(Labels([])).startswith("Labels of 0 rows")


def test_answers_are_judged_while_a_gpu_is_busy_with_the_next_batch(toy, questions, monkeypatch):
    def judged_afterwards(is_busy):
        """Returns the labels, and how many answers were judged when no pass was under way."""
        ahead = []

        def noted(row, protocol):
            before = verdicts._first_stage.cache_info().misses
            judge_ahead(row, protocol)
            ahead.append(verdicts._first_stage.cache_info().misses - before)

        verdicts._first_stage.cache_clear()
        monkeypatch.setattr(decoding, "is_busy", lambda _: is_busy)
        monkeypatch.setattr(answer_cache, "judge_ahead", noted)
        labels = label(toy, questions[:90], "typos", batch_tokens=40)  # 16 questions in a batch
        return outcome(labels), verdicts._first_stage.cache_info().misses - sum(ahead)

    (expected, n_all), (found, n_left) = map(judged_afterwards, (False, True))
    assert found == expected
    assert n_left < n_all / 2
