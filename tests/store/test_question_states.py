"""The states and the surprisal of a question, against plain Hugging Face."""

import pytest
import torch

from tests.toys import row
from wack_lens import collect_answers
from wack_lens.engine import core

SHOT = "question: What is the capital of Peru?\nanswer: Lima\nquestion: "
ASKED = [
    (SHOT, "What is the capital of Burkina Faso?", "Burkina Faso"),
    (SHOT, "What is the capital of France?", "France"),
    (SHOT, "How many legs has a spider?", None),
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
@pytest.mark.parametrize("path", ["its own", "padded", "single"])
def test_the_question_is_read_and_scored_as_by_hugging_face(gpt2, plain_gpt2, path, monkeypatch):
    if path != "its own":
        monkeypatch.setattr(core, "choose_path", lambda *_: (path, "the test says so"))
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
            start = asked.prompt.rindex(text)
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
