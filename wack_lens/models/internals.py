"""The private parts of our dependencies that we rely on. setup.cfg bounds their versions."""

from importlib.metadata import version
from operator import attrgetter
from typing import Any

from wack_lens.errors import WackError


def private(owner: object, path: str, package: str) -> Any:
    """Returns `owner.path`, or raises an error that names the `package` that no longer has it."""
    try:
        return attrgetter(path)(owner)
    except AttributeError:
        raise WackError(
            f"{package} {version(package)} has no `{path}`, which wack-lens relies on. "
            "Install wack-lens again, so that pip picks a version that it supports."
        ) from None
