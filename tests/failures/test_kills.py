"""Each command is killed at a seeded moment and run again. `--kills N` sets how often."""

import random
import re
import shutil
import signal
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from taxonomy import write_samples
from tests.failures import child
from tests.spans.planted import make_samples
from tests.toys import assert_same_table
from wack_lens import Store
from wack_lens.labels.rows import read_rows

COMMANDS = ("label", "collect", "probe-sweep", "study", "spans train", "growth")
# Batches and stages. What else a command writes is a summary that takes seconds.
WORK = re.compile(r"part-|\.h5$|\.jsonl$|kept/|features/|blocks\..*safetensors$|detector\.safetensors$")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--kills")))


@pytest.fixture(scope="module")
def unbroken(toy_folder, toy_questions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    write_samples(make_samples(), folder / "samples")
    (folder / "plan.toml").write_text(
        f"models = ['{toy_folder}']\nquestions = ['{toy_questions}']\ngenerator = '{toy_folder}'\n"
        "settings = ['typos']\nhooks = ['resid_post']\nexperiments = ['generic', 'stability']\n"
        "samples = { stability = 10 }"
    )
    asking = ["--model", toy_folder, "--questions", toy_questions, "--setting", "typos"]
    lean = [*asking, "--hook", "resid_post", "--reader", "none"]
    special = {
        "probe-sweep": lean,
        "study": [folder / "plan.toml"],
        "spans train": ["--model", toy_folder, "--data", folder / "samples"],
    }

    @cache
    def run(command):
        if command == "growth":
            small = ["--limit", 400, "--layer", 0, "--out", folder / "small"]
            assert child.run("probe-sweep", *lean, *small).status == 0
            words = ["probe-sweep", "--limit", 600, "--layer", 0, "--layer", 1, "--setting", "typos"]
            words += ["--setting", "suggestion", "--draws", 2, "--batch-tokens", 256]
            out = shutil.copytree(folder / "small", folder / command)
            outcome = child.run(*words, "--out", out, watched=out)
            assert outcome.status == 0, outcome.output
            return words, out, outcome.events
        words, out = (
            [*command.split(), *special.get(command, asking), "--batch-tokens", 256],
            folder / command,
        )
        outcome = child.run(*words, "--out", out, watched=out)
        assert outcome.status == 0, outcome.output
        return words, out, outcome.events

    return run


def names(folder):
    """Kept work is named by a digest of the labels, whose log-probabilities other batches round otherwise."""
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.suffix != ".lock")
    return sorted(re.sub(r"(kept/.*)-\w{16}", r"\1", name) for name in found)


def assert_same(found, expected):
    close = {"rtol": 1e-3, "atol": 1e-3}  # other batches round otherwise
    if found.suffix == ".jsonl":
        rounded = dict.fromkeys(("logprob", "first_logprob", "entropy"))
        one, other = ([replace(row, **rounded) for row in read_rows(p)] for p in (found, expected))
        if found.name == "answer-cache.jsonl":  # an answer is kept with whichever row asked for it first
            one, other = ({(r.prompt, r.generation, r.knowledge) for r in rows} for rows in (one, other))
        assert one == other
    elif found.suffix == ".h5":
        with Store.open(found) as one, Store.open(expected) as other:
            assert one.rows.equals(other.rows)
            if other.surprisal is not None:
                assert (one.surprisal - other.surprisal).abs().max(axis=None) < 0.01
            torch.testing.assert_close({n: one[n] for n in one}, {n: other[n] for n in other}, **close)
    elif found.suffix == ".csv":
        assert_same_table(found, expected)
    elif found.suffix == ".safetensors":
        one, other = load_file(found), load_file(expected)
        assert one.keys() == other.keys()
        for name, tensor in other.items():  # the toy's states barely vary, so weights on them are large
            torch.testing.assert_close(one[name], tensor, rtol=0, atol=0.01 * max(0.1, tensor.abs().max()))


def test_a_killed_command_resumes_to_the_unbroken_result(unbroken, seed, tmp_path):
    words, expected, events = unbroken(COMMANDS[seed % len(COMMANDS)])
    out, draw = tmp_path / "out", random.Random(seed)
    if expected.name == "growth":
        shutil.copytree(expected.with_name("small"), out)
    number = signal.SIGINT if seed % 3 == 1 else signal.SIGKILL
    delay = draw.choice([0, 0.02 * draw.random()])
    moment = draw.randint(1, events - 10 if delay else events)
    killed = child.run(*words, "--out", out, watched=out, kill=(moment, number, delay))
    assert killed.status != 0, killed.output
    finished = {name for name in killed.committed if WORK.search(name) and Path(name).exists()}
    # The detector and its router are stamped together, so a kill just before that stamp loses both.
    if any(name.endswith(("detector.safetensors", "router.json")) for name in killed.committed[-2:]):
        finished.discard(str(out / "detector.safetensors"))

    resumed = child.run(*words, "--out", out, watched=out)
    assert resumed.status == 0, resumed.output
    rewritten = finished & set(resumed.committed)
    # Several stages add to the cache, and a batch's states are written just before its answers.
    assert not {name for name in rewritten if not re.search(r"answer-cache\.jsonl$|states\.parts", name)}
    assert names(out) == names(expected)
    for name in names(out):
        assert_same(out / name, expected / name)
