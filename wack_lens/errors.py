"""The error that bad input raises."""


class WackError(ValueError):
    """Bad input, or something else that you can mend. It is a `ValueError`.

    The message names the cause, and the command line prints it without a traceback.

    Examples
    --------
    >>> try:
    ...     load_questions("missing.csv")
    ... except WackError as error:
    ...     print(error)
    """


class DamagedFile(WackError):
    """One of our own files cannot be read. If it is derived from others, it can be made again."""


class StaleJournal(WackError):
    """Unfinished batches were made with other options."""


def first_sentence(error: BaseException) -> str:
    """What a library's error says, short enough to stand inside one of ours."""
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
