"""`RunConfig`: every option of a run, declared once.

The command line's flags, a study file's keys and the keywords of `Run` and `probe_sweep` all come from it.
It imports nothing heavy, so that `--help` is instant.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from wack_lens.errors import WackError

if TYPE_CHECKING:
    import torch

    from wack_lens import Protocol, Setting, Shot

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
NAMED_QUESTIONS = ("builtin", "triviaqa", "nq")

Source = str | os.PathLike[str]
Stage = Literal["label", "collect", "probe"]


@dataclass(frozen=True)
class Option:
    """What an option means, and which values it takes as a flag or in a study file."""

    help: str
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
    """The options of a run. One that is left out, or None, comes from the run's folder or is the default."""

    model: Annotated[Source | None, Option("A Hub name or a folder.", default=DEFAULT_MODEL, is_path=True)]
    questions: Annotated[
        Source | None,
        Option(
            "triviaqa, nq, a Hub dataset, or a JSONL, JSON, CSV, TSV or Parquet file.",
            default="builtin",
            is_path=True,
        ),
    ]
    limit: Annotated[
        int | None,
        Option("A seeded sample of this many questions.  [default: 1500 of builtin]", kind=int, minimum=1),
    ]
    settings: Annotated[
        "Setting | Source | Iterable[Setting | Source] | None",
        Option(
            "bad_shots, alice_bob, typos, suggestion; with --chat also pushback, snowball and persona; or "
            "your own .toml file.  [default: the first four]",
            each="setting",
            is_path=True,
        ),
    ]
    protocol: Annotated[
        "Protocol | str | None",
        Option("Ours, or the WACK paper's.", default="default", choices=("default", "paper")),
    ]
    seed: Annotated[
        int | None, Option("Decides every random draw.", default=0, kind=int, minimum=0, is_fixed=True)
    ]
    shots: Annotated[
        "Source | Sequence[Shot] | None",
        Option(
            "Your own shots: a file with the columns question, good and bad.", is_path=True, is_fixed=True
        ),
    ]
    chat: Annotated[
        bool | None, Option("Ask through the model's chat template.", default=False, kind=bool, is_fixed=True)
    ]
    system: Annotated[str | None, Option("With --chat: a system prompt.", is_fixed=True)]
    instruction: Annotated[
        str | None,
        Option("With --chat: what follows each question.  [default: Answer in a few words.]", is_fixed=True),
    ]
    n_shots: Annotated[
        int | None,
        Option(
            "Good shots before a question.  [default: 3, or 0 with --chat]",
            kind=int,
            minimum=0,
            is_fixed=True,
        ),
    ]
    judge: Annotated[
        Source | Callable[..., Any] | None,
        Option("An NLI or chat model that decides unsure answers, or `default` for none.", is_path=True),
    ]
    knowledge: Annotated[
        str | None,
        Option(
            "A question is known if all six answers are right, or the greedy one.  [default: strict]",
            choices=("strict", "greedy"),
        ),
    ]
    draws: Annotated[
        int | None,
        Option("Ask known questions under this many draws, for twins.", default=0, kind=int, minimum=0),
    ]
    score: Annotated[
        bool | None,
        Option("Also write each question's knowledge score to knowledge.csv.", default=False, kind=bool),
    ]
    question_column: Annotated[str | None, Option("Where the question is, if not in `question`.")]
    answer_column: Annotated[str | None, Option("Where the golds are, if not in `answers` or `answer`.")]
    split: Annotated[str | None, Option("A Hub dataset's split.", is_fixed=True)]
    config: Annotated[str | None, Option("A Hub dataset's configuration.", is_fixed=True)]
    revision: Annotated[str | None, Option("The model's branch, tag or commit.")]
    dtype: Annotated[
        "str | torch.dtype | None",
        Option(
            "The model's.  [default: bfloat16 on a GPU that has it, else float32]",
            choices=("float32", "bfloat16", "float16"),
            is_fixed=True,
        ),
    ]

    positions: Annotated[
        str | Sequence[str] | None,
        Option(
            "Beside pre and post: subject, question_end, answer_first or answer_exact. With `collect "
            "--prompts`: last, mean, all, an index, or a column of substrings.",
            "collect",
            default=(),
            each="position",
        ),
    ]
    hooks: Annotated[
        str | Sequence[str] | None,
        Option("A hook point to read.", "collect", ("resid_post", "mlp_out", "attn_out"), each="hook"),
    ]
    layers: Annotated[
        int | Iterable[int] | None,
        Option("A layer to read.  [default: all]", "collect", kind=int, each="layer"),
    ]
    store_dtype: Annotated[
        str | None, Option("How states are stored.", "collect", "float32", choices=("float32", "float16"))
    ]

    classifier: Annotated[
        str | None, Option("The kind of probe.", "probe", "svm", choices=("svm", "logistic", "means"))
    ]
    solver: Annotated[
        str | None, Option("What fits the probes.", "probe", "torch", choices=("torch", "sklearn"))
    ]
    kinds: Annotated[
        str | Sequence[str] | None,
        Option(
            "Probe only this kind of wrong answer.  [default: all]",
            "probe",
            choices=("copied", "echo", "off_type", "plausible"),
            each="kind",
        ),
    ]
    reader: Annotated[
        Source | None,
        Option(
            "The model that embeds questions as a control, or `none`.",
            "probe",
            "sentence-transformers/all-MiniLM-L6-v2",
            is_path=True,
        ),
    ]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in RunConfig.__annotations__.items()}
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
