"""The back end that has an entailment model read each claim of an answer behind its nearest passages."""
