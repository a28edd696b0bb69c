"""The answers that a model may give to a prompt, each with its probability. Nothing here is judged."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm.auto import tqdm

from wack_lens.engine import passes
from wack_lens.engine.core import Engine, Growth
from wack_lens.engine.enumeration import Branch, Search, enumerate_answers
from wack_lens.files import FORMAT_VERSION, KeptValues
from wack_lens.generation import Ending, Generation
from wack_lens.hashing import digest
from wack_lens.labels.answers import encode, fitting, generate_rows, row_endings
from wack_lens.labels.rows import LabelRow
from wack_lens.models.identity import model_key
from wack_lens.progress import skip
from wack_lens.protocol import Protocol
from wack_lens.replies import final_answer
from wack_lens.workers import Workers

# Unlikely branches are followed while they spell a gold, up to about this much of it.
_GOLD_CHARS, _GOLD_TOKENS = 40, 16
_PLANNED_ANSWERS = 4  # branches of a prompt that are alive at once, as a rule; batches are sized for it


class LikelyAnswer(NamedTuple):
    """A whole answer, or the start of the answers that were not followed further."""

    text: str
    probability: float
    finished: bool
    answered: bool = True  # as in `Generation`
    tokens: Sequence[int] = ()
    spells_gold: bool = False  # whether the text ends in a gold, or in the start of one
    sampled: bool = False  # if so, `probability` is the answer's share of the samples, and not exact


def likely_answers(engine: Engine, rows: Sequence[LabelRow], protocol: Protocol) -> list[list[LikelyAnswer]]:
    """Returns the answers to each row's prompt at the protocol's temperature. Their probabilities sum to 1.

    A chat model that thinks, or writes at length before it answers, has too many ways to begin for its
    answers to be listed. Those prompts get samples instead.
    """
    endings, prompts = row_endings(engine, rows, protocol), encode(engine, rows)
    searches = [
        Search(prompt, ending.reached, partial(_spells_gold, ending, _gold_starts(row.answers)))
        for prompt, ending, row in zip(prompts, endings, rows, strict=True)
    ]

    def work(path: passes.Path, wave: list[int]) -> list[list[Branch]]:
        return enumerate_answers(path, [searches[at] for at in wave], protocol.temperature)

    growth = [Growth(ending.max_tokens, ending.spare_tokens, _PLANNED_ANSWERS) for ending in endings]
    trees = engine.run(prompts, growth, work)
    found = [list(_answers(*each)) for each in zip(trees, endings, searches, strict=True)]

    late = [at for at, row in enumerate(rows) if row.chat and _answers_late(trees[at], endings[at], row)]
    sampling = {"n_samples": max(1, protocol.n_samples), "temperature": protocol.temperature}
    asked, keys = [rows[at] for at in late], [rows[at].prompt for at in late]
    replies = generate_rows(engine, asked, protocol, keys=keys, **sampling) if late else []
    for at, reply in zip(late, replies, strict=True):
        share = 1 / len(reply.samples)
        found[at] = [LikelyAnswer(s.text, share, True, s.answered, sampled=True) for s in reply.samples]
    return found


def _gold_starts(golds: Sequence[str]) -> tuple[str, ...]:
    """Every start of every gold, in lower case and after a space, with and without its article."""
    texts = {text for gold in golds for text in (gold.casefold(), gold.casefold().removeprefix("the "))}
    return tuple({" " + text[:length] for text in texts for length in range(_GOLD_CHARS)})


def _spells_gold(ending: Ending, starts: tuple[str, ...], tokens: Sequence[int]) -> bool:
    text = "".join(map(ending.tokenizer.spell, tokens[-_GOLD_TOKENS:]))
    return f" {text.casefold()}".endswith(starts)


def _answers(tree: Sequence[Branch], ending: Ending, search: Search) -> Iterator[LikelyAnswer]:
    for branch in tree:
        said = ending.read(branch.tokens) if branch.tokens else Generation("", ())
        tokens, spells_gold = branch.tokens, search.wants(branch.tokens)
        yield LikelyAnswer(said.text, branch.probability, branch.finished, said.answered, tokens, spells_gold)


def _answers_late(tree: Sequence[Branch], ending: Ending, row: LabelRow) -> bool:
    """Whether the greedy reply uses up the room for an answer without having given one."""
    tokens = next(branch.tokens for branch in tree if branch.is_greedy)
    opening = ending.read(tokens[: ending.max_tokens]).text
    return len(tokens) > ending.max_tokens and not final_answer(opening, row.question)


def kept_answers(workers: Workers, protocol: Protocol, folder: Path | None) -> KeptValues:
    """Returns the answers that this model has given before, which are in `folder` under its checksum."""
    name = digest(model_key(workers.identity), asdict(protocol), FORMAT_VERSION)
    return KeptValues(folder and folder / name)


def list_answers(
    workers: Workers, rows: Sequence[LabelRow], protocol: Protocol, kept: KeptValues, shown: tqdm
) -> list[list[LikelyAnswer]]:
    """Returns `likely_answers` for each row. Only prompts that are not `kept` are asked, and each once."""
    distinct = {_key(row): row for row in rows}
    # In the order of their prompts, questions with the same shots meet in one batch.
    missing = sorted((row for key, row in distinct.items() if key not in kept), key=lambda row: row.prompt)
    shown.total += len(distinct)
    skip(shown, len(distinct) - len(missing))
    workers.each(partial(fitting, protocol=protocol), missing)  # too long a prompt is an error now
    for batch in workers.map(partial(_answers_by_key, protocol=protocol), workers.batches(missing)):
        kept.keep(batch)
        shown.update(len(batch))
    return [list(map(LikelyAnswer._make, kept[_key(row)])) for row in rows]


def _key(row: LabelRow) -> str:
    """Returns a prompt's key. It includes the golds, which set the answer's length and guide the search."""
    return digest(row.prompt, row.answers)


def _answers_by_key(engine: Engine, rows: list[LabelRow], protocol: Protocol) -> dict[str, list]:
    return dict(zip(map(_key, rows), likely_answers(engine, rows, protocol), strict=True))
