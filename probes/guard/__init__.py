"""Guards a model: a detector of wrong answers, edits that mend some of them, and when not to answer."""
