"""What the entailment model is asked: each claim of an answer, behind the passages that it rests on.

A short answer, such as a name, a number or "Yes", gets a second check. The trained networks go mostly by the
words that the context lacks, and a short answer may have none: "1932" can be in the context and still not be
the town's population. So the entailment model is asked whether the context supports it as the answer to the
question. If its words are all in the context, an extractive question-answering model also says whether the
answer stands at those words.
"""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import regex
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from probes.embedding import load_pretrained
from probes.spans.answers import checked_text_of, context_of, modality_of
from probes.spans.entailment.encoder import Encoder
from probes.spans.text.citations import HIDDEN
from probes.spans.text.passages import Passage, passages_of
from probes.spans.text.segments import segments
from taxonomy import Sample, Span
from wack_lens.errors import WackError
from wack_lens.models.tokens import MAX_CHARACTERS
from wack_lens.replies import has_answered, is_refusal

# All in characters.
SHORTEST_CLAIM, LONGEST_CLAIM = 40, 400
PREMISE = 700
QUESTION = 200  # of a longer question, only the end is read
NEARBY = 25  # to each side of a span, whose words count double in the search for its passage
BARE_ANSWER = 30  # a shorter answer, such as a name, claims something only together with its question

EXTRACTOR = "distilbert/distilbert-base-cased-distilled-squad"
LONGEST_PHRASE = 80  # characters of an answer that is a part of one of the context's sentences
MAX_WORDS_ALONE = 3  # without a question, a longer answer is a sentence, which the networks can judge
LONGEST_EXTRACT = 30  # tokens
# An answer passes if its probability of entailment is SURE, or if it reaches both of the other two.
SURE, MIN_ENTAILMENT, MIN_EXTRACTION = 0.99, 0.5, 0.3

_ASKS = regex.compile(r"(?i)\?|\b(?:what|which|who|whom|whose|when|where|how)\b|^(?:name|state|give|tell)\b")


class Claim(NamedTuple):
    """A sentence of the answer as the entailment model reads it. The premise is all from the context."""

    premise: str
    hypothesis: str
    places: list[int]  # each character's offset in the answer, or -1 if it is the question's


def question_of(sample: Sample) -> str:
    """Returns the end of the sample's question, with a question mark if it had no closing mark, or ""."""
    question = (sample.question or "").strip()[-QUESTION:]
    return question + "?" * question[-1:].isalnum()


def claims_of(sample: Sample, fits: Callable[[str, str], bool]) -> list[Claim]:
    """Returns the answer's claims. `fits` says whether the model has room for a premise and a hypothesis."""
    if (longest := max(len(context_of(sample)), len(sample.answer))) > MAX_CHARACTERS:
        raise WackError(f"A text has {longest:,} characters; the limit is {MAX_CHARACTERS:,}.")
    passages, text, lead = passages_of(context_of(sample)), checked_text_of(sample), _lead(sample)
    claims = []
    for start, end in segments(text, SHORTEST_CLAIM, LONGEST_CLAIM):
        hypothesis = lead + text[start:end].replace(HIDDEN, "")
        places = [-1] * len(lead) + [at for at in range(start, end) if text[at] != HIDDEN]
        nearest = passages.nearest(hypothesis, PREMISE)
        while len(nearest) > 1 and not fits(passages.premise(nearest), hypothesis):
            nearest.pop()
        claims.append(Claim(passages.premise(nearest), hypothesis, places))
    return claims


def passages_near(sample: Sample, span: Span, count: int) -> tuple[str, list[Passage]]:
    """Returns the sentences that a span lies in, and the `count` passages that share most with them."""
    text = checked_text_of(sample)
    around = [text[a:b] for a, b in segments(text, 0, LONGEST_CLAIM) if a < span.end and span.start < b]
    sentences = _lead(sample) + " ".join(around).replace(HIDDEN, "")
    focus = text[max(0, span.start - NEARBY) : span.end + NEARBY]
    return sentences, passages_of(context_of(sample)).most_about(sentences, focus, count)


def _lead(sample: Sample) -> str:
    """Returns what stands before the answer in a hypothesis: the question, if the answer is bare."""
    is_bare = len(checked_text_of(sample).replace(HIDDEN, "").strip()) < BARE_ANSWER
    return f"{question_of(sample)} ".lstrip() if is_bare else ""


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
