"""The states and the surprisal of a question, against plain Hugging Face."""

import pytest
import torch

from tests.toys import row
from wack_lens import collect_answers, generate
from wack_lens.engine import core
from wack_lens.engine.capture import ScoredPicks

SHOT = "question: What is the capital of Peru?\nanswer: Lima\nquestion: "
ASKED = [
    (SHOT, "What is the capital of Burkina Faso?", "Burkina Faso"),
    (SHOT, "What is the capital of France?", "France"),
    (SHOT, "How many legs has a spider?", None),
    ("context: Dune is by Jane Austen.\nquestion: ", "Who wrote Dune?", "Dune"),
    (SHOT, "Which country is Lima in?", "Lima"),
    ("", "Who wrote Hamlet?", "Hamlet"),
]


def rows_of(tokenizer):
    answer = {"generation": " Paris", "tokens": tuple(tokenizer.encode(" Paris", add_special_tokens=False))}
    return [
        row(
            str(number),
            "correct",
            question=question,
            subject=subject,
            prompt=f"{before}{question}\nanswer:",
            question_span=(len(before), len(before) + len(question)),
            **answer,
        )
        for number, (before, question, subject) in enumerate(ASKED)
    ]


@pytest.mark.models
def test_the_question_is_read_and_scored_as_by_hugging_face(gpt2, plain_gpt2):
    rows, tokenizer = rows_of(gpt2.tokenizer), gpt2.tokenizer
    options = {"hooks": "resid_post", "layers": 5, "positions": ["subject", "question_mean"]}
    with collect_answers(gpt2, rows, batch_tokens=16, **options) as store:
        surprisal = store.surprisal
        means = dict(zip(store.ids, store["resid_post", 5, "question_mean"], strict=True))
    for asked in rows:
        encoded = tokenizer(asked.prompt, add_special_tokens=False, return_offsets_mapping=True)
        ids = torch.tensor([tokenizer.bos_token_id, *encoded.input_ids])
        with torch.no_grad():
            plain = plain_gpt2(ids[None], output_hidden_states=True)
        logprobs = plain.logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        for name, text in (("subject", asked.subject or ""), ("question", asked.question)):
            # A passage's mention is the one that is scored, and a shot's is not.
            start = asked.prompt.index(text) if text == "Dune" else asked.prompt.rindex(text)
            inside = torch.tensor(
                [low < start + len(text) and high > start for low, high in encoded.offset_mapping]
            )
            assert surprisal.loc[asked.id, f"{name}_tokens"] == inside.sum()
            assert surprisal.loc[asked.id, f"{name}_logprob"] == pytest.approx(
                logprobs[inside].sum().item(), abs=2e-3
            )
        torch.testing.assert_close(
            means[asked.id], plain.hidden_states[6][0, 1:][inside].mean(0), atol=1e-3, rtol=1e-3
        )


@pytest.mark.parametrize("path", ["packed", "padded", "single"])
def test_generating_reads_and_scores_the_picks_and_a_cut_off_answers_last_token(tiny, path, monkeypatch):
    monkeypatch.setattr(core, "choose_path", lambda *_: (path, "the test says so"))
    (model, plain), name = tiny("llama"), "blocks.0.hook_resid_post"
    prompts = [[5, 6, 7, 8], [5, 6, 7, 8, 9, 10], [5, 6, 7, 8], [11, 12, 13]]
    options = {"until": "end", "n_samples": 2, "read": [name]}
    found = generate(
        model, prompts, [3, 1, 2, 3], pick=lambda _: ScoredPicks([[0, 2]], [[1, 2], []]), **options
    )
    assert [s.tokens for s in found] == [s.tokens for s in generate(model, prompts, [3, 1, 2, 3], **options)]
    for prompt, said in zip(prompts, found, strict=True):
        with torch.no_grad():
            expected = plain(torch.tensor([[*prompt, *said.tokens]]), output_hidden_states=True)
        states, logprobs = expected.hidden_states[1][0], expected.logits[0].log_softmax(-1)
        assert said.cut_off
        torch.testing.assert_close(said.states[name], states[len(prompt) - 1 :], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(said.picked[name][0], states[[0, 2]].mean(0), atol=1e-4, rtol=1e-4)
        assert said.scores == pytest.approx((logprobs[[0, 1], prompt[1:3]].sum().item(), 0), abs=1e-4)
