"""Tiny random models, with a bias that fixes what they say."""

import pytest
import tokenizers
import torch
import transformers as hf

from wack_lens import WackError, judge_answers
from wack_lens.judge import Judge

CASES = ["What is the capital of Ukraine?"] * 3, ["Kyiv", "Lviv", "Kyiv or Lviv"], [["Kyiv"]] * 3
VOCABULARY = {"[UNK]": 0, "Yes": 1, "No": 2}
SIZE = {"vocab_size": 3, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def save(folder, model, chat_template=None):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(VOCABULARY, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=chat_template).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def chat_model(reply):
    torch.manual_seed(0)
    model = hf.PhiForCausalLM(hf.PhiConfig(**SIZE, intermediate_size=8, bos_token_id=0, eos_token_id=0))
    model.lm_head.bias.data[VOCABULARY[reply]] = 5
    return model


@pytest.mark.parametrize(
    ("logits", "expected"), [([5, 0, 0], "right"), ([2, 5, 0], "right"), ([0, 0, 5], "wrong")]
)
def test_an_nli_model_is_read_by_the_name_of_its_class(tmp_path, logits, expected):
    torch.manual_seed(0)
    labels = {0: "ENTAILMENT", 1: "NEUTRAL", 2: "CONTRADICTION"}
    model = hf.BertForSequenceClassification(hf.BertConfig(**SIZE, intermediate_size=8, id2label=labels))
    model.classifier.bias.data = torch.tensor(logits).float()
    table = judge_answers(*CASES, judge=save(tmp_path, model))
    assert list(table.verdict) == ["right", "wrong", expected]


@pytest.mark.parametrize(("reply", "expected"), [("Yes", "right"), ("No", "wrong")])
def test_a_chat_model_says_yes_or_no(tmp_path, reply, expected):
    judge = Judge(save(tmp_path, chat_model(reply), "{{ messages[0].content }}"), device="cpu")
    assert [each.verdict for each in judge(*CASES)] == ["right", "wrong", expected]
    assert judge.name == str(tmp_path)


def test_a_model_is_loaded_only_for_an_unsure_answer_and_a_base_model_is_refused(tmp_path):
    judge = Judge(save(tmp_path, chat_model("Yes")))
    assert [each.verdict for each in judge(*(column[:2] for column in CASES))] == ["right", "wrong"]
    with pytest.raises(WackError, match="neither a class 'entailment' nor a chat template"):
        judge(*CASES)


def test_a_missing_folder_is_refused_at_once(tmp_path):
    with pytest.raises(WackError, match="neither a folder nor"):
        Judge(tmp_path / "missing")
