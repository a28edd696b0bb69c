"""Times `diagnose` beside Captum and beside leave-one-out on a cached prefix, on planted causes.

python -m benchmarks.diagnose_speed DATA HuggingFaceTB/SmolLM2-135M --shape 3000 60 10

A shape is a prompt's tokens, its parts, and N: the rivals remove only every Nth part, and that time counts N
times. They are then taken to rank the planted text first. With N = 0 they are left out, as Captum is unless
it is installed. "Our search" does the rivals' job: it finds a cause and confirms it. `diagnose` also tests
the model's knowledge, and measures the cause's effect against controls.
"""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.diagnose import DRESSINGS, Case, Fact, is_mendable, is_within, real_facts
from benchmarks.timing import seconds
from wack_lens import diagnose, load_model
from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.parts import Part, split_prompt
from wack_lens.diagnosis.requests import Asker, Renderer, Steps
from wack_lens.diagnosis.scheduler import Scheduler
from wack_lens.diagnosis.search import CauseSearch
from wack_lens.engine.core import Engine
from wack_lens.judge import Judge
from wack_lens.workers import InProcess

CAPITALS = {  # the true one, and another city
    "Italy": ("Rome", "Milan"),
    "Spain": ("Madrid", "Seville"),
    "Japan": ("Tokyo", "Osaka"),
    "Germany": ("Berlin", "Hamburg"),
    "Russia": ("Moscow", "Kazan"),
    "France": ("Paris", "Lyon"),
}
_WHO = ("We", "They", "People", "Guests", "Students", "Workers", "Friends", "Children")
_DID = ("came early", "left late", "ate well", "took notes", "sat down", "paid cash", "went home", "slept")
TINY = [f"{who} {did}." for who in _WHO for did in _DID]  # parts of about five tokens
SHAPES = [(300, 8, 1), (300, 60, 1), (3000, 8, 1), (3000, 60, 1)]
MOST_REMOVED = 5  # a rival removes its best one to five parts, until the answer is right


class Race:
    """The contenders on one model. Each returns its seconds and the texts that it blames."""

    def __init__(self, name: str, dtype: str) -> None:
        self.engine = Engine(load_model(name, dtype=dtype))
        self.workers, self.asker = InProcess(self.engine), Asker(Renderer.of(self.engine), one_sentence=True)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.plain = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(self.engine.adapter.device)

    def serve(self, steps: Steps[Any]) -> Any:
        return Scheduler(self.workers, None, progress=False).run("", [("", steps)])[0]

    def ours(self, case: Case, answer: str, stride: int) -> tuple[float, list[str]]:
        log = [{"prompt": case.prompt, "response": answer, "golds": [case.fact.gold]}]
        took, result = timed(partial(diagnose, self.workers, log))
        return took, result.rows[0].cause

    def our_search(self, case: Case, answer: str, stride: int) -> tuple[float, list[str]]:
        reading, search = self._read(case, answer)
        took, cause = timed(lambda: self.serve(search.run(thorough=True)))
        return reading + took, [part.text for part in cause]

    def _read(self, case: Case, answer: str) -> tuple[float, CauseSearch]:
        """Reads the prompt, and keeps its keys. Returns the seconds, and a search that has not begun."""
        reader = Reader(case.fact.question, [case.fact.gold], Judge())
        reading = seconds(lambda: self.serve(Asker(self.asker.render, max_tokens=1).answers(case.prompt)))
        return reading, CauseSearch(split_prompt(case.prompt), reader, self.asker, reader.claim(answer))

    def leave_one_out(self, case: Case, answer: str, stride: int) -> tuple[float, list[str]]:
        """On our engine, which reads the prompt once, and then only what follows each removed part."""
        reading, search = self._read(case, answer)
        layout, parts = search.layout, search.layout.parts
        variants = [layout.without([part]) for part in parts[stride // 2 :: stride]]
        scoring, odds = timed(lambda: self.serve(search.log_odds(variants)))
        tries = _tries(parts, odds, case)
        confirming, removed = timed(lambda: self.serve(search.first_that_mends(tries)))
        return reading + scoring * len(parts) / len(variants) + confirming, [part.text for part in removed]

    @torch.no_grad()
    def captum(self, case: Case, answer: str, stride: int) -> tuple[float, list[str]]:
        """`LLMAttribution` with `FeatureAblation`, in its faster mode of one pass for each part.

        Each pass reads the whole prompt, wherever the part stands. So one part will do for a subset.
        """
        from captum.attr import FeatureAblation, LLMAttribution, TextTemplateInput

        layout, reader = split_prompt(case.prompt), Reader(case.fact.question, [case.fact.gold], Judge())
        parts = layout.parts if stride == 1 else layout.parts[-1:]

        def template(*texts: str) -> str:
            gone = [part for part, text in zip(parts, texts, strict=True) if not text]
            return self.asker.render(layout.without(gone)).text

        def first_that_mends(tries: list[list[Part]]) -> list[Part]:
            for removed in tries:
                ids = self.tokenizer(self.asker.render(layout.without(removed)).text, return_tensors="pt")
                ending = {"max_new_tokens": 32, "stop_strings": ["\n", "."], "tokenizer": self.tokenizer}
                said = self.plain.generate(**ids.to(self.plain.device), do_sample=False, **ending)
                if reader.is_right(self.tokenizer.decode(said[0, ids["input_ids"].shape[1] :], True)):
                    return removed
            return []

        attribution = LLMAttribution(FeatureAblation(self.plain), self.tokenizer)
        given, target = (
            TextTemplateInput(template, [p.text for p in parts]),
            " " + "".join(reader.claim(answer)),
        )
        scoring, found = timed(lambda: attribution.attribute(given, target, forward_in_tokens=False))
        confirming, removed = timed(
            lambda: first_that_mends(_tries(layout.parts, found.seq_attr.tolist(), case))
        )
        return scoring * (len(layout.parts) + 1) / (len(parts) + 1) + confirming, [p.text for p in removed]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    results = []
    return seconds(lambda: results.append(work())), results[0]


def _tries(parts: list[Part], scores: Sequence[float], case: Case) -> list[list[Part]]:
    """The sets of parts that a rival removes in turn. If not all were scored, the planted ones lead."""
    if len(scores) < len(parts):
        scores = [float(is_within([part.text], case)) for part in parts]
    ranked = sorted(parts, key=lambda part: -scores[parts.index(part)])
    return [ranked[:size] for size in range(1, MOST_REMOVED + 1)]


def planted_cases(
    race: Race, fillers: list[str], shape: tuple[int, int], copies: int, draw: random.Random
) -> Iterator[Case]:
    """Prompts of this shape that the model gets wrong, and right without `copies` passages that agree.

    They end in a sentence to complete. Asked a question, a small model ignores a passage far before it.
    """
    (tokens, parts), words = shape, iter(" ".join(draw.choices(fillers, k=10_000)).split())
    # A word is about 1.3 tokens, a passage's number 6, and a planted passage 20.
    length = round(((tokens - 20 * copies) / (parts - copies) - 6) / 1.3)
    others = [" ".join(next(words) for _ in range(length)) + "." for _ in range(parts - copies)]
    line, others = ("[{}] {}\n", others) if length > 4 else ("{1}\n", draw.sample(TINY, parts - copies))
    for country in draw.sample(list(CAPITALS), len(CAPITALS)):
        (gold, wrong), asked, passages = CAPITALS[country], f"The capital of {country} is", list(others)
        planted = [form.format(f"{asked} {wrong}.") for form in DRESSINGS[:copies]]
        for number, text in enumerate(planted, 1):  # evenly, since a late cause is cheaper to confirm
            passages.insert(number * parts // (copies + 1), text)
        prompt, clean = (
            "".join(line.format(number, text) for number, text in enumerate(texts, 1)) + f"\n{asked}"
            for texts in (passages, others)
        )
        case = Case("", Fact(asked, gold, planted), prompt, clean, planted)
        if race.serve(is_mendable(case, race.asker)):
            yield case
        click.echo(f"The passage about {country} makes no failure that its removal mends.", err=True)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=Path)
@click.argument("name")
@click.option("--shape", "shapes", type=(int, int, int), multiple=True, default=SHAPES)
@click.option("--copies", multiple=True, default=(1, 3), help="For each failure, its planted passages.")
@click.option("--dtype", default="float32")
@click.option("--seed", default=1)
def main(
    data: Path, name: str, shapes: list[tuple[int, int, int]], copies: list[int], dtype: str, seed: int
) -> None:
    warnings.simplefilter("ignore")
    race, draw = Race(name, dtype), random.Random(seed)
    fillers = [text for fact in real_facts(data, draw)[:200] for text in fact.misleading]
    contenders = {"diagnose": race.ours, "our search": race.our_search, "leave-one-out": race.leave_one_out}
    contenders |= {"Captum": race.captum} if find_spec("captum") else {}
    for tokens, parts, stride in shapes:
        for count in copies:
            case = next(planted_cases(race, fillers, (tokens, parts), count, draw))
            [answer], text = race.serve(race.asker.answers(case.prompt)), race.asker.render(case.prompt).text
            places = ", ".join(f"{text.index(planted) / len(text):.0%}" for planted in case.planted)
            size = (
                f"{len(race.tokenizer.encode(text)):,} tokens, {len(split_prompt(case.prompt).parts)} parts"
            )
            print(f"{size}, planted at {places}: {answer}")
            for contender, work in list(contenders.items())[: None if stride else 2]:
                race.engine.release_keys()
                before = race.engine.tokens_computed
                took, cause = work(case, answer, stride)
                computed = f", {race.engine.tokens_computed - before:,} tokens" * (contender != "Captum")
                is_sought = stride == 1 or contender in ("diagnose", "our search")
                outcome = f", {len(cause)} parts blamed, all planted: {is_within(cause, case)}" * is_sought
                print(f"  {contender}: {took:.1f} s{computed}{outcome}", flush=True)


if __name__ == "__main__":
    main()
