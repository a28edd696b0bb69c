"""Whether a model is the one that something was computed from."""

from collections.abc import Mapping
from typing import Any

from wack_lens.errors import WackError
from wack_lens.models.loading import load_model


def check_same_model(made_with: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    """Both are an `Adapter.identity`. Names and precisions may differ, since the weights decide."""
    name, other = made_with["name"], given["name"]
    if made_with["processed_weights"] != given["processed_weights"]:
        was, now = ("processed" if own["processed_weights"] else "unprocessed" for own in (made_with, given))
        raise WackError(
            f"{what} was made for {name} with {was} weights, and {other} has {now} ones, "
            "which give other activations."
        )
    if made_with["weights"] != given["weights"]:
        raise WackError(f"{what} was made for {name}, and the weights of {other} are another model's.")
    if made_with["bos"] != given["bos"]:
        raise WackError(f"{what} was made for {name} with bos={made_with['bos']}, and {other} differs.")


def load_same_model(identity: Mapping[str, Any]) -> Any:
    return load_model(identity["name"], revision=identity["revision"])
