"""The model reads each answer behind its context, into a store with a row for each word."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.fitting.linear import unit_rows
from probes.spans.words import Words, bounds, read_words
from taxonomy import Sample
from wack_lens.engine.core import Engine
from wack_lens.engine.tracing import ATTENTION, LIKELIHOOD, Bounds
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.store.collection import collect_items
from wack_lens.store.items import Item
from wack_lens.store.reader import Store
from wack_lens.workers import Workers

WORDS = "words"  # the features that need no model
MIN_PART_TOKENS = 64
DEPTHS = (0.3, 0.5, 0.7, 0.9)  # of the layers that are offered to validation by default


@dataclass(frozen=True)
class Reading:
    """One sample as the model read it. A context past the window has several overlapping parts."""

    sample: Sample
    words: Words
    store: Store | None
    rows: Int[np.ndarray, "part word"]

    @property
    def source(self) -> str:
        return source_of(self.sample)

    @cached_property
    def likeliest(self) -> Int[np.ndarray, " word"]:
        """Each word's row in the part where it is likeliest, which is the one to learn its label from."""
        part = self.features(LIKELIHOOD)[..., 0].argmax(0).numpy() if len(self.rows) > 1 else 0
        return self.rows[part, np.arange(len(self.words))]

    @cached_property
    def wrong(self) -> np.ndarray:
        return np.any([np.zeros(len(self.words), bool), *map(self.words.inside, self.sample.labels)], axis=0)

    def features(self, block: str) -> Float[Tensor, "part word feature"]:
        if block == WORDS:
            return torch.from_numpy(self.words.features).expand(len(self.rows), -1, -1)
        assert self.store is not None
        return _features(self.store, block, self.rows.ravel()).unflatten(0, self.rows.shape)


def _features(store: Store, block: str, rows: Int[np.ndarray, " row"]) -> Float[Tensor, "row feature"]:
    value = store.read(block, rows).float()
    if block == ATTENTION:  # the rest goes to the first token and the template
        context, answer = value.unbind(-1)
        return torch.cat([context, context / (context + answer).clamp(min=1e-6)], 1)
    if block == LIKELIHOOD:
        return torch.cat([value, value[:, :2].exp()], 1)
    return unit_rows(value)


def gather(
    readings: Sequence[Reading], chosen: Sequence[np.ndarray], block: str
) -> Float[Tensor, "word feature"]:
    """The `chosen` words of all the readings, in one pass over each store."""
    pairs = list(zip(readings, chosen, strict=True))
    if block == WORDS:
        return torch.from_numpy(np.concatenate([reading.words.features[own] for reading, own in pairs]))
    rows = np.concatenate([reading.likeliest[own] for reading, own in pairs])
    stores = [store for store in dict.fromkeys(reading.store for reading in readings) if store is not None]
    number_of: dict[Store | None, int] = {store: at for at, store in enumerate(stores)}
    home = np.repeat([number_of[reading.store] for reading in readings], [own.sum() for own in chosen])
    found = torch.cat([_features(store, block, rows[home == at]) for at, store in enumerate(stores)])
    return found[np.argsort(np.argsort(home, kind="stable"))]


def source_of(sample: Sample) -> str:
    return str(sample.metadata.get("source_id") or digest(_context(sample)))


def _context(sample: Sample) -> str:
    return sample.context or sample.prompt


def check_layers(workers: Workers, layers: Sequence[int] | None) -> list[int]:
    depth = workers.identity["n_layers"]
    workers.call(lambda engine, _: engine.adapter.hook_names("resid_post", layers), None)
    return sorted({layer % depth for layer in layers or (int(share * depth) for share in DEPTHS)})


@contextmanager
def read_groups(
    workers: Workers,
    samples: Sequence[Sample],
    layers: Sequence[int],
    window: int | None,
    folder: str | os.PathLike[str] | None,
    progress: bool,
) -> Iterator[list[Reading]]:
    """A store for each data set and split, so that adding one does not read the others again."""
    groups: dict[tuple[str, str], list[int]] = {}
    for number, sample in enumerate(samples):
        groups.setdefault((sample.dataset, sample.split), []).append(number)
    found: dict[int, Reading] = {}
    with ExitStack() as stack:
        for numbers in groups.values():
            own = [samples[number] for number in numbers]
            place = None if folder is None else Path(folder)
            readings = stack.enter_context(read_samples_with(workers, own, layers, window, place, progress))
            found.update(zip(numbers, readings, strict=True))
        yield [found[number] for number in range(len(samples))]


@contextmanager
def read_samples_with(
    workers: Workers,
    samples: Sequence[Sample],
    layers: Sequence[int],
    window: int | None,
    folder: Path | None = None,
    progress: bool = False,
) -> Iterator[list[Reading]]:
    """With `folder`, the store is kept there under a name that its content decides, and resumes."""
    words = [read_words(s.answer, f"{_context(s)}\n{s.question or ''}") for s in samples]
    # Answers to one context stand together, so that the model reads it once.
    order = sorted((n for n, own in enumerate(words) if len(own)), key=lambda n: (_context(samples[n]), n))
    parts = workers.each(partial(_items, window=window), [(n, samples[n]) for n in order])
    items: list[Item] = []
    rows, count = [np.empty((1, 0), dtype=np.int64)] * len(samples), 0
    for number, following, own in zip(order, order[1:] + order[:1], parts, strict=True):
        rows[number] = count + np.arange(len(own) * len(words[number])).reshape(len(own), -1)
        count += rows[number].size
        same = _context(samples[number]) == _context(samples[following])
        items += [replace(item, shares_next=same) for item in own]
    if not items:
        yield list(map(Reading, samples, words, [None] * len(samples), rows))
        return
    name = digest(workers.identity, list(layers), [(item.id, item.tokens) for item in items])
    path = folder and folder / f"words-{name}.h5"
    size = (len(items), count)
    with collect_items(
        workers, items, path, size, progress, hooks="resid_post", layers=layers, read=_read, stage="Reading"
    ) as store:
        yield list(map(Reading, samples, words, [store] * len(samples), rows))


def _items(engine: Engine, samples: list[tuple[int, Sample]], window: int | None) -> list[list[Item]]:
    tokens, limit = engine.tokens, min(window or engine.adapter.cfg.n_ctx, engine.adapter.cfg.n_ctx)
    found = []
    for number, sample in samples:
        asked = f"Question: {sample.question}\n\n" if sample.question else ""
        head, context, tail = tokens.plain(["Context:\n", _context(sample), f"\n\n{asked}Answer:\n"])
        head = tokens.bos + head
        answer, offsets = tokens.with_offsets(sample.answer)
        room = limit - len(head) - len(tail) - len(answer)
        if room < min(len(context), MIN_PART_TOKENS):
            raise WackError(
                f"The answer {sample.answer[:40]!r}... and its question take {limit - room:,} of the "
                f"window's {limit:,} tokens, which leaves no room for the context; split the answer."
            )
        start, end = bounds(sample.answer).T
        first = np.searchsorted([b for _, b in offsets], start, "right").clip(max=len(answer) - 1)
        last = np.maximum(np.searchsorted([a for a, _ in offsets], end), first + 1)
        own = []
        for part in _parts(context, room):
            edges = Bounds(len(head), len(head) + len(part), len(head) + len(part) + len(tail))
            picks = [("word", range(a, b)) for a, b in (edges.answer + np.c_[first, last]).tolist()]
            own.append(Item(str(number), "", head + part + tail + answer, picks, edges))
        found.append(own)
    return found


def _parts(context: list[int], room: int) -> list[list[int]]:
    """Neighbours share a quarter or more, so a fact of up to that length stands whole in one of them."""
    if len(context) <= room:
        return [context]
    count = 1 - (room - len(context)) // (room - room // 4)
    return [context[at : at + room] for at in np.linspace(0, len(context) - room, count).round().astype(int)]


def _read(engine: Engine, items: Sequence[Item], names: Sequence[str]) -> dict[str, Tensor]:
    """A word's row is the mean over its tokens, except that their log-probabilities add up."""
    edges = [item.bounds or Bounds(0, 0, 1) for item in items]
    found: dict[str, list[Tensor]] = {}
    for item, own, traced in zip(
        items, edges, engine.trace([item.tokens for item in items], edges, names), strict=True
    ):
        sizes = torch.tensor([len(tokens) for _, tokens in item.picks])
        index = torch.tensor([token - own.answer for _, tokens in item.picks for token in tokens])
        for name, value in traced.items():
            pooled = torch.segment_reduce(value[index], "mean", lengths=sizes)
            if name == LIKELIHOOD:
                pooled[:, :2] *= sizes[:, None]
            found.setdefault(name, []).append(pooled)
    return {name: torch.cat(values) for name, values in found.items()}
