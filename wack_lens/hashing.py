"""Fingerprints, and randomness that depends on its keys alone: never on order, batch or process."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def digest(*values: object) -> str:
    """Returns a short fingerprint of values that JSON can hold."""
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=8).hexdigest()


def file_digest(path: Path) -> str | None:
    """Returns a short fingerprint of a file's bytes, or None if the file does not exist."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def lines_digest(path: Path) -> str | None:
    """Returns a fingerprint of a file's lines that ignores their order and their line endings."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        return digest(sorted(hashlib.sha256(line.strip()).hexdigest()[:16] for line in file if line.strip()))


def uniform(*keys: str | int) -> float:
    """Returns a number in [0, 1) that looks random, and is always the same for the same keys."""
    raw = hashlib.blake2b("\x1f".join(map(str, keys)).encode(), digest_size=6).digest()
    return int.from_bytes(raw, "big") / 2**48


def shuffled(items: Iterable[T], *keys: str | int, name: Callable[[T], str] = str) -> list[T]:
    """Returns the items in a random order, which depends only on the `keys` and on each item's `name`.

    So adding or removing an item leaves the order of the others alone.
    """
    return sorted(items, key=lambda item: uniform(*keys, name(item)))
