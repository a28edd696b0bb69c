"""Reads logs of a model's answers: tables, RAG rows, and the files of lm-evaluation-harness and Inspect."""

from wack_lens.diagnosis.logs.read import EXAMPLE_LOG, is_log, read_log
from wack_lens.diagnosis.logs.row import Log, LogRow, Messages

__all__ = ["EXAMPLE_LOG", "Log", "LogRow", "Messages", "is_log", "read_log"]
