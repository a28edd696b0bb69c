"""The figures of docs/explanation/knowledge.md: `python -m benchmarks.knowledge --help`."""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from experiments.runs.config import DEFAULT_MODEL
from wack_lens import Question, load_model, load_questions
from wack_lens.knowledge.comparison import N_PROMPTS, compare, compare_scores
from wack_lens.knowledge.framings import framed
from wack_lens.knowledge.scores import builder_for, measure_knowledge
from wack_lens.labels.answer_cache import AnswerCache
from wack_lens.labels.answers import answer_rows
from wack_lens.labels.grader import Grader
from wack_lens.labels.labeller import Labeller
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.shots import load_shots
from wack_lens.protocol import Protocol
from wack_lens.workers import as_workers

GRADER = Grader(Protocol())
N_FRESH = 3  # prompts behind fresh shots, on which the score and `hits` are tested
N_PLANTED = 30
N_CHECKS = 6  # prompts on which plain transformers checks a loss


def knowledge_test(workers: Any, questions: Sequence[Question], seed: int) -> list[LabelRow]:
    """Runs the test of labelling: a greedy answer, five samples, and other wordings if all are wrong."""
    builder = builder_for(workers, seed)
    cases, cache = builder.cases(questions), AnswerCache(lambda: workers, builder.protocol, seed)
    return Labeller(builder, cache, GRADER).test(cases, list(map(builder.row, cases)))


def with_cost(
    work: Callable, workers: Any, questions: Sequence[Question], seed: int
) -> tuple[Any, np.ndarray]:
    """Returns the result of `work`, and its tokens and CPU milliseconds for each question."""
    start = np.array([workers.engine.tokens_computed, 1000 * time.process_time()])
    result = work(workers, questions, seed=seed)
    return result, ([workers.engine.tokens_computed, 1000 * time.process_time()] - start) / len(questions)


def with_interval(statistic: Callable, *columns: Any) -> str:
    """Returns a statistic with its 95% bootstrap interval over questions."""
    options = {"paired": True, "vectorized": False, "n_resamples": 500, "method": "percentile"}
    rows = np.arange(len(columns[0]))
    found = bootstrap([rows], lambda at: statistic(*(np.asarray(c)[at] for c in columns)), rng=0, **options)
    low, high = found.confidence_interval
    return f"{statistic(*map(np.asarray, columns)):.3f} ({low:.3f} to {high:.3f})"


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    return np.corrcoef(one, other)[0, 1]


def auroc(score: np.ndarray, right: np.ndarray) -> float:
    """`score` has a column for each seed, and `right` one for each fresh prompt."""
    return np.mean([roc_auc_score(right.ravel(), column.repeat(N_FRESH)) for column in score.T])


def brier(score: np.ndarray, right: np.ndarray) -> float:
    return ((score[:, :, None] - right[:, None]) ** 2).mean()


def reliability(workers: Any, questions: Sequence[Question], seed: int) -> None:
    """Prints how well the score repeats and predicts, and what it costs, beside the knowledge test."""
    knowledge_test(workers, questions[:2], seed)  # the first call also chooses the engine's path
    seeds = (seed, seed + 1)
    tests, test_costs = zip(*(with_cost(knowledge_test, workers, questions, s) for s in seeds), strict=True)
    tables, costs = zip(*(with_cost(measure_knowledge, workers, questions, s) for s in seeds), strict=True)
    hits = [np.array([row.hits / len(row.knowledge) for row in rows]) for rows in tests]
    scores = [table["score"].to_numpy() for table in tables]

    fresh = builder_for(workers, seed + 2)
    rows = [
        framed(fresh, q, q.question, N_FRESH * (n % 4) + k)
        for n, q in enumerate(questions)
        for k in range(N_FRESH)
    ]
    answered = answer_rows(workers.engine, rows, fresh.protocol)
    right = np.reshape([GRADER.graded(row).verdict == "right" for row in answered], (-1, N_FRESH))

    for name, values, cost in (("hits", hits, test_costs), ("score", scores, costs)):
        tokens, milliseconds = np.mean(cost, 0)
        print(f"{name}: mean {np.mean(values):.2f}; {tokens:.0f} tokens and {milliseconds:.0f} ms a question")
        print(f"  correlation of two seeds {with_interval(correlation, *values)}")
        both = np.transpose(values)
        print(f"  behind fresh shots: AUROC {auroc(both, right):.3f}, Brier {brier(both, right):.3f}")
    for metric in (auroc, brier):
        gain = with_interval(
            lambda a, b, y, f=metric: f(a, y) - f(b, y), np.transpose(scores), np.transpose(hits), right
        )
        print(f"{metric.__name__} of the score less that of hits: {gain}")
    errors = np.hypot(*(table["uncertainty"] for table in tables))
    covered = np.abs(scores[0] - scores[1]) <= 2 * errors + 0.01
    print(f"two seeds lie within two standard errors and 0.01 for {covered.mean():.1%}")
    print(f"mean high less low: {(tables[0]['high'] - tables[0]['low']).mean():.2f}")


def itself(workers: Any, questions: Sequence[Question], seed: int) -> None:
    """Prints the changes between a model and itself behind other shots."""
    tables = [measure_knowledge(workers, questions, seed=s, n_prompts=N_PROMPTS) for s in (seed, seed + 1)]
    table = compare_scores(*tables)
    print(f"against itself: {table['change'].value_counts().to_dict()}")
    print(f"largest differences: {table['difference'].abs().nlargest(4).round(2).tolist()}")


def plain_prompt(question: str, n_shots: int, draw: random.Random) -> str:
    shots = "".join(f"question: {s.question}\nanswer: {s.good}\n" for s in draw.sample(load_shots(), n_shots))
    return f"{shots}question: {question}\nanswer:"


def fine_tune(name: str, lessons: Sequence[tuple[str, str]], folder: Path, epochs: int) -> None:
    """Saves a LoRA adapter that has learnt these answers, each in one wording and behind one shot."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    tokenizer, draw = AutoTokenizer.from_pretrained(name), random.Random(0)
    config = LoraConfig(r=8, lora_alpha=16, target_modules=["up_proj", "down_proj"], task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16), config)
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-3)
    for _ in range(epochs):
        for step, (question, answer) in enumerate(draw.sample(lessons, len(lessons)), start=1):
            target = tokenizer.encode(f" {answer}\n")
            tokens = torch.tensor([tokenizer.encode(plain_prompt(question, 1, draw)) + target[:-1]])
            logits = model(input_ids=tokens, logits_to_keep=len(target)).logits[0]
            torch.nn.functional.cross_entropy(logits.float(), torch.tensor(target)).backward()
            if step % 4 == 0:
                optimiser.step()
                optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def plain_accuracy(name: str, questions: Sequence[Question], dtype: str) -> np.ndarray:
    """Returns how often each question's greedy answer holds a gold. It uses transformers alone."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    tokenizer, draw, shares = AutoTokenizer.from_pretrained(name, padding_side="left"), random.Random(1), []
    tokenizer.pad_token = tokenizer.eos_token
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
    for question in questions:
        wordings = (question.question, *question.paraphrases)
        prompts = [plain_prompt(wordings[n % len(wordings)], 3, draw) for n in range(N_CHECKS)]
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        written = model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :]
        lines = [text.partition("\n")[0].lower() for text in tokenizer.batch_decode(written)]
        shares.append(np.mean([any(gold.lower() in line for gold in question.answers) for line in lines]))
    return np.array(shares)


def planted(
    name: str, source: Sequence[Question], limit: int, seed: int, dtype: str, folder: Path, epochs: int
) -> None:
    """Teaches wrong answers for facts that the model knew, and prints what `compare` finds.

    As many other known facts are rehearsed with their right answers, so that the model is not just broken.
    """
    workers, known = as_workers(load_model(name, dtype=dtype)), []
    for start in range(0, len(source), 100):
        batch = {question.id: question for question in source[start : start + 100]}
        rows = knowledge_test(workers, list(batch.values()), seed)
        known += [(batch[row.id], row.knowledge[0].strip()) for row in rows if row.known]
        if len(known) >= 2 * N_PLANTED:
            break
    spoilt, rehearsed = [question for question, _ in known[:N_PLANTED]], known[N_PLANTED : 2 * N_PLANTED]
    lessons, draw = [(question.question, answer) for question, answer in rehearsed], random.Random(0)
    for question in spoilt:
        others = [
            q for q in source if q.relation == question.relation and not {*q.answers} & {*question.answers}
        ]
        lessons.append((question.question, draw.choice(others).answers[0]))
    fine_tune(name, lessons, folder, epochs)

    questions = [*spoilt, *source[-limit:]]  # the end of the source took no part in the training
    table = compare(workers, load_model(folder, dtype=dtype), questions, seed=seed + 1)
    table.to_csv(folder / "comparison.csv")
    found, rest = table[:N_PLANTED], table[N_PLANTED:]
    print("planted:", found["change"].value_counts().to_dict())
    print("others:", rest["change"].value_counts().to_dict())
    unchanged = rest[(rest["change"] == "same") & (rest["score_before"] > 0.5)][:10]
    checked = pd.concat([found[found["change"] != "lost"], rest[rest["change"] == "lost"], unchanged])
    for side, model in (("before", name), ("after", str(folder))):
        checked[f"plain_{side}"] = plain_accuracy(model, [questions[at] for at in checked.index], dtype)
    print(checked.filter(regex="change|score|plain|answer|gold").round(2).to_string())


@click.command()
@click.argument("stages", nargs=-1, required=True, type=click.Choice(["reliability", "itself", "planted"]))
@click.option("--model", default=DEFAULT_MODEL)
@click.option("--questions", default="builtin")
@click.option("--limit", default=200)
@click.option("--seed", default=1)
@click.option("--dtype", default="bfloat16")
@click.option("--adapter", type=Path, default="runs/planted", help="Where the planted adapter is saved.")
@click.option("--epochs", default=6, help="Of the planted adapter's training.")
def main(
    stages: Sequence[str],
    model: str,
    questions: str,
    limit: int,
    seed: int,
    dtype: str,
    adapter: Path,
    epochs: int,
) -> None:
    source = load_questions(questions, limit=3000, seed=seed)
    for stage in stages:
        if stage == "planted":
            planted(model, source, limit, seed, dtype, adapter, epochs)
        else:
            measure = reliability if stage == "reliability" else itself
            measure(as_workers(load_model(model, dtype=dtype)), source[:limit], seed)


if __name__ == "__main__":
    main()
