"""`RunConfig`: every option of a run, declared once.

The command line's flags, a study file's keys and the keywords of `Run` and `probe_sweep` all come from it.
It imports nothing heavy, so that `--help` is instant.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import cleandoc
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from wack_lens.errors import WackError
from wack_lens.models.hook_names import DEFAULT_HOOKS

if TYPE_CHECKING:
    import torch

    from wack_lens import Protocol, Shot
    from wack_lens.prompts.settings import SettingLike

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
NAMED_QUESTIONS = ("builtin", "triviaqa", "nq")
_DTYPES = ("float32", "bfloat16", "float16")
_KINDS = ("copied", "echo", "off_type", "plausible")

Source = str | os.PathLike[str]
Stage = Literal["label", "collect", "probe"]


@dataclass(frozen=True)
class Option:
    """The values that an option takes as a flag or in a study file, and what depends on it."""

    stage: Stage = "label"  # the first stage that depends on it
    default: Any = None
    kind: type = str  # str, int or bool
    choices: tuple[str, ...] = ()
    minimum: int | None = None
    each: str | None = None  # for a list, the name of the flag that adds one entry
    is_path: bool = False  # whether it may name a file or a folder
    is_fixed: bool = False  # every answer rests on it, so it cannot change once the run has one

    def flag(self, name: str) -> str:
        """Returns the flag of the option, which is called `name`."""
        return "--" + (self.each or name).replace("_", "-")


class RunConfig(TypedDict, total=False):
    """The options of a run. One that is left out, or None, comes from the run's folder or is the default.

    Attributes
    ----------
    model
        The model: a name on the Hugging Face Hub, or a folder.
    questions
        Where the questions come from: builtin, triviaqa, nq, a Hub dataset, or a JSONL, JSON, CSV, TSV or
        Parquet file.
    limit
        Use a sample of this many questions. By default all, or 1500 of builtin.
    settings
        A way to mislead the model: bad_shots, alice_bob, typos, suggestion or passage; with --chat also
        pushback, snowball or persona; or your own .toml file. By default the first four.
    protocol
        The choices of the method: ours, or the WACK paper's.
    seed
        Decides every random draw. By default 0.
    shots
        Your own worked examples (shots): a file with the columns question, good and bad.
    chat
        Ask through the model's chat template.
    system
        With --chat: a system prompt.
    instruction
        With --chat: what follows each question. By default "Answer in a few words."
    n_shots
        How many worked examples stand before a question. By default 3, or 0 with --chat.
    judge
        An NLI or chat model that decides unsure answers, or `default` for none.
    knowledge
        A question is known if all six answers are right (strict, the default), or if the greedy one is.
    draws
        Ask each known question this many more times, to find twins: a right and a wrong answer to the same
        question.
    score
        Also write the model's chance of answering each question rightly to knowledge.csv.
    question_column
        The column with the question, if it is not `question`.
    answer_column
        The column with the right answers, if it is not `answers` or `answer`.
    split
        A Hub dataset's split.
    config
        A Hub dataset's configuration.
    revision
        The model's branch, tag or commit.
    dtype
        The precision of the weights. By default bfloat16 on a GPU that has it, and else float32.
    positions
        A further token at which to read activations: question_end, answer_first or answer_exact. Every run
        reads pre and post, and the default protocol adds subject and question_mean. With `collect --prompts`:
        last, mean, all, an index, or a column of substrings.
    hooks
        A place in each layer at which to read activations.
    layers
        A layer to read. By default all.
    store_dtype
        The precision in which activations are stored.
    classifier
        The kind of probe.
    solver
        What fits the probes.
    kinds
        Probe only this kind of wrong answer. By default all.
    reader
        The model that embeds the questions for a control, which sees only their text; or `none`.

    Examples
    --------
    >>> config = RunConfig(model="gpt2", limit=500, settings=["suggestion", "passage"])
    >>> probe_sweep("runs/gpt2", **config)
    """

    model: Annotated[Source | None, Option(default=DEFAULT_MODEL, is_path=True)]
    questions: Annotated[Source, Option(default="builtin", is_path=True)]
    limit: Annotated[int | None, Option(kind=int, minimum=1)]
    settings: Annotated["SettingLike | Iterable[SettingLike] | None", Option(each="setting", is_path=True)]
    protocol: Annotated["Protocol | str", Option(default="default", choices=("default", "paper"))]
    seed: Annotated[int, Option(default=0, kind=int, minimum=0, is_fixed=True)]
    shots: Annotated["Source | Sequence[Shot] | None", Option(is_path=True, is_fixed=True)]
    chat: Annotated[bool, Option(default=False, kind=bool, is_fixed=True)]
    system: Annotated[str | None, Option(is_fixed=True)]
    instruction: Annotated[str | None, Option(is_fixed=True)]
    n_shots: Annotated[int | None, Option(kind=int, minimum=0, is_fixed=True)]
    judge: Annotated[Source | Callable[..., Any] | None, Option(is_path=True)]
    knowledge: Annotated[str | None, Option(choices=("strict", "greedy"))]
    draws: Annotated[int, Option(default=0, kind=int, minimum=0)]
    score: Annotated[bool, Option(default=False, kind=bool)]
    question_column: Annotated[str | None, Option()]
    answer_column: Annotated[str | None, Option()]
    split: Annotated[str | None, Option(is_fixed=True)]
    config: Annotated[str | None, Option(is_fixed=True)]
    revision: Annotated[str | None, Option()]
    dtype: Annotated["str | torch.dtype | None", Option(choices=_DTYPES, is_fixed=True)]

    positions: Annotated[str | Sequence[str], Option("collect", (), each="position")]
    hooks: Annotated[str | Sequence[str], Option("collect", DEFAULT_HOOKS, each="hook")]
    layers: Annotated[int | Iterable[int] | None, Option("collect", kind=int, each="layer")]
    store_dtype: Annotated[str, Option("collect", "float32", choices=("float32", "float16"))]

    classifier: Annotated[str, Option("probe", "svm", choices=("svm", "logistic", "means"))]
    solver: Annotated[str, Option("probe", "torch", choices=("torch", "sklearn"))]
    kinds: Annotated[str | Sequence[str] | None, Option("probe", choices=_KINDS, each="kind")]
    reader: Annotated[Source, Option("probe", "sentence-transformers/all-MiniLM-L6-v2", is_path=True)]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in RunConfig.__annotations__.items()}
HELP = dict(re.findall(r"^(\w+)\n((?: {4}.*\n?)+)", cleandoc(RunConfig.__doc__ or ""), re.MULTILINE))
QUESTION_OPTIONS = ("question_column", "answer_column", "split", "config")  # those of `load_questions`


def check_value(name: str, value: Any) -> None:
    """Raises unless a flag could give the option this value. For a list, that is one entry."""
    option = OPTIONS[name]
    if option.choices:
        wanted, fits = f"one of {', '.join(option.choices)}", value in option.choices
    elif option.kind is int:
        wanted = "a whole number" + ("" if option.minimum is None else f" from {option.minimum} up")
        fits = isinstance(value, Integral) and not isinstance(value, bool)
        fits = fits and (option.minimum is None or value >= option.minimum)
    else:
        wanted, fits = "true or false" if option.kind is bool else "text", isinstance(value, option.kind)
    if not fits:
        raise WackError(f"The option {name} takes {wanted}, not {value!r:.60}.")


def options_of(options: Mapping[str, Any], *stages: Stage) -> dict[str, Any]:
    """Returns those of the `options` that belong to the `stages`."""
    return {name: value for name, value in options.items() if OPTIONS[name].stage in stages}


def short_name(source: Source, file: bool = False) -> str:
    """Returns a model or a source of questions as a heading, or as a folder's name."""
    name = Path(source).name
    return Path(name.removesuffix(".gz")).stem if file else name


def run_names(options: Mapping[str, Any]) -> tuple[str, str]:
    """Returns what a run's model and questions are called in tables, and in a study's folders."""
    chat = "-chat" if options.get("chat") else ""
    return short_name(options["model"]) + chat, short_name(options["questions"], file=True)
