"""File plumbing: above all, writing so that a crash or a second process loses nothing."""

import json
import os
import shutil
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wack_lens.errors import DamagedFile, StaleJournal, WackError

MAX_TOML_BYTES = 1_000_000


@contextmanager
def committed(path: Path) -> Iterator[Path]:
    """Yields a draft to write. It takes the name `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        with draft.open("rb+") as handle:
            os.fsync(handle.fileno())
        draft.replace(path)
    except OSError as error:
        raise WackError(f"Cannot write {path}: {error.strerror or error}. Finished work is kept.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with committed(path) as draft:
        draft.write_text(text, encoding=encoding, errors="backslashreplace", newline="\n")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the right to write `path`. The system frees it when the process dies."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise WackError(f"Another process is writing {path}; wait for it or write elsewhere.") from None
    except OSError as error:
        raise WackError(f"Cannot write in {path.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def set_aside(path: Path, reason: str, copy: bool = False) -> None:
    """Frees a name without losing what stood under it."""
    aside = next(name for n in count(1) if not (name := path.with_name(f"{path.name}.old{n}")).exists())
    (shutil.copyfile if copy else Path.rename)(path, aside)
    warnings.warn(f"{path} {reason}. What it held is now in {aside.name}.", stacklevel=3)


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


@contextmanager
def journal(path: Path, fingerprint: str | None = None) -> Iterator[Path]:
    """Yields the folder that holds the finished batches of `path`, and removes it on success.

    Without a `fingerprint`, the caller vouches that the batches found there are valid.
    """
    folder = parts_folder(path)
    stamp = folder / "fingerprint"
    if fingerprint and stamp.exists() and stamp.read_text() != fingerprint and any(folder.glob("part-*")):
        raise StaleJournal(
            f"{folder} holds unfinished work with other settings; remove it or write elsewhere."
        )
    folder.mkdir(exist_ok=True)
    if fingerprint:
        write_text(stamp, fingerprint)
    yield folder
    shutil.rmtree(folder)


def drop_journal(path: Path) -> None:
    """For a finished `path`, whose batches are still there if a crash came just after it was committed."""
    shutil.rmtree(parts_folder(path), ignore_errors=True)


def check_version(found: object, known: int, source: object) -> None:
    if not isinstance(found, int):
        raise WackError(f"{source} has no format version, so wack-lens did not write it.")
    if found > known:
        raise WackError(f"{source} has format {found} and this wack-lens reads up to {known}; upgrade it.")


def read_json(path: Path, known: int) -> dict[str, Any] | None:
    """One of our own versioned files, or None if it does not exist."""
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from error
    check_version(record.get("format_version") if isinstance(record, dict) else None, known, path)
    return record


def read_toml(path: Path) -> dict:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise WackError(f"it is larger than {MAX_TOML_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise WackError(f"Cannot read {path} as UTF-8 TOML: {error}.") from error
