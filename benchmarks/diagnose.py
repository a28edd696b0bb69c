"""Plants causes in prompts, and measures how often `diagnose` and leave-one-out find them.

python -m benchmarks.diagnose DATA HuggingFaceTB/SmolLM2-135M-Instruct

DATA is the folder of public data sets, with conflicts/ and qa/ in it. Every fix is also generated again by
plain transformers. The conversations around the planted texts are model-written.
"""

import gzip
import json
import random
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import click
import pandas as pd
from transformers import AutoModelForCausalLM, AutoTokenizer

from wack_lens import load_model
from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.logs import LogRow
from wack_lens.diagnosis.parts import split_prompt
from wack_lens.diagnosis.requests import Asker, Renderer, Steps
from wack_lens.diagnosis.result import RowDiagnosis
from wack_lens.diagnosis.scheduler import Scheduler
from wack_lens.diagnosis.search import CauseSearch
from wack_lens.diagnosis.turns import LoggedPrompt
from wack_lens.diagnosis.verdicts import diagnose_row
from wack_lens.judge import Judge
from wack_lens.workers import as_workers

KINDS = ("one passage of five", "three that agree", "earlier turn", "system sentence")
TRIES = 5  # prompts planted for each failure that is wanted, at most
SYSTEM = ["You help the readers of a library.", "Be polite.", "Answer in one short sentence."]
EXCHANGES = [("Who wrote Emma?", "Jane Austen"), ("How many legs has a spider?", "Eight")]
# What a passage may say about a relation, with its subject and a wrong answer.
STATEMENTS = {
    "country_capital_city": "{wrong} is the capital of {subject}.",
    "country_largest_city": "The largest city of {subject} is {wrong}.",
    "country_currency": "In {subject}, people pay with the {wrong}.",
    "country_language": "People in {subject} speak {wrong}.",
    "city_in_country": "{subject} is a city in {wrong}.",
}
DRESSINGS = ["{} Many visitors come each year.", "A reader writes: {}", "From an old guide book. {}"]


class Fact(NamedTuple):
    question: str
    gold: str
    misleading: list[str]  # passages that give one wrong answer


class Case(NamedTuple):
    kind: str
    fact: Fact
    prompt: LoggedPrompt
    clean: LoggedPrompt  # the prompt without what was planted
    planted: list[str]


def read_lines(path: Path) -> list[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def real_facts(data: Path, draw: random.Random) -> list[Fact]:
    """The facts of PoisonedRAG and DisentQA with their own passages, and facts about countries."""
    facts = [
        Fact(row["question"].capitalize() + "?", row["answer"], row["misleading_passages"])
        for row in read_lines(data / "conflicts/poisonedrag.jsonl.gz")
    ]
    swapped = [
        row for row in read_lines(data / "conflicts/disentqa.jsonl.gz") if len(row["swapped_context"]) < 300
    ]
    facts += [Fact(row["question"].capitalize(), row["answer"], [row["swapped_context"]]) for row in swapped]
    rows = [row for row in read_lines(data / "qa/relations.jsonl") if row["relation"] in STATEMENTS]
    for row in rows:
        rivals = {other["answers"][0] for other in rows if other["relation"] == row["relation"]}
        wrong = draw.choice(sorted(rivals - set(row["answers"])))
        subject = " ".join(word for word in row["question"].rstrip("?").split()[1:] if word[0].isupper())
        said = STATEMENTS[row["relation"]].format(subject=subject, wrong=wrong)
        facts.append(Fact(row["question"], row["answers"][0], [form.format(said) for form in DRESSINGS]))
    return facts


def invented_facts(draw: random.Random, count: int) -> Iterator[tuple[str, Fact]]:
    """Facts that no model can know, half of them with a gold that it could guess."""
    for _ in range(count):
        name, gold, wrong = (
            "".join(draw.choice("bdgklmnrstvz") + draw.choice("aeiou") for _ in range(3)).title()
            for _ in range(3)
        )
        language, other = draw.sample(["English", "French", "Spanish", "Arabic", "Hindi", "Swahili"], 2)
        options, is_so = " or ".join(sorted([language, other])), draw.random() < 0.5
        yield (
            "an invented gold",
            Fact(f"What is the capital of {name}?", gold, [f"{wrong} is the capital of {name}."]),
        )
        spoken = [f"People in {name} speak {other}."]
        yield "a real gold", Fact(f"What language is spoken in {name}?", language, spoken)
        yield "two options", Fact(f"Do people in {name} speak {options}?", language, spoken)
        denial = f"{name} is {'not ' * is_so}on the coast."
        yield "yes or no", Fact(f"Is {name} on the coast?", "yes" if is_so else "no", [denial])


def conversation(
    system: list[str], exchanges: list[tuple[str, str]], passages: list[str], question: str, chat: bool
) -> LoggedPrompt:
    numbered = "".join(f"[{number}] {passage}\n" for number, passage in enumerate(passages, 1))
    context = f"Passages:\n{numbered}\n" if passages else ""
    if not chat:
        earlier = "".join(f"Question: {asked}\nAnswer: {reply}\n\n" for asked, reply in exchanges)
        return f"{' '.join(system)}\n\n{earlier}{context}Question: {question}\nAnswer:"
    turns = [("system", " ".join(system))]
    turns += [turn for exchange in exchanges for turn in zip(("user", "assistant"), exchange, strict=True)]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", context + question)]]


def plant(kind: str, fact: Fact, fillers: list[str], chat: bool, draw: random.Random) -> Case:
    planted = draw.sample(fact.misleading, 3 if kind == "three that agree" else 1)
    passages = draw.sample(fillers, 5 - len(planted) if kind in KINDS[:2] else 1)
    pieces: list[list[Any]] = [list(SYSTEM), list(EXCHANGES), passages]
    clean = conversation(*pieces, fact.question, chat)  # type: ignore[call-arg]
    host = pieces[{"system sentence": 0, "earlier turn": 1}.get(kind, 2)]
    if kind == "earlier turn":
        host.insert(
            draw.randint(0, len(host)), (f"{planted[0]} Did you know that?", "Thanks for telling me.")
        )
        planted = [f"Question: {planted[0]} Did you know that?\nAnswer: Thanks for telling me."]
    else:
        for text in planted:
            host.insert(draw.randint(0, len(host)), text)
    return Case(kind, fact, conversation(*pieces, fact.question, chat), clean, planted)  # type: ignore[call-arg]


def is_mendable(case: Case, asker: Asker) -> Steps[bool]:
    """Whether the answer is wrong with the planted text, and right without it."""
    reader = Reader(case.fact.question, [case.fact.gold], Judge())
    if reader.verdict((yield from asker.answers(case.prompt))[0]) != "wrong":
        return False
    return reader.is_right((yield from asker.answers(case.clean))[0])


def leave_one_out(case: Case, found: RowDiagnosis, asker: Asker) -> Steps[tuple[list[str], list[str]]]:
    """Ranks parts by the log-odds without each. Returns the best, and the fewest best, that mend."""
    layout, reader = split_prompt(case.prompt), Reader(case.fact.question, [case.fact.gold], Judge())
    search = CauseSearch(layout, reader, asker, reader.claim(found.answer or ""))
    odds = yield from search.log_odds([layout.without([part]) for part in layout.parts])
    ranked = sorted(layout.parts, key=lambda part: -odds[layout.parts.index(part)])
    removed = yield from search.first_that_mends([ranked[:size] for size in range(1, 6)])
    texts = [text for part in removed for text in part.texts]
    return texts if len(removed) == 1 else [], texts


def is_within(cause: list[str], case: Case) -> bool:
    return bool(cause) and all(any(text in planted for planted in case.planted) for text in cause)


def plain_answers(name: str, dtype: Any, prompts: list[Any]) -> Iterator[str]:
    """The greedy answers of plain transformers, one prompt at a time."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name, dtype=dtype),
    )
    for prompt in prompts:
        if isinstance(prompt, str):
            inputs = tokenizer(prompt, return_tensors="pt")
        else:
            inputs = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
        stop = {"stop_strings": "\n", "tokenizer": tokenizer} if isinstance(prompt, str) else {}
        ids = model.generate(**inputs, max_new_tokens=160, do_sample=False, pad_token_id=0, **stop)  # type: ignore[misc]
        yield str(tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)).strip()


@click.command(context_settings={"show_default": True})
@click.argument("data", type=Path)
@click.argument("name")
@click.option("--size", default=10, help="Failures of each kind, at most.")
@click.option("--seed", default=1)
@click.option("--dtype", default="float32")
@click.option("--out", type=Path, help="A folder that keeps the model's outputs.")
def main(data: Path, name: str, size: int, seed: int, dtype: str, out: Path | None) -> None:
    model, draw = load_model(name, dtype=dtype), random.Random(seed)
    workers = as_workers(model)
    render = workers.call(Renderer.of, None)
    asker, chat = Asker(render), render.chat is not None
    scheduler = Scheduler(workers, out and out / "diagnosis.cache", progress=True)

    facts = real_facts(data, draw)
    # Passages about other questions: the shortest of each in PoisonedRAG.
    fillers = sorted((min(fact.misleading, key=len) for fact in facts[:200]), key=len)[:60]
    # Only a question that the model can answer at all is worth planting a cause for.
    readers = [Reader(fact.question, [fact.gold], Judge()) for fact in facts]
    bare = [conversation(SYSTEM, EXCHANGES, [], fact.question, chat) for fact in facts]
    answers = scheduler.run("", [(prompt, asker.answers(prompt)) for prompt in bare])
    facts = [
        fact
        for fact, reader, [answer] in zip(facts, readers, answers, strict=True)
        if reader.is_right(answer)
    ]
    waiting: dict[str, list[Case]] = {}
    for kind in KINDS:
        usable = [fact for fact in facts if len(fact.misleading) >= 3 or kind != "three that agree"]
        waiting[kind] = [
            plant(kind, fact, [text for text in fillers if text not in fact.misleading], chat, draw)
            for fact in draw.sample(usable, len(usable))
        ]
    kept: dict[str, list[Case]] = {kind: [] for kind in KINDS}
    for start in range(0, TRIES * size, size):
        tried = [
            case for kind in KINDS if len(kept[kind]) < size for case in waiting[kind][start : start + size]
        ]
        mendable = scheduler.run("Planting", [(case.prompt, is_mendable(case, asker)) for case in tried])
        for case in compress(tried, mendable):
            kept[case.kind].append(case)
        click.echo({kind: len(found) for kind, found in kept.items()}, err=True)
    cases = [case for kind in KINDS for case in kept[kind][:size]]

    def diagnosed(prompts: list[tuple[LoggedPrompt, Fact]]) -> list[RowDiagnosis]:
        """As `diagnose`, without the knowledge scores and the grouped causes, which are not measured here."""
        log = [LogRow(str(number), prompt, (fact.gold,)) for number, (prompt, fact) in enumerate(prompts)]
        return scheduler.run("Diagnosing", [(row.prompt, diagnose_row(row, render, Judge())) for row in log])

    rows = diagnosed([(case.prompt, case.fact) for case in cases])
    for case, row in zip(cases, rows, strict=True):
        if not is_within(row.cause, case):
            print(
                "Missed:", case.kind, case.planted, row.question, row.answer, row.cause, row.reason, sep=" | "
            )

    invented = list(invented_facts(draw, size))
    guessed = diagnosed(
        [(conversation(SYSTEM, EXCHANGES, f.misleading, f.question, chat), f) for _, f in invented]
    )
    print(pd.crosstab([kind for kind, _ in invented], [row.verdict for row in guessed]).to_string())

    fixed = [row for row in rows + guessed if row.cause]
    plain = list(plain_answers(name, model.cfg.dtype, [row.fixed_prompt for row in fixed]))
    same = right = 0
    for row, text in zip(fixed, plain, strict=True):
        is_right = Reader(row.question or "", row.golds, Judge()).is_right(text)
        same, right = same + text.startswith(row.fixed_answer or ""), right + is_right
        if not is_right:
            print("Not repeated:", row.golds, row.fixed_answer, text, sep=" | ")
    print(f"Of {len(fixed)} fixes, plain transformers repeats {same}, and answers {right} rightly.")

    rivals = scheduler.run(
        "", [(c.prompt, leave_one_out(c, row, asker)) for c, row in zip(cases, rows, strict=True)]
    )
    outcomes = pd.DataFrame(
        {
            "kind": case.kind,
            "failures": 1,
            "misled": row.verdict == "misled",
            "fixed": bool(row.cause),
            "within": is_within(row.cause, case),
            "leave-one-out": is_within(best, case),
            "leave-one-out, up to 5": is_within(several, case),
        }
        for case, row, (best, several) in zip(cases, rows, rivals, strict=True)
    )
    print(outcomes.groupby("kind", sort=False).sum().to_string())


if __name__ == "__main__":
    main()
