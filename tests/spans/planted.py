"""Samples whose wrong words are planted: a number or a colour that the context lacks."""

import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from taxonomy import Sample, Span

THINGS = ["apple", "table", "house", "river", "stone", "chair", "cloud", "horse", "glass", "paper"]
KINDS = {
    "numerical": ("contradiction", ["17", "42", "93", "58", "260"]),
    "claim": ("unsupported_addition", ["purple", "yellow", "orange", "violet", "silver"]),
}


def make_samples(sources=40, modality="prose", seed=0):
    draw, samples = random.Random(seed), []
    for source in range(sources):
        things = draw.sample(THINGS, 5)
        context = " ".join(f"The {thing} is here." for thing in things)
        for kind in (None, None, *KINDS):
            before, after = (f"The {thing} is here." for thing in draw.sample(things, 2))
            word = draw.choice(KINDS[kind][1]) if kind else "here"
            answer = f"{before} The {things[0]} is {word}. {after}"
            start = answer.index(word)
            pair = {"category": KINDS[kind][0], "subcategory": kind} if kind else None
            samples.append(
                Sample(
                    prompt=context,
                    answer=answer,
                    labels=[Span(start=start, end=start + len(word), **pair)] if pair else [],
                    split="test" if source % 4 == 0 else "train",
                    task_type=f"task{source % 3 // 2}",
                    dataset=modality,
                    context_modality=modality,
                    metadata={"source_id": f"{modality}{source}", "synthetic": modality != "prose"},
                )
            )
    return samples


def save_entailment_model(
    folder, seed=0, outputs=("contradiction", "entailment", "neutral"), family="DebertaV2"
):
    """A random one that knows the planted samples' words."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "The", "is", "here", ".", *THINGS]
    words += [word for _, planted in KINDS.values() for word in planted]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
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
