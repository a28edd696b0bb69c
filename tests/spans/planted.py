"""Samples whose wrong words are planted: a number or a colour that the context lacks."""

import random

from taxonomy import Sample, Span

THINGS = ["apple", "table", "house", "river", "stone", "chair", "cloud", "horse", "glass", "paper"]
KINDS = {
    "numerical": ("contradiction", ["17", "42", "93", "58", "260"]),
    "claim": ("unsupported_addition", ["purple", "yellow", "orange", "violet", "silver"]),
}


def make_samples(sources=40, modality="prose", seed=0):
    draw, samples = random.Random(seed), []
    for source in range(sources):
        things = draw.sample(THINGS, 5)
        context = " ".join(f"The {thing} is here." for thing in things)
        for kind in (None, None, *KINDS):
            before, after = (f"The {thing} is here." for thing in draw.sample(things, 2))
            word = draw.choice(KINDS[kind][1]) if kind else "here"
            answer = f"{before} The {things[0]} is {word}. {after}"
            start = answer.index(word)
            pair = {"category": KINDS[kind][0], "subcategory": kind} if kind else None
            samples.append(
                Sample(
                    prompt=context,
                    answer=answer,
                    labels=[Span(start=start, end=start + len(word), **pair)] if pair else [],
                    split="test" if source % 4 == 0 else "train",
                    task_type=f"task{source % 3 // 2}",
                    dataset=modality,
                    context_modality=modality,
                    metadata={"source_id": f"{modality}{source}", "synthetic": modality != "prose"},
                )
            )
    return samples
