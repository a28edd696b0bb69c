"""A run: one model on one set of questions, in a folder that resumes."""
