import numpy as np
import pytest

from probes import sweep
from probes.embedding import PINNED_COMMITS
from probes.sweeps import reader
from wack_lens import WackError


def test_a_default_reader_that_cannot_be_loaded_stops_the_sweep(monkeypatch):
    asked = []

    def offline(name, revision, **_):
        asked.append(revision)
        raise OSError("no network")

    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", offline)
    monkeypatch.setattr(reader, "load_embedder", reader.load_embedder.__wrapped__)  # past the cache
    states = np.random.default_rng(0).normal(size=(200, 2, 4))
    with pytest.raises(WackError, match=r"no network.*--reader none"):
        sweep(states, [0, 1] * 100, texts=[f"text {number}" for number in range(200)])
    assert asked == [PINNED_COMMITS[reader.DEFAULT_READER]]
    assert reader.load_reader("none") is None
