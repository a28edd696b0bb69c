"""The error that bad input raises."""


class WackError(ValueError):
    """Something the user can mend. The message names the cause, and the command line prints only it."""


def first_sentence(error: BaseException) -> str:
    """What a library's error says, short enough to stand inside one of ours."""
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
