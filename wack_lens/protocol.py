"""Every choice that changes a label or a score."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from wack_lens.errors import WackError

Count = Annotated[int, Field(ge=1)]


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))
class Protocol:
    """`Protocol()` is the default protocol and `Protocol.paper()` the paper's.

    Change a field with `dataclasses.replace`. docs/explanation/method.md explains each difference.
    """

    name: str = "default"

    match: Literal["judge", "words", "substring"] = "judge"
    aliases: bool = True  # whether golds after the first count
    answer_tokens: Count = 10
    whole_line: bool = True  # end at the newline and make room for long golds; else drop those golds
    n_samples: Annotated[int, Field(ge=0)] = 5
    temperature: Annotated[float, Field(gt=0)] = 0.5

    n_shots: Annotated[int, Field(ge=0)] = 3
    shot_sets: Count | None = 12  # the size of the pool; None draws shots for each question
    avoid_leaks: bool = True

    drop_lucky: bool = True  # leave an hk_minus row out of probing if the setting's answer is right
    rows_per_class: Count = 1000
    min_rows_per_class: Annotated[int, Field(ge=10)] = 30
    test_share: Annotated[float, Field(ge=0.1, le=0.5)] = 0.3
    validation_share: Annotated[float, Field(ge=0, le=0.4)] = 0.2  # 0 reads the best layer from the test rows
    n_seeds: Count = 3
    C: Annotated[float, Field(gt=0)] = 1.0
    full_metrics: bool = True  # AUROC, confusion and bootstrap intervals beside accuracy

    knowledge: Literal["strict", "greedy"] = "strict"  # known if every answer is right, or the greedy one
    paraphrases: bool = True  # a question that is answered rightly in another wording is not hk_minus
    skip_blank_lines: bool = True  # an answer starts at its first word, even on a later line
    balance_relations: bool = True  # classes are equal within each relation too

    reads_question: bool = True  # states are also read at the question, beside the `surprisal` control
    every_row: bool = True  # weights make the classes equal; otherwise rows of the larger are left out
    folds: Annotated[int, Field(ge=0, le=20)] = 5  # of cross-fitting; 0 splits once, by `test_share`

    @classmethod
    def default(cls) -> Protocol:
        return cls()

    @classmethod
    def paper(cls) -> Protocol:
        return cls(
            name="paper",
            match="substring",
            aliases=False,
            answer_tokens=5,
            whole_line=False,
            shot_sets=None,
            avoid_leaks=False,
            drop_lucky=False,
            validation_share=0,
            full_metrics=False,
            paraphrases=False,
            balance_relations=False,
            reads_question=False,
            every_row=False,
            folds=0,
        )


def with_options(protocol: Protocol, options: Mapping[str, Any]) -> Protocol:
    """Returns the protocol as changed by the options `n_shots`, `judge` and `knowledge`, where they are set.

    `n_shots=0` only hides the good shots. The settings that are made of shots still get the protocol's.
    """
    n_shots = options.get("n_shots")
    if n_shots is not None and (not isinstance(n_shots, int) or n_shots < 0):
        raise WackError(f"n_shots is a whole number from 0 up, not {n_shots!r}.")
    return replace(
        protocol,
        n_shots=n_shots or protocol.n_shots,
        match=protocol.match if options.get("judge") is None else "judge",
        knowledge=options.get("knowledge") or protocol.knowledge,
    )


def as_protocol(protocol: Protocol | str) -> Protocol:
    """Returns the protocol of that name. A `Protocol` is returned as it is."""
    if isinstance(protocol, Protocol):
        return protocol
    named = {"default": Protocol.default, "paper": Protocol.paper}
    if protocol not in named:
        raise WackError(f"Unknown protocol {protocol!r}; choose 'default' or 'paper'.")
    return named[protocol]()
