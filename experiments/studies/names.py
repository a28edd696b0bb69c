"""The experiments by name. It imports nothing, so the command line can list them at once."""

PAPER = ("counts", "three-way", "transfer", "overlap", "generic", "preemptive", "stability")
EXTRA = (
    "spectrum",
    "logit-lens",
    "confident-errors",
    "cross-domain",
    "matchers",
    "scale",
    "refusals",
    "mitigation",
    "patching",
)
EXPERIMENTS = {
    name: f"experiments.{package}.{name.replace('-', '_')}"
    for package, names in (("paper", PAPER), ("extra", EXTRA))
    for name in names
}
NEED_GENERATOR = ("generic", "preemptive")
