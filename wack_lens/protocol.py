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
    """Every choice that changes a label or a score. `Protocol()` is ours, and `Protocol.paper()` the paper's.

    Change a field with `dataclasses.replace`. The manual's page on the method gives the reason for each
    difference between the two.

    Attributes
    ----------
    name
        What tables and figures call the protocol.
    match
        What decides whether an answer gives a gold: the judge, whole words, or a substring.
    aliases
        Whether golds after the first count.
    answer_tokens
        The most tokens in an answer.
    whole_line
        Whether an answer ends at its newline and has room for a long gold. If not, such golds are dropped.
    n_samples, temperature
        How many samples the knowledge test draws beside the greedy answer, and at what temperature.
    n_shots
        How many good shots stand before a question.
    shot_sets
        How many sets of shots the questions share. None draws shots for each question.
    avoid_leaks
        Whether shots that would give a gold away are avoided.
    drop_lucky
        Whether an HK- row is left out of probing if its answer under the setting is right.
    rows_per_class, min_rows_per_class
        The most rows that a task takes of a class, and the fewest with which it is probed.
    test_share
        The share of the questions that the detector is tested on, and so is a sweep if `folds` is 0.
    validation_share
        The share of the questions that tunes the detector.
    n_seeds
        How often a sweep is repeated, each time with other folds.
    C
        The inverse strength of a probe's penalty, as in scikit-learn.
    full_metrics
        Whether AUROC, confusion and bootstrap intervals are reported beside accuracy.
    knowledge
        Whether a question is known if every answer is right ("strict"), or if the greedy one is.
    paraphrases
        Whether a right answer to another wording keeps a question out of HK-.
    skip_blank_lines
        Whether an answer starts at its first word, even on a later line.
    balance_relations
        Whether the classes weigh the same within each relation.
    reads_question
        Whether states are also read at the question. That brings the `surprisal` control, and main verdicts.
    every_row
        Whether weights make the classes equal. If not, rows of the larger classes are left out.
    folds
        The folds of cross-fitting. 0 splits the rows once, and reads the best layer from the test rows.
    standardise
        Whether each feature of a state is brought to the same spread before a probe is fitted.

    Examples
    --------
    >>> dataclasses.replace(Protocol(), n_samples=10)
    """

    name: str = "default"

    match: Literal["judge", "words", "substring"] = "judge"
    aliases: bool = True
    answer_tokens: Count = 10
    whole_line: bool = True
    n_samples: Annotated[int, Field(ge=0)] = 5
    temperature: Annotated[float, Field(gt=0)] = 0.5

    n_shots: Annotated[int, Field(ge=0)] = 3
    shot_sets: Count | None = 12
    avoid_leaks: bool = True

    drop_lucky: bool = True
    rows_per_class: Count = 1000
    min_rows_per_class: Annotated[int, Field(ge=10)] = 30
    test_share: Annotated[float, Field(ge=0.1, le=0.5)] = 0.3
    validation_share: Annotated[float, Field(ge=0, le=0.4)] = 0.2
    n_seeds: Count = 1
    C: Annotated[float, Field(gt=0)] = 0.25
    full_metrics: bool = True

    knowledge: Literal["strict", "greedy"] = "strict"
    paraphrases: bool = True
    skip_blank_lines: bool = True
    balance_relations: bool = True

    reads_question: bool = True
    every_row: bool = True
    folds: Literal[0] | Annotated[int, Field(ge=3, le=20)] = 5
    standardise: bool = True

    @classmethod
    def default(cls) -> Protocol:
        """Returns our protocol.

        Returns
        -------
        Protocol
            The same as `Protocol()`.
        """
        return cls()

    @classmethod
    def paper(cls) -> Protocol:
        """Returns the protocol of the WACK paper.

        Returns
        -------
        Protocol
            The choices that `--protocol paper` makes.
        """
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
            n_seeds=3,
            C=1.0,
            full_metrics=False,
            paraphrases=False,
            balance_relations=False,
            reads_question=False,
            every_row=False,
            folds=0,
            standardise=False,
        )

    def class_size(self, smallest: int) -> int:
        """Returns the most rows that a task takes of any class.

        Parameters
        ----------
        smallest
            How many rows its smallest class has.

        Returns
        -------
        int
            `rows_per_class`, or no more than `smallest` if `every_row` is off.
        """
        return self.rows_per_class if self.every_row else min(smallest, self.rows_per_class)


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
