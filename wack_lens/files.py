"""Reads and writes files so that a crash or a second process loses nothing."""

import json
import os
import shutil
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wack_lens.errors import DamagedFile, StaleJournal, WackError
from wack_lens.hashing import digest

FORMAT_VERSION = 3  # of every file that we write; `migrate.py` upgrades the earlier ones
MAX_TOML_BYTES = 1_000_000


@contextmanager
def committed(path: Path) -> Iterator[Path]:
    """Yields the path of a draft to write. The draft is renamed to `path` once it is whole and on disk.

    The folder is made if it does not exist.
    """
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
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
    """Writes a text file whole, or not at all."""
    with committed(path) as draft:
        draft.write_text(text, encoding=encoding, errors="backslashreplace", newline="\n")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes one of our own JSON files, with the format's version. `read_json` reads it."""
    write_text(path, json.dumps(content | {"format_version": FORMAT_VERSION}, indent=1) + "\n")


class KeptValues(dict[str, Any]):
    """A dict of JSON values that outlives the process, so that a command resumes where it stopped.

    It starts with what earlier calls of `keep` wrote to `folder`. With no folder, it is a plain dict.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        for part in sorted(folder.glob("part-*.json")) if folder else ():
            with suppress(ValueError, TypeError):  # What a damaged file held is computed again.
                self.update(json.loads(part.read_bytes()))

    def keep(self, values: dict[str, Any]) -> None:
        """Adds the `values`, and writes them to a file of their own."""
        self.update(values)
        if self._folder and values:
            write_text(self._folder / f"part-{digest(list(values))}.json", json.dumps(values))


def refuse_overwrite(outputs: Iterable[Any], inputs: Iterable[Any]) -> None:
    """Raises if a command would write one of its `outputs` over one of its `inputs`.

    Paths are compared by the file that they lead to, so a link or another spelling makes no difference.
    Entries that are None or name no file, such as a model on the Hub, are passed over.
    """
    sources = [Path(path) for path in inputs if isinstance(path, str | os.PathLike) and Path(path).is_file()]
    for output in (Path(path) for path in outputs if path is not None):
        if output.exists() and any(map(output.samefile, sources)):
            raise WackError(f"{output} is an input and would be overwritten; write elsewhere.")


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Holds the right to write `path`, waiting up to `wait` seconds for it. A dead process holds none."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = lock.acquire(timeout=wait)
    except Timeout:
        raise WackError(f"Another process is writing {path}; wait for it or write elsewhere.") from None
    except OSError as error:
        raise WackError(f"Cannot write in {path.parent}: {error.strerror}.") from error
    with held:
        yield


def set_aside(path: Path, reason: str, copy: bool = False) -> None:
    """Moves a file, or copies it, to the first free name of NAME.old1, NAME.old2, ..., and says so."""
    aside = next(name for n in count(1) if not (name := path.with_name(f"{path.name}.old{n}")).exists())
    (shutil.copyfile if copy else Path.rename)(path, aside)
    warnings.warn(f"{path} {reason}. What it held is now in {aside.name}.", stacklevel=3)


def parts_folder(path: Path) -> Path:
    """Returns the folder that holds the finished batches of `path` until the file is whole."""
    return path.with_name(f"{path.name}.parts")


@contextmanager
def journal(path: Path, fingerprint: str | None = None) -> Iterator[Path]:
    """Yields the folder that holds the finished batches of `path`, and removes it on success.

    Batches that were made under another `fingerprint` are refused. Without a fingerprint, the caller must
    be able to tell which batches are valid.
    """
    folder = parts_folder(path)
    stamp = folder / "fingerprint"
    if fingerprint and stamp.exists() and stamp.read_text() != fingerprint and any(folder.glob("part-*")):
        raise StaleJournal(f"{folder} holds unfinished work with other settings; remove it to go on.")
    folder.mkdir(exist_ok=True)
    if fingerprint:
        write_text(stamp, fingerprint)
    yield folder
    shutil.rmtree(folder)


def drop_journal(path: Path) -> None:
    """Removes the batches of a finished file. They outlive it if a crash came just after it was written."""
    shutil.rmtree(parts_folder(path), ignore_errors=True)


def check_version(found: object, source: object) -> None:
    """Raises unless this release can read the format version `found`, which `source` has."""
    if not isinstance(found, int):
        raise WackError(f"{source} has no format version, so wack-lens did not write it.")
    if found > FORMAT_VERSION:
        raise WackError(
            f"{source} has format {found} and this wack-lens reads up to {FORMAT_VERSION}; upgrade it."
        )


def read_json(path: Path) -> dict[str, Any] | None:
    """Returns the content of one of our own JSON files, or None if it does not exist."""
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from error
    check_version(record.get("format_version") if isinstance(record, dict) else None, path)
    return record


def read_toml(path: Path) -> dict:
    """Returns the content of a user's TOML file."""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise WackError(f"it is larger than {MAX_TOML_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise WackError(f"Cannot read {path} as UTF-8 TOML: {error}.") from error
