"""`score_answers`: how likely the model finds given continuations."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from wack_lens.engine.core import Engine
from wack_lens.engine.interventions import Intervention, as_interventions, bind, edits_of
from wack_lens.engine.positions import Entry, Located, Positions, locate_prompts
from wack_lens.errors import WackError
from wack_lens.store.columns import one_column, side_by_side
from wack_lens.workers import as_workers


def score_answers(
    model: Any,
    prompts: Iterable[Any],
    answers: Iterable[Any],
    *,
    interventions: Intervention | Iterable[Intervention] | None = None,
    positions: Mapping[str, Any] | None = None,
    batch_tokens: int | None = None,
) -> Float[np.ndarray, " prompt"]:
    """Returns the log-probability of each answer after its prompt, summed over the answer's tokens.

    Parameters
    ----------
    model
        A model, or `Workers`.
    prompts
        Texts, lists of messages or token ids. Messages that end with the assistant's are continued.
    answers
        For each prompt the exact continuation, with its leading space (" Paris"), or its token ids.
    interventions, positions
        Edits to apply, and the places that they may name, as in `collect_cache`.
    batch_tokens
        The tokens in one pass. By default it follows from the free memory.

    Returns
    -------
    ndarray
        A log-probability for each prompt, in nats.

    Examples
    --------
    >>> score_answers(model, ["The capital of France is"] * 2, [" Paris", " Rome"])
    """
    columns = Positions.parse(positions).columns if positions else {}
    entries = list(side_by_side(one_column(prompts, "prompts"), columns))
    listed, workers = per_prompt(answers, len(entries), "answers"), as_workers(model, batch_tokens)
    edits = as_interventions(interventions)
    bound = workers.call(partial(_bind, edits), entries) if edits else []
    return np.array(workers.each(partial(_score, bound=bound), list(zip(entries, listed, strict=True))))


def per_prompt(values: Any, count: int, what: str) -> list[Any]:
    """Returns `values` as a list, and raises unless there is one for each of `count` prompts."""
    if isinstance(values, str):
        raise WackError(f"`{what}` is one string; put it in a list.")
    listed = list(one_column(values, what))
    if len(listed) != count:
        raise WackError(f"There are {len(listed):,} {what} for {count:,} prompts.")
    return listed


def answer_tokens(engine: Engine, prompt: Located, answer: Any) -> list[int]:
    """Returns the tokens of an answer, a text or token ids, and checks that it fits after the prompt."""
    if isinstance(answer, str):
        tokens = engine.tokens.answer_ids(answer)
    else:
        tokens = np.atleast_1d(answer.tolist() if hasattr(answer, "tolist") else answer).tolist()
    if not tokens or not all(isinstance(token, int) for token in tokens):
        raise WackError(f"{prompt.name} has the answer {answer!r:.60}; an answer is some text, or token ids.")
    engine.check([*prompt.tokens, *tokens], f"{prompt.name} with its answer")
    return tokens


def _bind(edits: Sequence[Intervention], engine: Engine, entries: list[Entry]) -> list[Intervention]:
    return bind(engine, edits, locate_prompts(engine.tokens, entries, special=True))


def _score(engine: Engine, batch: list[tuple[Entry, Any]], bound: Sequence[Intervention]) -> list[float]:
    prompts = locate_prompts(engine.tokens, [entry for entry, _ in batch], special=True)
    sequences, edits = [], []
    for prompt, (_, answer) in zip(prompts, batch, strict=True):
        engine.check(prompt.tokens, prompt.name)
        tokens = answer_tokens(engine, prompt, answer)
        sequences.append([*prompt.tokens, *tokens])
        edits.append(edits_of(bound, prompt, len(tokens)))
    return list(map(sum, engine.score(sequences, [len(prompt.tokens) for prompt in prompts], edits)))
