"""The error that bad input raises, and the way to make it say where the input is."""

from functools import partial

from wack_lens import errors


class TaxonomyError(errors.WackError):
    """Bad samples, labels or predictions. The message names the file, the row and the cause.

    Examples
    --------
    >>> try:
    ...     read_samples("missing.jsonl")
    ... except TaxonomyError as error:
    ...     print(error)
    """


located = partial(errors.located, kind=TaxonomyError)
