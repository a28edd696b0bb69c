"""The patching experiment: its maps, its ablations and its sentences."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from experiments.extra.patching.ablation import TOP_HEADS, effects, head_ablations, projections
from experiments.extra.patching.pairs import tokenise, twins_or_plain
from experiments.finding import Finding
from experiments.runs.run import Run
from experiments.studies.figures import panels
from experiments.studies.study import SAMPLES, Study, names_of, tidy
from probes.fitting.linear import Fitter, Problem, unit_rows
from probes.fitting.probe import Probe
from probes.plots.maps import draw_map
from probes.plots.style import COLOURS
from probes.stats import interval, resample_weights
from probes.sweeps.tasks import ProbeRows, make_task
from probes.sweeps.wack_labels import BINARY, stored_rows
from wack_lens.hashing import shuffled
from wack_lens.labels.rows import question_id
from wack_lens.labels.twins import Twin
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.patching.activation import patch

MIN_PAIRS = 10
_SITE = ["hook", "layer", "head", "position"]
_PANELS = ("resid_post by position", "at the last token", "heads at the last token")


def measure(study: Study, finding: Finding) -> None:
    records, drawn, size = [], {}, {**SAMPLES, **study.samples}["patching"]
    for run in study.runs:
        for setting in run.label().settings:
            pairs, source = twins_or_plain(run, setting)
            if len(pairs) < 2 * MIN_PAIRS:
                finding.sentences.append(f"{run.title}, {setting}: {len(pairs)} pairs are too few to tell.")
                continue
            probe, seen = _probe(run, setting)
            searched, held_out = _halves(pairs, seen, size, run.seed)
            prompts = [[[row.prompt for row in pair] for pair in half] for half in (searched, held_out)]
            inputs = prompts, probe and probe.bias.tolist()
            found = run.cached("patching", inputs, partial(_compute, run, searched, held_out, probe))
            key = {**names_of(run), "setting": setting}
            records += [{**key, "test": "patching", **line} for line in found["sites"]]
            records += [{**key, **line} for line in found["ablations"]]
            drawn[f"{run.title}, {setting}, {len(searched)} pairs"] = pd.DataFrame(found["sites"])
            for sentence in _sentences(found, source, len(searched), len(held_out)):
                finding.sentences.append(f"{run.title}, {setting}: {sentence}")
    keys = ["model", "dataset", "setting", "test", *_SITE, "prompts", "edit", "measure"]
    finding.table = tidy([dict.fromkeys(keys) | record for record in records], keys)
    titles = [f"{title}\n{name}" for title in drawn for name in _PANELS]
    with panels(finding, study, titles, size=(4.3, 3.7)) as axes:
        for at, sites in enumerate(drawn.values()):
            _draw(axes[3 * at : 3 * at + 3], sites)


def _probe(run: Run, setting: str) -> tuple[Probe | None, set[str]]:
    """Returns a probe for HK+ before the answer, and the questions that it has seen.

    The run's own probe may have seen them all, so this one is fitted at its hook point to a single split.
    """
    protocol = replace(run.protocol, folds=0, n_seeds=1)
    for task, store in (("twins", f"twins-{setting}"), ("hk_plus_vs_correct", setting)):
        if probe := run.probe().probes.get(f"{task}/{setting}/pre/{run.seed}"):
            stored = run.probed_rows(setting) if store == setting else run.twin_rows(setting)
            known = [row for row in stored if row.known]
            target = stored_rows(known, run.collect(store, stored), "pre", BINARY, protocol)
            training = make_task(task, setting, target, protocol, run.seed).trials[0].whole
            inputs = [store, probe.hook_name, probe.bias.tolist()]
            fit = run.cached("patching-probe", inputs, partial(_fitted, run, probe, target, training))
            weight, bias = map(torch.tensor, fit)
            return replace(probe, weight=weight, bias=bias), set(target.groups[training.rows])
    return None, set()


def _fitted(run: Run, probe: Probe, target: ProbeRows, training: Problem) -> list[list]:
    """Returns the weight and the bias of a probe that reads where this one does."""
    states = target.store.read(probe.hook_name, target.index)
    fitter = Fitter.of(run.options["classifier"], run.options["solver"], run.protocol)
    [fit] = fitter(unit_rows(states if probe.head is None else states[:, probe.head]), [training])
    return [fit.weight.tolist(), fit.bias.tolist()]  # type: ignore[union-attr]


def _halves(pairs: Sequence[Twin], seen: set[str], size: int, seed: int) -> tuple[list[Twin], list[Twin]]:
    """Returns pairs to search on, and pairs to test on, whose questions the probe has not seen either."""
    ordered = shuffled(pairs, seed, "patching", name=lambda pair: question_id(pair[1].id))
    held_out = [pair for pair in ordered if question_id(pair[1].id) not in seen][: min(size, len(pairs) // 2)]
    taken = {wrong.id for _, wrong in held_out}
    return [pair for pair in ordered if pair[1].id not in taken][:size], held_out


def _compute(run: Run, searched: list[Twin], held_out: list[Twin], probe: Probe | None) -> dict[str, Any]:
    """Patches the `searched` pairs, and tries what that finds on the `held_out` ones."""
    workers = run.workers()
    given = workers.call(tokenise, searched)
    run_patch = partial(patch, workers, **given, progress=run.compute.progress)
    tables = [run_patch(hooks=DEFAULT_HOOKS)]

    found: dict[str, Any] = {"ablations": [], "top": [], "agreement": None}
    hook_points = workers.call(lambda engine, _: list(engine.adapter.points), None)
    if any(name.endswith("attn.hook_z") for name in hook_points):
        patch_heads = partial(run_patch, hooks="z", positions={"pre": -1}, source_positions=None)
        exact, screened = patch_heads(method="exact"), patch_heads(method="attribution")
        by_head = [_change(t).groupby([t["layer"], t["head"]]).mean() for t in (exact, screened)]
        heads = [(int(layer), int(head)) for layer, head in by_head[0].sort_values(ascending=False).index]
        top = heads[: min(TOP_HEADS, len(heads) // 2)]
        shared = len(set(by_head[0].nlargest(10).index) & set(by_head[1].nlargest(10).index))
        found |= {"top": top, "agreement": [float(by_head[0].corr(by_head[1])), shared]}
        prompts = given["sources"] + given["targets"]
        variants = workers.call(partial(head_ablations, top=top, among=heads), prompts)
        found["ablations"] += [{"test": "heads", **line} for line in effects(run, held_out, variants)]
        tables.append(exact)
    if probe is not None and len(held_out) >= MIN_PAIRS:
        lines = effects(run, held_out, projections(probe, run.seed))
        found["ablations"] += [{"test": "probe direction", **line} for line in lines]
    return found | _recovered(pd.concat(tables), run.seed)


def _change(table: pd.DataFrame) -> pd.Series:
    return table["logprob"] - table["target_logprob"]


def _recovered(table: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Returns each site's share of the summed gap. Tiny gaps would rule a mean of the pairs' shares."""
    table = table.assign(change=_change(table), head=table["head"].fillna(-1))
    change = table.pivot_table("change", "pair", _SITE, sort=False)
    gap = (table["source_logprob"] - table["target_logprob"]).groupby(table["pair"]).first().to_numpy()
    weights = np.vstack([np.ones(len(gap)), resample_weights(list(map(str, change.index)), seed)])
    shares = pd.DataFrame(weights @ change.to_numpy() / (weights @ gap)[:, None], columns=change.columns)
    sites = change.columns.to_frame(index=False).astype({"layer": int, "head": int})
    sites["mean"] = shares.iloc[0].to_numpy()
    sites["low"], sites["high"] = interval(shares[1:].to_numpy().T)
    last = shares.xs(("resid_post", "pre"), level=("hook", "position"), axis=1)
    half_way = last.columns.get_level_values("layer").to_numpy(int)[(last >= 0.5).to_numpy().argmax(1)]
    lines = [line | {"head": None if line["head"] < 0 else line["head"]} for line in sites.to_dict("records")]
    layers = [int(half_way[0]), *interval(half_way[1:]).round().tolist()]
    return {"sites": lines, "gap": float(gap.mean()), "half_way": layers}


def _sentences(found: dict[str, Any], source: str, searched: int, held_out: int) -> list[str]:
    sites, (layer, low, high) = pd.DataFrame(found["sites"]), found["half_way"]

    def share(line: pd.Series) -> str:
        return f"{line['mean']:.0%} ({line['low']:.0%} to {line['high']:.0%})"

    def best(hook: str, position: str) -> str:
        line = sites[(sites["hook"] == hook) & (sites["position"] == position)].nlargest(1, "mean").iloc[0]
        return f"{hook} {line['layer']} at {position} {share(line)}"

    largest = [best("resid_post", name) for name in sites["position"].unique() if name != "pre"]
    largest += [best(hook, "pre") for hook in ("attn_out", "mlp_out") if hook in set(sites["hook"])]
    sentences = [
        f"from {source} into the HK+ prompt, on {searched} questions with a mean gap of "
        f"{found['gap']:.1f} nats, "
        f"the last token's residual stream recovers half from layer {layer} ({low:.0f} to {high:.0f}). "
        f"The largest other shares: {'; '.join(largest)}."
    ]
    if found["top"]:
        by_head = sites.dropna(subset="head").set_index(["layer", "head"])
        heads = ", ".join(f"{n}.{head} {share(by_head.loc[n, head])}" for n, head in found["top"])
        correlation, shared = found["agreement"]
        sentences.append(
            f"the top heads are {heads}. Attribution agrees with r = {correlation:.2f}, "
            f"and on {shared} of the top ten."
        )
    ablations = pd.DataFrame(found["ablations"])
    for test, lines in ablations.groupby("test", sort=False) if len(ablations) else ():
        changes = lines[lines["measure"] == "share right"].set_index(["prompts", "edit"])
        parts = [
            f"by {_points(changes.loc[prompts, 'chosen'])} on {name} prompts, against "
            f"{_points(changes.loc[prompts, 'random'])} at random"
            for prompts, name in (("wrong", "HK+"), ("right", "right"))
        ]
        action = "mean-ablating those heads" if test == "heads" else "projecting out the probe's direction"
        sentences.append(
            f"on {held_out} held-out questions, {action} changes right answers {'; and '.join(parts)}."
        )
    return sentences


def _points(line: pd.Series) -> str:
    return f"{100 * line['mean']:+.0f} points ({100 * line['low']:+.0f} to {100 * line['high']:+.0f})"


def _draw(axes: Sequence[Axes], sites: pd.DataFrame) -> None:
    name = "share of the gap recovered"
    grid = sites[sites["hook"] == "resid_post"].pivot_table("mean", "layer", "position", sort=False)
    draw_map(axes[0], grid, list(grid.columns), name, centred=True)
    for hook, colour in zip(DEFAULT_HOOKS, COLOURS, strict=False):
        curve = sites[(sites["hook"] == hook) & (sites["position"] == "pre")]
        band = curve["low"], curve["high"]
        axes[1].fill_between(curve["layer"], *band, color=colour, alpha=0.2, linewidth=0)
        axes[1].plot(curve["layer"], curve["mean"], color=colour, label=f"{hook}, with its 95% interval")
    axes[1].set(xlabel="layer", ylabel=name)
    if len(heads := sites.dropna(subset="head").astype({"head": int}).pivot_table("mean", "layer", "head")):
        draw_map(axes[2], heads, list(map(str, heads.columns)), name, centred=True)
