"""The knowledge score, against plain transformers and on answers whose probabilities are known."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.toys import COLOURS
from wack_lens import Protocol, Question, WackError
from wack_lens.engine.core import Engine, Growth
from wack_lens.engine.enumeration import LIKELY, Search, enumerate_answers
from wack_lens.knowledge.answers import LikelyAnswer, likely_answers
from wack_lens.knowledge.framings import knowledge_rows
from wack_lens.knowledge.scores import builder_for, measure_knowledge, score_prompt
from wack_lens.labels.builder import PromptBuilder
from wack_lens.workers import as_workers

FRANCE = Question("What is the capital of France?", "Paris", paraphrases=["Name the capital of France."])


def chances(plain, tokens, temperature):
    with torch.no_grad():
        return (plain(torch.tensor([tokens])).logits[0] / temperature).softmax(-1)


@pytest.mark.models
@pytest.mark.filterwarnings("ignore:The model runs on the")
@pytest.mark.parametrize("architecture", ["llama", "bloom"])  # the packed and the padded path
def test_branches_have_the_probabilities_that_transformers_gives(tiny, architecture):
    model, plain = tiny(architecture)
    engine, prompts, heat = Engine(model), [[5, 6, 7], [5, 6, 8, 9], [5, 6, 7]], 0.15
    searches = [Search(prompt, lambda tokens: len(tokens) == 3, lambda tokens: False) for prompt in prompts]
    trees = engine.run(
        prompts,
        [Growth(3)] * 3,
        lambda path, wave: enumerate_answers(path, [searches[at] for at in wave], heat),
    )
    for prompt, tree in zip(prompts, trees, strict=True):
        finished = [branch for branch in tree if branch.finished]
        assert sum(branch.probability for branch in tree) == pytest.approx(1)
        assert len(finished) > 1
        for branch in finished[:4]:
            steps = chances(plain, [*prompt, *branch.tokens[:-1]], heat)[-3:]
            assert branch.probability == pytest.approx(steps[range(3), branch.tokens].prod().item(), rel=0.01)
        [greedy] = [branch.tokens for branch in tree if branch.is_greedy]
        assert chances(plain, [*prompt, *greedy[:-1]], heat)[-3:].argmax(-1).tolist() == list(greedy)
        likely = torch.nonzero(chances(plain, prompt, heat)[-1] > LIKELY).flatten().tolist()
        assert set(likely) <= {branch.tokens[0] for branch in tree if branch.tokens}


@pytest.mark.parametrize("chat", [False, True])
def test_the_score_is_the_probability_of_the_gold(toy, toy_folder, chat):
    plain, tokenizer = (
        AutoModelForCausalLM.from_pretrained(toy_folder),
        AutoTokenizer.from_pretrained(toy_folder),
    )
    workers = as_workers(toy)
    questions = [Question(f"Which colour is number {n}?", ("red", "blue")[n % 2]) for n in range(12)]
    table = measure_knowledge(workers, questions, chat=chat, n_prompts=1, seed=3)
    assert table["score"].max() > 0.5 > table["score"].min()
    for question, found in zip(questions, table.itertuples(), strict=True):
        [row] = knowledge_rows(builder_for(workers, 3, chat), question, 1)
        bos = [] if chat else workers.engine.tokens.bos
        first = chances(plain, bos + tokenizer.encode(row.prompt), 0.5)[-1]
        by_colour = {colour: first[tokenizer.encode(" " + colour)[0]].item() for colour in COLOURS}
        assert found.score == pytest.approx(by_colour[question.answers[0]], abs=0.01)
        assert found.low - 0.001 <= by_colour[question.answers[0]] <= found.high + 0.001
        assert max(by_colour, key=by_colour.get).startswith(found.answer)


@pytest.mark.models
def test_gpt2_knows_one_fact_and_not_another(gpt2):
    table = measure_knowledge(gpt2, [FRANCE, ("What is the capital of Burkina Faso?", "Ouagadougou")])
    assert table["score"][0] > 0.5
    assert table["score"][1] < 0.05
    assert table["answer"][0] == "Paris"


def test_each_question_has_its_row_whatever_the_others_are(toy):
    asked = "Which colour does the sea have?"
    questions = [(asked, "red"), ("Which colour is 7?", "blue"), (asked, "pink"), (asked, "red")]
    table = measure_knowledge(toy, questions, chat=False)
    assert table["question"].tolist() == [question for question, _ in questions]
    assert table["score"][2] == 0 < table["score"][0] == table["score"][3]
    alone = measure_knowledge(toy, questions[1:2], chat=False)
    assert alone["score"][0] == pytest.approx(table["score"][1], abs=1e-3)
    assert measure_knowledge(toy, []).columns.equals(table.columns)


@pytest.mark.parametrize("chat", [False, True])
def test_every_wording_is_asked_equally_often_and_no_prompt_twice(toy, chat):
    builder = builder_for(as_workers(toy), chat=chat)
    rows = knowledge_rows(builder, FRANCE, 5) + knowledge_rows(builder, FRANCE, 12, done=4)
    assert [row.question for row in rows] == [FRANCE.question, *FRANCE.paraphrases] * 6
    assert len({row.prompt for row in rows}) == 12
    assert not any("Paris" in row.prompt for row in rows)
    other_seed = knowledge_rows(builder_for(as_workers(toy), 1, chat), FRANCE, 4)
    assert [row.prompt for row in other_seed] != [row.prompt for row in rows[:4]]


def test_a_question_that_every_shot_gives_away_is_asked_without_shots():
    builder = PromptBuilder()
    [row] = knowledge_rows(builder, Question("Name one.", [shot.good for shot in builder.shots]), 1)
    assert row.prompt == "question: Name one.\nanswer:"


def test_a_chat_models_other_wordings_count_and_rival_answers_do_not():
    def score(first_word_is_gold, chat=True):
        answers = [
            LikelyAnswer("", 0.2, finished=False),
            LikelyAnswer("x", 0.0, finished=False, tokens=(1,), spells_gold=first_word_is_gold),
            LikelyAnswer("x y", 0.0, finished=False, tokens=(1, 2), spells_gold=True),
            LikelyAnswer("x y", 0.7, finished=True, tokens=(1, 2, 0)),
            LikelyAnswer("z", 0.1, finished=True, tokens=(3, 0)),
        ]
        return score_prompt(answers, ["wrong", "wrong", "right", "right", "unsure"], chat)

    assert score(first_word_is_gold=True) == pytest.approx((0.7, 0.7, 1.0, 0.1))
    assert score(first_word_is_gold=False) == pytest.approx((0.7 + 0.2 * 0.7, 0.7, 1.0, 0.1))
    assert score(first_word_is_gold=False, chat=False) == pytest.approx((0.7, 0.7, 1.0, 0.1))


def test_a_model_that_thinks_first_is_sampled(toy, monkeypatch):
    monkeypatch.setattr("wack_lens.generation.THINKING_TOKENS", 4)
    monkeypatch.setattr("wack_lens.generation.REPLY_TOKENS", 24)
    engine = Engine(toy)
    builder = builder_for(as_workers(toy))
    thinking = type(builder.chat)(builder.chat.template + "<think>")
    rows = knowledge_rows(PromptBuilder(chat=thinking), FRANCE, 1)[:1]
    [answers] = likely_answers(engine, rows, Protocol())
    assert [(answer.sampled, answer.answered) for answer in answers] == [(True, False)] * 5
    assert score_prompt(answers, ["unsure"] * 5, chat=True) == pytest.approx((0, 0, 1, 1))


def test_bad_input_is_named(toy):
    with pytest.raises(WackError, match="The prompt for 'Why why"):
        measure_knowledge(toy, [("Why" + " why" * 2000, "so")])
    with pytest.raises(WackError, match="n_prompts"):
        measure_knowledge(toy, [FRANCE], n_prompts=0)
    with pytest.raises(WackError, match="as a list"):
        measure_knowledge(toy, "questions.jsonl")
