"""A run's trials, each made once: the choice of a steering, its test, and the router's rows."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from experiments.answering.attempts import try_rows
from experiments.runs.cache import cached
from experiments.runs.detectors import make_detectors
from experiments.runs.run import Run
from probes.acting.calibration import POOLED
from probes.acting.detector import settings_of
from probes.acting.directions import candidates, random_like
from probes.acting.sides import Side, on_side
from probes.acting.steering import Steering, best_of, fires, save_steering
from probes.fitting.probe import Probe
from probes.stats import interval, resample_weights
from wack_lens.hashing import digest, shuffled
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.settings import KNOWLEDGE

log = logging.getLogger("wack_lens")

PLAIN = KNOWLEDGE.name  # the question as it is, behind its good shots
RANDOM_DIRECTIONS = 3
# The detector that decides which answers are steered, cheapest first, and what tables call it.
GATES = {None: "", "pre": ", gated before the answer", "post": ", gated after the answer"}


class Trials:
    """`size` caps the questions of any one trial."""

    def __init__(self, run: Run, size: int) -> None:
        self.run, self.size = run, size
        self.probes = make_detectors(run)
        self.settings = settings_of(self.probes)
        self.neutral = {row.id: row for row in run.labels if row.setting == "neutral"}
        self._steering: dict[str, Steering] = {}

    def rows(self, setting: str, side: Side, labels: Iterable[str] | None = None) -> list[LabelRow]:
        """A random sample of one side, in the run's own mix of labels."""
        run = self.run
        own = on_side(
            run.labels.under(self.settings[0] if setting == PLAIN else setting).values(), side, run.seed
        )
        own = [row for row in own if not row.refused and (labels is None or row.label in labels)]
        own = shuffled(own, run.seed, "trial", name=lambda row: row.id)[: self.size]
        return list(map(run.prompter().reworded, own)) if setting == PLAIN else own

    def ask(
        self,
        rows: Sequence[LabelRow],
        variants: Sequence[Steering],
        probes: Mapping[str, Probe],
        n_samples: int = 0,
    ) -> pd.DataFrame:
        run, rows = self.run, sorted(rows, key=lambda row: (row.prompt, row.id))
        job = partial(try_rows, protocol=run.protocol, variants=variants, probes=probes, n_samples=n_samples)
        inputs = [
            [row.prompt for row in rows],
            list(map(fingerprint, variants)),
            {key: probe.bias.tolist() for key, probe in probes.items()},
            n_samples,
        ]
        return pd.DataFrame(cached(run, "trial", inputs, lambda: run.workers().each(job, rows)))

    def steering(self, setting: str) -> Steering:
        """Chosen on validation rows, gate included. Only `helps` comes from the test rows."""
        if setting not in self._steering:
            run = self.run
            log.info("Choosing how to steer under %s", setting)
            options = candidates(
                run.store(setting), [row for row in run.probed_rows(setting) if row.known], run.seed
            )
            tried = self.ask_known(setting, "validation", options)
            gained = np.array([gains(tried, outcomes(tried, gate)[:, 1:]) for gate in GATES])
            best, behind = np.unravel_index(gained.T.argmax(), gained.T.shape)
            chosen, gate = options[best], list(GATES)[behind]
            tested = self.ask_known(setting, "test", [chosen, *self.randoms(chosen)])
            weights = resample_weights(list(tested["id"]), run.seed)
            drawn = gains(tested, outcomes(tested, gate)[:, 1:], weights)
            lead = interval(drawn[:, 0] - drawn[:, 1:].mean(1))
            info = {
                "model": run.record.data["model"],
                "setting": setting,
                "gate": gate,
                "gain": float(gained.max()),
                "lead": lead.tolist(),
                "helps": bool(lead[0] > 0 and interval(drawn[:, 0])[0] > 0),
            }
            self._steering[setting] = replace(chosen, info=info)
            save_steering(run.folder, self._steering[setting])
        return self._steering[setting]

    def randoms(self, steering: Steering) -> list[Steering]:
        return [random_like(steering, self.run.seed + number) for number in range(RANDOM_DIRECTIONS)]

    def ask_known(self, setting: str, side: Side, variants: Sequence[Steering]) -> pd.DataFrame:
        rows = [row for label in ("correct", "hk_plus") for row in self.rows(setting, side, [label])]
        return self.ask(rows, variants, self.gates(setting))

    def gates(self, setting: str) -> dict[str, Probe]:
        return {at: self.probes[f"{setting}/{at}"] for at in GATES if at}

    @cached_property
    def typed_settings(self) -> list[str]:
        """Those whose prompts `ask` could be given: good shots, then whatever the user typed."""
        templates = self.run.options["settings"]
        return [name for name in self.settings if str(templates[name]).startswith("{good_shots}question: ")]

    @cached_property
    def best_steering(self) -> Steering:
        return best_of(map(self.steering, self.typed_settings or self.settings))

    def natural(self, setting: str, side: Side, in_full: bool = False) -> pd.DataFrame:
        """Questions of every label, mixed too. Variant 1 is `best_steering`, and 2 the setting's own.

        `in_full` adds the probe after the answer and five samples, which only the experiment needs.
        """
        probes, variants = {"pooled": self.probes[f"{POOLED}/pre"]}, [self.best_steering]
        if setting != PLAIN:
            probes |= {at: probe for at, probe in self.gates(setting).items() if in_full or at == "pre"}
            variants += [self.steering(setting)] * (self.steering(setting) is not self.best_steering)
        return self.ask(self.rows(setting, side), variants, probes, 5 * in_full)


def fingerprint(steering: Steering) -> str:
    return digest(
        steering.strength, {name: own.flatten()[:8].tolist() for name, own in steering.directions.items()}
    )


def column(table: pd.DataFrame, name: str) -> np.ndarray:
    return np.array(table[name].tolist())


def outcomes(tried: pd.DataFrame, gate: str | None, name: str = "wrong") -> Bool[np.ndarray, "row variant"]:
    """Behind a gate, a row for which the detector does not fire keeps its plain answer."""
    own = column(tried, name)
    return np.where(fires(column(tried, gate))[:, None], own, own[:, :1]) if gate else own


def gains(
    tried: pd.DataFrame,
    wrong: Bool[np.ndarray, "row variant"],
    weights: Float[np.ndarray, "draw row"] | None = None,
) -> Float[np.ndarray, "... variant"]:
    """The share of HK+ answers repaired, less the share of correct ones broken."""
    missed = (tried["label"] == "hk_plus").to_numpy()
    each = np.ones(len(tried)) if weights is None else weights
    with np.errstate(invalid="ignore"):
        repaired, broken = (
            (each * rows) @ flipped / (each * rows).sum(-1, keepdims=True)
            for rows, flipped in ((missed, ~wrong), (~missed, wrong))
        )
    return repaired - broken
