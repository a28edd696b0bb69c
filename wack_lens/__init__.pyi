from .diagnosis.logs import read_log
from .diagnosis.result import Diagnosis
from .diagnosis.run import diagnose
from .engine.interventions import Intervention
from .errors import WackError
from .generation import Generation, generate
from .judge import judge_answers
from .knowledge.comparison import compare
from .knowledge.scores import measure_knowledge
from .labels.labeller import label
from .labels.rows import LabelRow
from .labels.states import collect_answers
from .labels.table import Labels
from .models.loading import load_model
from .patching.activation import patch
from .patching.answers import score_answers
from .prompts.settings import Setting
from .prompts.shots import Shot
from .protocol import Protocol
from .questions import Question, load_questions
from .store.cache import collect_cache
from .store.reader import Store
from .workers import start_workers

__all__ = [
    "Diagnosis",
    "Generation",
    "Intervention",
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
    "compare",
    "diagnose",
    "generate",
    "judge_answers",
    "label",
    "load_model",
    "load_questions",
    "measure_knowledge",
    "patch",
    "read_log",
    "score_answers",
    "start_workers",
]
