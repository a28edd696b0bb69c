"""The error that bad input raises."""


class WackError(ValueError):
    """Something the user can mend. The message names the cause, and the command line prints only it."""
