"""What can be read off an answer and its context without a model."""
