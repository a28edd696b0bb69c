"""What it means for two runs to be the same."""

from dataclasses import replace

import pandas as pd
import torch

from tests.toys import assert_same_table
from wack_lens import Labels, Store


def rows_of(path):
    """The rows of a labels file, without the figures that other batches round otherwise."""
    return [replace(row, logprob=None, first_logprob=None, entropy=None) for row in Labels.load(path)]


def assert_same_run(grown, fresh):
    """A grown run's stores may hold more than a fresh run's, but never anything else."""
    for name in ("labels.jsonl", "draws.jsonl"):
        if (fresh / name).exists():
            assert rows_of(grown / name) == rows_of(fresh / name)
    for path in fresh.glob("*.h5"):
        with Store.open(path) as expected, Store.open(grown / path.name) as found:
            rows = expected.rows.merge(found.rows.reset_index(), on=list(expected.rows)[1:])
            assert len(rows) == len(expected.rows)
            assert set(expected.texts) <= set(found.texts)
            if found.surprisal is not None:
                pd.testing.assert_frame_equal(
                    found.surprisal.loc[expected.ids], expected.surprisal, atol=1e-2
                )
            for name in expected:
                states = found.read(name, rows["index"].to_numpy())
                torch.testing.assert_close(states, expected.read(name), rtol=1e-3, atol=1e-3)
    assert_same_table(grown / "results.csv", fresh / "results.csv")
