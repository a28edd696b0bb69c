"""`generate`, the one way in which a model is asked to write, and the rules for where an answer ends."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from jaxtyping import Float
from torch import Tensor

from wack_lens.engine.capture import Picks
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Answer, Request
from wack_lens.engine.edits import Intervention
from wack_lens.engine.interventions import answer_edits, bind, edits_of
from wack_lens.engine.positions import Located, locate_prompts
from wack_lens.errors import WackError
from wack_lens.models.hook_names import has_key_axis
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.prompt import Prompt
from wack_lens.replies import final_answer, has_answered
from wack_lens.workers import as_workers

# What an answer may take beyond `max_tokens`:
BLANK_TOKENS = 4  # blank lines before a base model's first word
CHAT_TOKENS = 22  # the sentence around a chat model's answer; batches are planned for this much
REPLY_TOKENS = 128  # all of a chat model's reply, with its greeting and preamble
THINKING_TOKENS = 1024  # its thinking, on top of that

# Blank lines, and lines such as "The answer is:", lead up to a base model's answer.
_FIRST_LINE = re.compile(r"\s*(?:.*:[^\S\n]*\n\s*)*.*")
_THINKING_STARTS = r"(?:<(?:seed:)?think(?:ing)?>|\[THINK\]|<\|channel\|?>\s*(?:analysis|thought))"
_THINKING_ENDS = re.compile(
    r"</(?:seed:)?think(?:ing)?>|\[/THINK\]|<channel\|>|<\|channel\|>final<\|message\|>"
)

Until = Literal["answer", "line", "end"]
Pick = Callable[[Located], Picks]


@dataclass(frozen=True)
class Generation:
    """What a model wrote after one prompt.

    Attributes
    ----------
    text
        The answer, without a chat model's thinking and without the newline or end-of-text that stopped it.
    tokens
        The tokens that the model wrote, without the one that stopped it.
    emitted
        The same, with that one.
    logprobs
        The log-probability of each emitted token. Samples have none.
    entropies
        The entropy of the distribution from which each emitted token was chosen. Samples have none.
    cut_off
        Whether it ran out of tokens before the model ended it.
    answered
        False for a chat reply that was cut off, or that ended without an answer. Never count one as wrong.
    samples
        The sampled answers to the same prompt.
    states
        For each hook point in `read`, the state from which each emitted token was chosen. The first row is
        that of the prompt's last token.
    picked
        For each hook point in `read`, the mean state of each group of tokens that `pick` chose.
    scores
        The summed log-probability of each group of tokens that `pick` asked to have scored.

    Examples
    --------
    >>> [said] = generate(load_model("gpt2"), ["The capital of France is"], read=["resid_post"])
    >>> said.text, said.states["blocks.5.hook_resid_post"].shape
    """

    text: str
    tokens: tuple[int, ...]
    emitted: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    entropies: tuple[float, ...] = ()
    cut_off: bool = False
    answered: bool = True
    samples: tuple["Generation", ...] = ()
    states: Mapping[str, Float[Tensor, "token ..."]] = field(default_factory=dict, repr=False, compare=False)
    picked: Mapping[str, Float[Tensor, "group ..."]] = field(default_factory=dict, repr=False, compare=False)
    scores: tuple[float, ...] = field(default=(), repr=False)

    @property
    def logprob(self) -> float:
        """The log-probability of `tokens`, or for an empty answer that of stopping at once."""
        return sum(self.logprobs[: max(1, len(self.tokens))])


@dataclass(frozen=True)
class Ending:
    """Where a base model's answer ends. `until` is as in `generate`."""

    tokenizer: Tokens
    max_tokens: int
    until: Until = "answer"

    @property
    def spare_tokens(self) -> int:
        """The most tokens that the answer may take beyond `max_tokens`."""
        return BLANK_TOKENS * (self.until == "answer")

    def reached(self, emitted: Sequence[int]) -> bool:
        """Returns whether generation stops after these tokens."""
        if len(emitted) >= self.max_tokens and len(emitted) >= self.max_tokens + self._allowance(emitted):
            return True
        return self.is_closed(emitted)

    def is_closed(self, emitted: Sequence[int]) -> bool:
        """Returns whether the model itself ended its answer with the last of these tokens."""
        if emitted[-1] in self.tokenizer.ends:
            return True
        if self.until == "end" or "\n" not in self.tokenizer.spell(emitted[-1]):
            return False
        return self.until == "line" or self._ends_with_line(emitted)

    def holds_last(self, emitted: Sequence[int]) -> bool:
        """Returns whether the last of a finished answer's tokens belongs to it, and does not just stop it."""
        last = self.tokenizer.spell(emitted[-1])
        only_ends_line = self.until != "end" and "\n" in last and not last.partition("\n")[0].strip()
        return not (emitted[-1] in self.tokenizer.ends or only_ends_line)

    def read(self, emitted: Sequence[int]) -> Generation:
        """Returns the answer that these tokens hold."""
        tokens = emitted if self.holds_last(emitted) else emitted[:-1]
        text = self._answer_in(self.tokenizer.decode(tokens))
        return Generation(text, tuple(tokens), tuple(emitted), cut_off=not self.is_closed(emitted))

    def _allowance(self, emitted: Sequence[int]) -> int:
        """Leading blank lines are free. A lone space is not: many tokenizers put one before a number."""
        texts = [self.tokenizer.spell(token) for token in emitted[: self.spare_tokens]]
        n_blank = next((count for count, text in enumerate(texts) if text.strip()), len(texts))
        return n_blank if "\n" in "".join(texts[:n_blank]) else 0

    def _ends_with_line(self, emitted: Sequence[int]) -> bool:
        text = "".join(map(self.tokenizer.spell, emitted))
        return len(_first_line(text)) < len(text)

    def _answer_in(self, text: str) -> str:
        if self.until == "answer":
            return re.sub(r"\s*\n\s*", " ", _first_line(text))
        return text.partition("\n")[0] if self.until == "line" else text


@dataclass(frozen=True)
class ChatEnding(Ending):
    """Where a chat model's reply ends: with its turn, or with the first line by which it has answered.

    Whether it has answered is decided without the gold, so right and wrong replies are read alike.
    """

    question: str = ""
    starts_thinking: bool = False  # the template has opened the thinking already
    thinking_tokens: int = 0

    @property
    def spare_tokens(self) -> int:
        return REPLY_TOKENS - CHAT_TOKENS + self.thinking_tokens

    def read(self, emitted: Sequence[int]) -> Generation:
        said = super().read(emitted)
        return replace(said, answered=not said.cut_off and bool(final_answer(said.text, self.question)))

    def has_thought(self, emitted: Sequence[int]) -> bool:
        text = self.tokenizer.decode(emitted)
        return self.starts_thinking or bool(re.match(rf"\s*{_THINKING_STARTS}", text))

    def _allowance(self, emitted: Sequence[int]) -> int:
        return self.spare_tokens

    def _ends_with_line(self, emitted: Sequence[int]) -> bool:
        return has_answered(self._answer_in(self.tokenizer.decode(emitted)) + "\n", self.question)

    def _answer_in(self, text: str) -> str:
        *thinking, reply = _THINKING_ENDS.split(text)
        if thinking:
            return reply.strip()
        return "" if self.starts_thinking or re.match(rf"\s*{_THINKING_STARTS}", text) else reply.rstrip()


def _first_line(text: str) -> str:
    return _FIRST_LINE.match(text)[0]  # type: ignore[index]


def ending_for(prompt: Located, max_tokens: int, until: Until = "answer") -> Ending:
    """Returns the rule by which `generate` ends the answer to a prompt."""
    asked = prompt.prompt
    if until != "answer" or asked is None or not asked.is_chat:
        return Ending(prompt.tokenizer, max_tokens, until)
    question = asked.text[slice(*asked.question)] if asked.question else ""
    starts_thinking = bool(re.search(rf"{_THINKING_STARTS}\s*\Z", asked.text[-100:]))
    return ChatEnding(prompt.tokenizer, max_tokens + CHAT_TOKENS, until, question, starts_thinking)


class _Job(NamedTuple):
    number: int
    prompt: Any
    max_tokens: int
    key: str
    interventions: Sequence[Intervention]


def generate(
    model: Any,
    prompts: Sequence[Any],
    max_tokens: int | Sequence[int] = 20,
    *,
    until: Until = "answer",
    n_samples: int = 0,
    temperature: float = 1.0,
    keys: Sequence[str] | None = None,
    interventions: Sequence[Intervention] | Sequence[Sequence[Intervention]] = (),
    read: Sequence[str] = (),
    pick: Pick | None = None,
) -> list[Generation]:
    """Returns the model's greedy answer to each prompt, in order, with any samples.

    Parameters
    ----------
    model
        A model, an `Engine` or `Workers`.
    prompts
        Each is a text, a list of messages, a list of token ids or a `Prompt`. A text that already holds a
        chat template is `Prompt(text, raw=True)`. Messages that end with the assistant's are continued.
    max_tokens
        The room for the answer itself, for all prompts or for each.
    until
        "answer" stops a base model after its first line with content. It lets a chat model go on until it
        has answered, with `REPLY_TOKENS` more, and `THINKING_TOKENS` more again if it thinks. "line" stops
        at the first newline, and "end" only at the end of the text.
    n_samples, temperature, keys
        A prompt's samples depend only on its key, which by default is its number.
    interventions
        A list for all prompts, or one list for each.
    read
        Hook points whose states come back with the greedy answers.
    pick
        A function from a tokenised prompt, which has `tokens`, to groups of token indices. Each group's mean
        state comes back too, and the answer's states then go on to its own last token.

    Returns
    -------
    list[Generation]
        One for each prompt.

    Examples
    --------
    >>> [said] = generate(load_model("gpt2"), ["question: What is the capital of France?\\nanswer:"])
    >>> print(said.text, said.logprob)
    """
    if until not in get_args(Until) or n_samples < 0 or not temperature > 0:
        raise WackError("until is 'answer', 'line' or 'end', n_samples 0 or more, and temperature above 0.")
    if isinstance(prompts, str | Prompt):
        raise WackError("`prompts` is one prompt; put it in a list.")
    count = len(prompts)
    is_shared = all(isinstance(entry, Intervention) for entry in interventions)
    columns: list[Any] = [
        [max_tokens] * count if isinstance(max_tokens, Integral) else max_tokens,
        list(map(str, range(count))) if keys is None else keys,
        [interventions] * count if is_shared else interventions,
    ]
    if any(len(column) != count for column in columns) or min(columns[0], default=1) < 1:
        raise WackError(f"Each of the {count:,} prompts needs its key, interventions and at least one token.")
    jobs = list(map(_Job, range(count), prompts, *columns))
    work = partial(_generate, until=until, n_samples=n_samples, temperature=temperature, read=read, pick=pick)
    if isinstance(model, Engine):
        return work(model, _with_bound_interventions(model, jobs))
    workers = as_workers(model)
    if interventions:
        jobs = workers.call(_with_bound_interventions, jobs)
    # In the order of their texts, prompts that begin alike meet in one batch.
    jobs.sort(key=lambda job: str(getattr(job.prompt, "text", job.prompt)))
    found = dict(zip((job.number for job in jobs), workers.each(work, jobs), strict=True))
    return [found[number] for number in range(count)]


def _locate(engine: Engine, jobs: Sequence[_Job]) -> list[Located]:
    return locate_prompts(engine.tokens, [(job.number, job.prompt, {}) for job in jobs], special=False)


def _with_bound_interventions(engine: Engine, jobs: list[_Job]) -> list[_Job]:
    """Binds each distinct intervention once, so that the prompts that have it still share their tokens."""
    distinct = list(dict.fromkeys(edit for job in jobs for edit in job.interventions))
    prompts = _locate(engine, jobs) if any(edit.value is None for edit in distinct) else []
    bound = dict(zip(distinct, bind(engine, distinct, prompts), strict=True))
    return [job._replace(interventions=[bound[edit] for edit in job.interventions]) for job in jobs]


def _generate(
    engine: Engine,
    jobs: list[_Job],
    until: Until,
    n_samples: int,
    temperature: float,
    read: Sequence[str],
    pick: Pick | None,
) -> list[Generation]:
    prompts, names = _locate(engine, jobs), engine.adapter.hook_names(read, None) if read else []
    if any(map(has_key_axis, names)):
        raise WackError("Attention patterns cannot be read while generating; use `collect_cache`.")

    def request(at: int, ending: Ending) -> Request:
        prompt, key, edits = prompts[at], jobs[at].key, jobs[at].interventions
        sampling, editing = (n_samples, temperature, key), (edits_of(edits, prompt), answer_edits(edits))
        stopping = ending.reached, ending.spare_tokens
        plain = Request(prompt.tokens, ending.max_tokens, *sampling, *editing, *stopping)
        return replace(plain, picks=pick(prompt), reads_last=ending.holds_last) if pick else plain

    def run(endings: Mapping[int, Ending]) -> dict[int, Generation]:
        answers = engine.decode([request(at, ending) for at, ending in endings.items()], names)
        return {at: _generation(endings[at], drawn) for at, drawn in zip(endings, answers, strict=True)}

    endings = {at: ending_for(prompts[at], job.max_tokens, until) for at, job in enumerate(jobs)}
    found = run(endings)
    # Only a reply that proves to need room for thinking is written again with it. To give it to all would
    # send every prompt past a short attention window, and so to a slower path.
    thinkers = {
        at: replace(ending, thinking_tokens=THINKING_TOKENS)
        for at, ending in endings.items()
        if isinstance(ending, ChatEnding)
        and any(said.cut_off and ending.has_thought(said.emitted) for said in (found[at], *found[at].samples))
    }
    return list((found | run(thinkers)).values())


def _generation(ending: Ending, answers: Sequence[Answer]) -> Generation:
    greedy, *samples = answers
    return replace(
        ending.read(greedy.tokens),
        logprobs=tuple(greedy.logprobs),
        entropies=tuple(greedy.entropies),
        samples=tuple(ending.read(sample.tokens) for sample in samples),
        states=greedy.states,
        picked=greedy.picked,
        scores=tuple(greedy.scores),
    )
