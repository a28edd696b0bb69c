"""The reader: another model's embedding of a text, as a control for what the text alone gives away."""

import os
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from probes.embedding import load_embedder
from wack_lens.errors import WackError

DEFAULT_READER = "sentence-transformers/all-MiniLM-L6-v2"

Embed = Callable[[Sequence[str]], Float[np.ndarray, "text feature"]]


def load_reader(name: str | os.PathLike[str] | None) -> Embed | None:
    """Returns the function that embeds texts with the model `name`, or None for None and "none".

    A model that cannot be loaded is an error, so that the control never vanishes from a result unasked.
    Call this before slow work, to fail early: the model stays loaded, so a second call costs nothing.
    """
    if name in (None, "none"):
        return None
    try:
        return load_embedder(os.fspath(name))
    except WackError as error:
        raise WackError(
            f"The `reader` control needs another model. {error} To probe without that control, "
            "give --reader none (in Python, reader=None)."
        ) from error
