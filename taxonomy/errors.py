"""The error that bad input raises."""


class TaxonomyError(ValueError):
    """Something the user can mend. The message names the file, the row and the cause."""
