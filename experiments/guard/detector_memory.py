"""What the model was asked for a run's detector, kept so that a grown run asks only about its new prompts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from probes.fitting.files import load_tensors, save_tensors
from probes.guard.attempts import Attempt
from probes.guard.detection.readings import Reading
from wack_lens.errors import DamagedFile

FILE = Path("kept", "detector-readings.safetensors")
_KIND = "a detector's readings"

Memory = dict[str, Attempt]  # by a digest of what was asked. A reading of a given answer has no text


@contextmanager
def remembered(folder: Path, hook_names: Sequence[str]) -> Iterator[Memory]:
    """What the block adds is saved when it ends."""
    memory: Memory = {}
    with suppress(DamagedFile):  # it holds nothing that cannot be computed again
        memory = _read(folder / FILE, hook_names)
    n_known = len(memory)
    yield memory
    if len(memory) > n_known:
        _write(folder / FILE, dict(sorted(memory.items())), hook_names)


def _read(path: Path, hook_names: Sequence[str]) -> Memory:
    tensors, info = load_tensors(path, _KIND)
    if info["hook_names"] != list(hook_names):
        return {}
    memory = {}
    for (key, text, tokens, has_answer), (before, mean), (top_logprob, entropy, logprob) in zip(
        info["entries"], tensors["states"], tensors["figures"].tolist(), strict=True
    ):
        at_prompt, in_answer = (dict(zip(hook_names, states, strict=True)) for states in (before, mean))
        reading = Reading(at_prompt, top_logprob, entropy, in_answer if has_answer else {}, logprob=logprob)
        memory[key] = Attempt(text, tuple(tokens), reading)
    return memory


def _write(path: Path, memory: Memory, hook_names: Sequence[str]) -> None:
    readings = [attempt.reading for attempt in memory.values()]
    states = [side[name] for r in readings for side in (r.before, r.mean or r.before) for name in hook_names]
    tensors = {
        "states": torch.stack(states).view(len(readings), 2, len(hook_names), -1),
        "figures": torch.tensor(
            [(r.top_logprob, r.entropy, r.logprob) for r in readings], dtype=torch.float64
        ),
    }
    entries = [(key, said.text, said.tokens, bool(said.reading.mean)) for key, said in memory.items()]
    path.parent.mkdir(exist_ok=True)
    save_tensors(path, _KIND, tensors, {"hook_names": list(hook_names), "entries": entries})
