"""What is shown to a person: the terminal summary and report.html."""
