"""Decides whether a short answer is right, and what kind of error a wrong one is."""

from wack_lens.judge.verdicts import JUDGE_VERSION, Judge, Verdict, judge_answers

__all__ = ["JUDGE_VERSION", "Judge", "Verdict", "judge_answers"]
