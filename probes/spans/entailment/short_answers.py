"""A second check of a short answer, such as a name, a number or "Yes".

The trained networks go mostly by the words that the context lacks, and a short answer may have none: "1932"
can be in the context and still not be the town's population. So two frozen models are asked as well. The
entailment model says whether the context supports it as the answer to the question. If its words are all
in the context, an extractive question-answering model also says whether the answer stands at those words.
"""

from functools import cache
from itertools import chain
from typing import Any

import regex
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from probes.embedding import load_pretrained
from probes.spans.answers import checked_text_of, context_of, modality_of
from probes.spans.entailment.claims import BARE_ANSWER, PREMISE, question_of
from probes.spans.entailment.encoder import Encoder
from probes.spans.text.passages import passages_of
from taxonomy import Sample
from wack_lens.replies import has_answered, is_refusal

EXTRACTOR = "distilbert/distilbert-base-cased-distilled-squad"
LONGEST_PHRASE = 80  # characters of an answer that is a part of one of the context's sentences
MAX_WORDS_ALONE = 3  # without a question, a longer answer is a sentence, which the networks can judge
LONGEST_EXTRACT = 30  # tokens
# An answer passes if its probability of entailment is SURE, or if it reaches both of the other two.
SURE, MIN_ENTAILMENT, MIN_EXTRACTION = 0.99, 0.5, 0.3

_ASKS = regex.compile(r"(?i)\?|\b(?:what|which|who|whom|whose|when|where|how)\b|^(?:name|state|give|tell)\b")


def short_answer_fault(encoder: Encoder, sample: Sample) -> float:
    """Returns the probability that a short answer is wrong if it fails the check, and otherwise 0."""
    answer = " ".join(checked_text_of(sample).split()).rstrip(" .")
    question = question_of(sample) if _ASKS.search(sample.question or "") else ""
    if not (question or len(answer.split()) <= MAX_WORDS_ALONE) or not _is_checked(answer, sample):
        return 0.0
    passages = passages_of(context_of(sample))
    premise = passages.premise(passages.nearest(f"{question} {answer}", PREMISE))
    hypothesis = f'The answer to the question "{question}" is: {answer}.' if question else f"{answer}."
    entailment, extraction = encoder.verdict(premise, hypothesis)[0], 1.0
    words = regex.findall(r"\w+", answer.lower())
    words = [word for word in words if word not in ENGLISH_STOP_WORDS] or words
    places = [[found.span() for found in regex.finditer(rf"(?i)\b{word}\b", premise)] for word in words]
    if question and entailment < SURE and places and all(places) and "yes" not in words:
        extraction = _extraction(question, premise, list(chain(*places)), encoder.device)
    passes = entailment >= MIN_ENTAILMENT and extraction >= MIN_EXTRACTION
    return 0.0 if passes else 1 - min(entailment, extraction)


def _is_checked(answer: str, sample: Sample) -> bool:
    """Returns whether the answer is bare or a part of a sentence of the context, and claims something.

    "No" is left to the networks, since the entailment model rejects many a right one.
    """
    if len(answer) > LONGEST_PHRASE or modality_of(sample) == "code" or regex.match(r"(?i)no\b", answer):
        return False
    in_sentence = rf"(?i)[\w,] {regex.escape(answer)}|{regex.escape(answer)},? \w"
    is_short = len(answer) < BARE_ANSWER or regex.search(in_sentence, context_of(sample)) is not None
    return is_short and has_answered(f"{answer}.\n", sample.question or "") and not is_refusal(answer)


@torch.no_grad()
def _extraction(question: str, premise: str, places: list[tuple[int, int]], device: str) -> float:
    """Returns the probability that the extractor's answer overlaps one of these places in the premise."""
    tokenizer, model = _load_extractor(device)
    tokens = tokenizer(question, premise, truncation=True, return_offsets_mapping=True)
    output = model(torch.tensor([tokens["input_ids"]], device=device))
    inside = [at for at, side in enumerate(tokens.sequence_ids()) if side == 1]
    first, last = (logits[0, inside].cpu().softmax(0) for logits in (output.start_logits, output.end_logits))
    extracts = torch.outer(first, last).triu().tril(LONGEST_EXTRACT)  # by first and last token
    offsets = [tokens["offset_mapping"][at] for at in inside]
    hits = torch.tensor([any(a < end and start < b for a, b in places) for start, end in offsets])
    overlaps = hits.expand_as(extracts).triu().cumsum(1) > 0
    return float(extracts[overlaps].sum() / extracts.sum())


@cache
def _load_extractor(device: str) -> tuple[Any, Any]:
    model = load_pretrained("AutoModelForQuestionAnswering", EXTRACTOR, use_safetensors=True)
    return load_pretrained("AutoTokenizer", EXTRACTOR, split_special_tokens=True), model.to(device)
