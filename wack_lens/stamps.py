"""Stamps: what each derived file was made from, so that a stale one is rebuilt or refused.

A stamp has a name, such as "results". It holds a digest of each named input, and of each file that was
written. All the stamps of a folder are in its stamps.json.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from wack_lens import migrate
from wack_lens.errors import DamagedFile
from wack_lens.files import locked, read_json, set_aside, write_json
from wack_lens.hashing import digest, file_digest
from wack_lens.run_files import labels_stamp, read_marks

FILE = "stamps.json"


@dataclass
class Stamp:
    """`inputs` is None until the files are whole. A file's digest is None while it is being written."""

    inputs: dict[str, str] | None = None
    files: dict[str, str | None] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # whatever the maker wants to find again

    def changed_inputs(self, inputs: dict[str, Any]) -> list[str]:
        """Returns the names of the `inputs` that differ from those recorded, or all if nothing was made."""
        if (recorded := self.inputs) is None:
            return list(inputs)
        return [key for key, value in inputs.items() if key in recorded and recorded[key] != digest(value)]


@dataclass(frozen=True)
class Stamps:
    """The stamps of one folder. Inputs are keywords with JSON values, and are named as the run's options are.

    Examples
    --------
    >>> inputs = {"labels": labels_stamp(folder), "layers": [3, 4]}
    >>> if not stamps.is_current("plot", **inputs):
    ...     with stamps.making("plot", ["plot.png"], **inputs):
    ...         draw(folder / "plot.png")
    """

    folder: Path

    def __getitem__(self, name: str) -> Stamp:
        stamp = self._read().get(name, Stamp())
        if any(Path(file).is_absolute() or ".." in Path(file).parts for file in stamp.files):
            raise DamagedFile(f"{self.folder / FILE} is damaged: it names a file outside its folder.")
        return stamp

    def changed_files(self, name: str) -> list[Path]:
        """Returns the files that were deleted, cut or edited since they were made."""
        written = {self.folder / file: found for file, found in self[name].files.items()}
        return [path for path, found in written.items() if found and file_digest(path) != found]

    def is_current(self, name: str, **inputs: Any) -> bool:
        """Returns whether the files were made from these inputs, and are still as they were written."""
        stamp = self[name]
        return stamp.inputs is not None and not stamp.changed_inputs(inputs) and not self.changed_files(name)

    @contextmanager
    def making(self, name: str, files: Iterable[str], **inputs: Any) -> Iterator[dict[str, Any]]:
        """Stamps the `files`, which the `with` block writes. It yields the stamp's notes, to be filled in.

        Do the slow work before the block, since the old files stop counting as current when it begins.
        A file that someone else wrote or changed is set aside first. An old one that is not made again is
        removed.
        """
        files, old = list(files), self[name].files
        unstamped = [self.folder / file for file in files if file not in old]
        for path in filter(Path.exists, [*self.changed_files(name), *unstamped]):
            set_aside(path, "is not as wack-lens recorded it, and is made again")
        self.save(**{name: Stamp(files=dict.fromkeys([*old, *files]))})
        notes: dict[str, Any] = {}
        yield notes
        for file in old.keys() - files:
            (self.folder / file).unlink(missing_ok=True)
        digests = {file: file_digest(self.folder / file) for file in files}
        self.save(**{name: Stamp(_digests(inputs), digests, notes)})

    def cached(self, name: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """Returns `compute()`, which must give JSON, and computes it only once for these `inputs`.

        The value is kept in a file under kept/ whose name is its stamp, so several can stand side by side.
        """
        path = self.folder / "kept" / f"{name}-{digest(inputs)}.json"
        with suppress(DamagedFile):
            if found := read_json(path):
                return found["value"]
        value = json.loads(json.dumps(compute()))  # as a later call will read it
        write_json(path, {"value": value})
        return value

    def save(self, **changed: Stamp) -> None:
        """Writes stamps.json, with the `changed` stamps in place of the old ones."""
        with locked(self.folder / FILE, wait=30):
            stamps = self._read() | changed
            write_json(self.folder / FILE, {"stamps": {name: asdict(s) for name, s in stamps.items()}})

    def _read(self) -> dict[str, Stamp]:
        if stored := read_json(self.folder / FILE):
            return {name: Stamp(**stamp) for name, stamp in stored["stamps"].items()}
        marks = sorted(read_marks(self.folder).items())
        found = migrate.stamps(self.folder, labels_stamp(self.folder), marks)
        return {name: Stamp(inputs and _digests(inputs), *rest) for name, (inputs, *rest) in found.items()}


def _digests(inputs: dict[str, Any]) -> dict[str, str]:
    return {name: digest(value) for name, value in inputs.items()}
