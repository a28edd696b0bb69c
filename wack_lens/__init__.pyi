from .errors import WackError
from .judge import judge_answers
from .labels.labelling import label
from .labels.rows import LabelRow, Labels
from .labels.states import collect_answers
from .models.loading import load_model
from .prompts.settings import Setting
from .prompts.shots import Shot
from .protocol import Protocol
from .questions import Question, load_questions
from .store.collecting import collect_cache
from .store.reading import Store
from .workers import start_workers

__all__ = [
    "LabelRow",
    "Labels",
    "Protocol",
    "Question",
    "Setting",
    "Shot",
    "Store",
    "WackError",
    "collect_answers",
    "collect_cache",
    "judge_answers",
    "label",
    "load_model",
    "load_questions",
    "start_workers",
]
