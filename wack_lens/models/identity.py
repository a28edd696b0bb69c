"""Whether a model is the one that something was computed from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.loading import load_model
from wack_lens.run_files import read_manifest

Identity = Mapping[str, Any]  # an `Adapter.identity`, or the part of one that a file records


def difference(made_with: Identity, given: Identity, exact: bool = False) -> str | None:
    """Returns how `given` differs from the model that something was `made_with`, or None if it is that model.

    Names never count, and dtypes and hooks count only if `exact`. Only the fields that `made_with` records
    are compared.
    """

    def differs(key: str) -> bool:
        return key in made_with and made_with[key] != given.get(key)

    if differs("processed_weights"):
        now, was = ("processed" if one["processed_weights"] else "unprocessed" for one in (given, made_with))
        return f"has {now} weights in place of {was} ones, which give other activations"
    # The two kinds of hooked model lay their weights out differently, so they share only the sample.
    whole = [] if differs("kind") else ["rounded_checksum" if differs("dtype") else "checksum", "adapters"]
    if any(map(differs, ["weights", *whole])):
        return "has other weights: they are another model's"
    if differs("tokenizer"):
        return "has another tokenizer"
    if differs("bos"):
        return f"has bos={given['bos']}"
    if exact and differs("dtype"):
        return f"has the dtype {given['dtype']} in place of {made_with['dtype']}"
    if exact and (hooks := made_with.get("hooks") or given.get("hooks")):
        return f"cannot be compared, since a hook was attached at {hooks[0]}"
    return None


def check_same_model(made_with: Identity, given: Identity, what: str, exact: bool = False) -> None:
    """Raises if `given` is another model than the one for which `what` was made."""
    if reason := difference(made_with, given, exact):
        raise WackError(f"{what} was made for {made_with['name']}, and {given['name']} {reason}.")


def model_key(identity: Identity) -> str:
    """Returns a key that is equal for the same model, wherever its folder is.

    A hook can do anything, so a model that has one gets a new key each time.
    """
    fields = ("checksum", "adapters", "tokenizer", "bos", "dtype", "processed_weights")
    return uuid4().hex if identity["hooks"] else digest([identity[name] for name in fields])


def where_now(made_with: Identity, folder: Path) -> Identity:
    """Returns `made_with` under the name that the run in `folder` has for the model now, in case it moved."""
    recorded = (read_manifest(folder) or {}).get("model", {})
    is_same = recorded and not difference(made_with, recorded)
    return {**made_with, "name": recorded["name"]} if is_same else made_with


def load_same_model(identity: Identity) -> Any:
    """Loads the model that an identity records, at its Hub commit and in its dtype."""
    return load_model(identity["name"], revision=identity["revision"], dtype=identity.get("dtype"))
