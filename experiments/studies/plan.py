"""A study's plan, from a TOML file or from flags."""

import os
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from experiments.runs.options import DEFAULT_MODEL, NAMED_QUESTIONS, run_names
from experiments.studies.names import EXPERIMENTS, NEED_GENERATOR
from experiments.studies.study import SAMPLES
from wack_lens.errors import WackError
from wack_lens.files import check_version, read_toml

FORMAT_VERSION = 2


class _Options(BaseModel):
    """A run's options, as on the command line."""

    model_config = ConfigDict(extra="forbid")

    limit: PositiveInt | None = None
    settings: list[str] | None = None
    protocol: Literal["default", "paper"] | None = None
    seed: NonNegativeInt | None = None
    shots: str | Path | None = None
    chat: bool | None = None
    question_column: str | None = None
    answer_column: str | None = None
    split: str | None = None
    config: str | None = None
    revision: str | None = None
    dtype: str | None = None
    hooks: list[str] | None = None
    layers: list[int] | None = None
    store_dtype: str | None = None
    classifier: str | None = None
    solver: str | None = None
    system: str | None = None
    instruction: str | None = None
    n_shots: NonNegativeInt | None = None
    judge: str | None = None
    knowledge: Literal["strict", "greedy"] | None = None
    draws: NonNegativeInt | None = None
    positions: list[str] | None = None
    kinds: list[str] | None = None
    reader: str | None = None


class _Cell(_Options):
    model: str = DEFAULT_MODEL
    questions: str = "builtin"


class Plan(_Options):
    format_version: int = FORMAT_VERSION
    models: list[str] = []
    questions: list[str] = []
    runs: list[_Cell] = []  # beside the grid, each with options of its own
    folders: list[Path] = []  # runs that already exist
    moved_model: str | None = None  # where their model is now
    experiments: list[str] = list(EXPERIMENTS)
    generator: str | None = None
    samples: dict[str, PositiveInt] = {}

    def cells(self, out: Path) -> dict[Path, dict[str, Any]]:
        """Each run's folder and options."""
        common = self.model_dump(include=set(_Options.model_fields), exclude_none=True)
        grid = product(self.models or [DEFAULT_MODEL], self.questions or ["builtin"])
        wanted = self.models or self.questions or not (self.runs or self.folders)
        listed = [_Cell(model=model, questions=source) for model, source in grid] if wanted else []
        cells: dict[Path, dict[str, Any]] = {}
        for folder in self.folders:
            if not (folder / "run.json").exists():
                raise WackError(f"{folder} is not a run: it has no run.json.")
            cells[folder] = common | {"model": self.moved_model}
        for cell in (*listed, *self.runs):
            options = common | cell.model_dump(exclude_none=True)
            folder = out.joinpath(*run_names(options))
            if folder in cells:
                raise WackError(f"Two runs would share {folder}; a study holds each model and data set once.")
            cells[folder] = options
        return cells


def make_plan(values: dict[str, Any], source: object) -> Plan:
    try:
        plan = Plan.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise WackError(f"{source}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from error
    for given, known in ((plan.experiments, EXPERIMENTS), (plan.samples, SAMPLES)):
        if unknown := set(given) - set(known):
            raise WackError(f"{source}: {min(unknown)!r} is not one of {', '.join(known)}.")
    if plan.generator is None and (needy := set(plan.experiments) & set(NEED_GENERATOR)):
        raise WackError(f"{source}: {min(needy)} needs a generator, the model that invents wrong answers.")
    return plan


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """Files that the plan names are looked for beside it first."""
    path = Path(path)
    values = read_toml(path)
    check_version(values.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)

    def beside(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: beside(name, entry) for name, entry in value.items()}
        if isinstance(value, list):
            return [beside(key, entry) for entry in value]
        is_path = key in (
            "model",
            "models",
            "questions",
            "settings",
            "shots",
            "folders",
            "generator",
            "judge",
            "reader",
        )
        if is_path and isinstance(value, str) and value not in NAMED_QUESTIONS:
            return str(path.parent / value) if (path.parent / value).exists() else value
        return value

    return make_plan(beside("", values), path)
