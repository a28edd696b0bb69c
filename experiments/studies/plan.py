"""A study's plan, from a TOML file or from flags."""

import os
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from experiments.runs.config import DEFAULT_MODEL, NAMED_QUESTIONS, OPTIONS, check_value, run_names
from experiments.studies.names import EXPERIMENTS, NEED_GENERATOR
from experiments.studies.study import SAMPLES
from wack_lens.errors import WackError, located
from wack_lens.files import FORMAT_VERSION, check_version, read_toml

_PATH_KEYS = ("models", "folders", "generator", *(name for name, option in OPTIONS.items() if option.is_path))


class Plan(BaseModel):
    """A study's own keys. Any other key is an option of `RunConfig`, and holds for every run."""

    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    models: list[str] = []
    questions: list[str] = []
    runs: list[dict[str, Any]] = []  # beside the grid, each with options of its own
    folders: list[Path] = []  # runs that already exist
    moved_model: str | None = None  # where their model is now
    experiments: list[str] = list(EXPERIMENTS)
    generator: str | None = None
    samples: dict[str, PositiveInt] = {}

    def cells(self, out: Path) -> dict[Path, dict[str, Any]]:
        """Returns each run's folder and options."""
        common = dict(self.model_extra or {})
        grid = product(self.models or [DEFAULT_MODEL], self.questions or ["builtin"])
        wanted = self.models or self.questions or not (self.runs or self.folders)
        listed = [{"model": model, "questions": source} for model, source in grid] if wanted else []
        cells: dict[Path, dict[str, Any]] = {}
        for folder in self.folders:
            if not (folder / "run.json").exists():
                raise WackError(f"{folder} is not a run: it has no run.json.")
            cells[folder] = common | {"model": self.moved_model}
        for cell in (*listed, *self.runs):
            options = {"model": DEFAULT_MODEL, "questions": "builtin"} | common | cell
            folder = out.joinpath(*run_names(options))
            if folder in cells:
                raise WackError(f"Two runs would share {folder}; a study holds each model and data set once.")
            cells[folder] = options
        return cells


def make_plan(values: dict[str, Any], source: object) -> Plan:
    """Checks the keys of a study file, or the flags of `experiment`. `source` names them in errors."""
    with located(source):
        plan = Plan.model_validate(values)
    for options in (plan.model_extra or {}, *plan.runs):
        _check_options(options, source)
    if "model" in (plan.model_extra or {}):
        raise WackError(f"{source}: model: give the models as a list, under `models`.")
    for given, known in ((plan.experiments, EXPERIMENTS), (plan.samples, SAMPLES)):
        if unknown := set(given) - set(known):
            raise WackError(f"{source}: {min(unknown)!r} is not one of {', '.join(known)}.")
    if plan.generator is None and (needy := set(plan.experiments) & set(NEED_GENERATOR)):
        raise WackError(f"{source}: {min(needy)} needs a generator, the model that invents wrong answers.")
    return plan


def _check_options(options: dict[str, Any], source: object) -> None:
    for name, value in options.items():
        if name not in OPTIONS:
            raise WackError(f"{source}: {name}: neither a study nor a run has such a key.")
        with located(source):
            for entry in value if OPTIONS[name].each and isinstance(value, list | tuple) else [value]:
                check_value(name, entry)


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """Reads a study file. The files that it names are looked for beside it first."""
    path = Path(path)
    values = read_toml(path)
    check_version(values.get("format_version", FORMAT_VERSION), path)

    def beside(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: beside(name, entry) for name, entry in value.items()}
        if isinstance(value, list):
            return [beside(key, entry) for entry in value]
        if key in _PATH_KEYS and isinstance(value, str) and value not in NAMED_QUESTIONS:
            return str(path.parent / value) if (path.parent / value).exists() else value
        return value

    return make_plan(beside("", values), path)
