import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.spans.planted import KINDS, THINGS


@pytest.fixture(scope="session")
def tiny_entailment(tmp_path_factory):
    """Saves a random entailment model that knows the planted samples' words, and gives its folder."""
    import transformers

    def save(seed=0, outputs=("contradiction", "entailment", "neutral"), family="DebertaV2"):
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "The", "is", "here", ".", *THINGS]
        words += [word for _, planted in KINDS.values() for word in planted]
        tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        folder = tmp_path_factory.mktemp("entailment")
        special = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep")}
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
        config = getattr(transformers, f"{family}Config")(
            vocab_size=len(words),
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            max_position_embeddings=96,
            id2label=dict(enumerate(outputs)),
        )
        torch.manual_seed(seed)
        getattr(transformers, f"{family}ForSequenceClassification")(config).save_pretrained(folder)
        return folder

    return save
