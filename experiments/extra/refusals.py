"""Chat models: how often they refuse, counted apart from wrong answers."""

from experiments.finding import Finding
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share, share_text
from wack_lens.replies import is_refusal


def measure(study: Study, finding: Finding) -> None:
    """Counts the refusals among each chat run's HK- answers, and among its HK+ answers under each setting."""
    records = []
    for run in (run for run in study.runs if run.options["chat"]):
        unknown = {row.id: row for row in run.labels if row.label == "hk_minus"}.values()
        groups = {"unknown questions behind good shots": [is_refusal(row.knowledge[0]) for row in unknown]}
        for setting in run.labels.settings:
            missed = [row.refused for row in run.labels.under(setting).values() if row.label == "hk_plus"]
            groups[f"known questions missed under {setting}"] = missed
        for name, refused in groups.items():
            records.append({**names_of(run), "of": name, **(found := share(sum(refused), len(refused)))})
            finding.sentences.append(f"{run.title} refuses {share_text(found)} {name}.")
    finding.table = tidy(records, ["model", "dataset", "of"])
    if not records:
        finding.sentences.append("No run asks through a chat template (--chat).")
