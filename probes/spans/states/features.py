"""The model reads each answer behind its context, into a store with a row for each word."""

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
from probes.spans.readings import Reading, Scores, context_of, words_of
from probes.spans.text.words import bounds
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
class StatesReading(Reading):
    """A context past the window has several overlapping parts."""

    store: Store | None
    rows: Int[np.ndarray, "part word"]

    @cached_property
    def likeliest(self) -> Int[np.ndarray, " word"]:
        """Each word's row in the part where it is likeliest, which is the one to learn its label from."""
        part = self.features(LIKELIHOOD)[..., 0].argmax(0).numpy() if len(self.rows) > 1 else 0
        return self.rows[part, np.arange(len(self.words))]

    def untrained_scores(self) -> dict[str, Scores]:
        return {"token log-probability": -self.features(LIKELIHOOD)[..., 0].amax(0).numpy()}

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
    readings: Sequence[StatesReading], chosen: Sequence[np.ndarray], block: str
) -> Float[Tensor, "word feature"]:
    """The `chosen` words of all the readings, in one pass over each store."""
    pairs = list(zip(readings, chosen, strict=True))
    if block == WORDS:
        return torch.from_numpy(np.concatenate([reading.words.features[mask] for reading, mask in pairs]))
    rows = np.concatenate([reading.likeliest[mask] for reading, mask in pairs])
    stores = [store for store in dict.fromkeys(reading.store for reading in readings) if store is not None]
    number_of: dict[Store | None, int] = {store: at for at, store in enumerate(stores)}
    home = np.repeat([number_of[reading.store] for reading in readings], [mask.sum() for mask in chosen])
    found = torch.cat([_features(store, block, rows[home == at]) for at, store in enumerate(stores)])
    return found[np.argsort(np.argsort(home, kind="stable"))]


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
    folder: Path | None,
    progress: bool,
) -> Iterator[list[StatesReading]]:
    """A store for each data set and split, so that adding one does not read the others again."""
    groups: dict[tuple[str, str], list[int]] = {}
    for number, sample in enumerate(samples):
        groups.setdefault((sample.dataset, sample.split), []).append(number)
    found: dict[int, StatesReading] = {}
    with ExitStack() as stack:
        for numbers in groups.values():
            group = [samples[number] for number in numbers]
            readings = stack.enter_context(read_into_store(workers, group, layers, window, folder, progress))
            found.update(zip(numbers, readings, strict=True))
        yield [found[number] for number in range(len(samples))]


@contextmanager
def read_into_store(
    workers: Workers,
    samples: Sequence[Sample],
    layers: Sequence[int],
    window: int | None,
    folder: Path | None = None,
    progress: bool = False,
) -> Iterator[list[StatesReading]]:
    """With `folder`, the store is kept there under a name that its content decides, and resumes."""
    words = list(map(words_of, samples))
    # Answers to one context stand together, so that the model reads it once.
    order = sorted(
        (n for n in range(len(samples)) if len(words[n])), key=lambda n: (context_of(samples[n]), n)
    )
    parts = workers.each(partial(_items, window=window), [(n, samples[n]) for n in order])
    items: list[Item] = []
    rows, count = [np.empty((1, 0), dtype=np.int64)] * len(samples), 0
    for number, following, sample_items in zip(order, order[1:] + order[:1], parts, strict=True):
        shape = len(sample_items), len(words[number])
        rows[number] = count + np.arange(shape[0] * shape[1]).reshape(shape)
        count += rows[number].size
        same_context = context_of(samples[number]) == context_of(samples[following])
        items += [replace(item, shares_next=same_context) for item in sample_items]
    if not items:
        yield list(map(StatesReading, samples, words, [None] * len(samples), rows))
        return
    name = digest(workers.identity, list(layers), [(item.id, item.tokens) for item in items])
    path = folder and folder / f"words-{name}.h5"
    size = (len(items), count)
    with collect_items(
        workers, items, path, size, progress, hooks="resid_post", layers=layers, read=_read, stage="Reading"
    ) as store:
        yield list(map(StatesReading, samples, words, [store] * len(samples), rows))


def _items(engine: Engine, samples: list[tuple[int, Sample]], window: int | None) -> list[list[Item]]:
    tokens, limit = engine.tokens, min(window or engine.adapter.cfg.n_ctx, engine.adapter.cfg.n_ctx)
    found = []
    for number, sample in samples:
        asked = f"Question: {sample.question}\n\n" if sample.question else ""
        head, context, tail = tokens.plain(["Context:\n", context_of(sample), f"\n\n{asked}Answer:\n"])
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
        items = []
        for part in _parts(context, room):
            edges = Bounds(len(head), len(head) + len(part), len(head) + len(part) + len(tail))
            picks = [("word", range(a, b)) for a, b in (edges.answer + np.c_[first, last]).tolist()]
            items.append(Item(str(number), "", head + part + tail + answer, picks, edges))
        found.append(items)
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
    for item, item_edges, traced in zip(
        items, edges, engine.trace([item.tokens for item in items], edges, names), strict=True
    ):
        sizes = torch.tensor([len(tokens) for _, tokens in item.picks])
        index = torch.tensor([token - item_edges.answer for _, tokens in item.picks for token in tokens])
        for name, value in traced.items():
            pooled = torch.segment_reduce(value[index], "mean", lengths=sizes)
            if name == LIKELIHOOD:
                pooled[:, :2] *= sizes[:, None]
            found.setdefault(name, []).append(pooled)
    return {name: torch.cat(values) for name, values in found.items()}
