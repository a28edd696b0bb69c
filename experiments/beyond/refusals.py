"""Chat models: how often they refuse, counted apart from wrong answers."""

from experiments.finding import Finding
from experiments.studies.figures import share, share_text
from experiments.studies.study import Study, named, tidy
from wack_lens.labels.asking import is_refusal


def run(study: Study, finding: Finding) -> None:
    records = []
    for own in (own for own in study.runs if own.options["chat"]):
        unknown = {row.id: row for row in own.labels if row.label == "hk_minus"}.values()
        groups = {"unknown questions behind good shots": [is_refusal(row.knowledge[0]) for row in unknown]}
        for setting in own.labels.settings:
            missed = [row.refused for row in own.labels.under(setting).values() if row.label == "hk_plus"]
            groups[f"known questions missed under {setting}"] = missed
        for name, refused in groups.items():
            records.append({**named(own), "of": name, **(found := share(sum(refused), len(refused)))})
            finding.sentences.append(f"{own.title} refuses {share_text(found)} {name}.")
    finding.table = tidy(records, ["model", "dataset", "of"])
    if not records:
        finding.sentences.append("No run asks through a chat template (--chat).")
