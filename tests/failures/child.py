"""Runs the command line in a forked process, which may be killed or given limits."""

import multiprocessing
import os
import resource
import signal
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

# The server imports these once, so each child starts in a fraction of a second.
_PRELOAD = [
    "cli",
    "experiments.spans",
    "experiments.studies.runner",
    "transformer_lens.model_bridge",
    "transformers.models.llama.modeling_llama",
]
_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")


class Outcome(NamedTuple):
    status: int
    output: str
    events: int  # operations on files under the watched folder
    committed: list[str]
    changes: list[int]  # the numbers of the events that rename or remove a file


def _main(words, watched, kill, limits, log):
    import psutil
    import torch

    import cli

    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    journal = os.open(log / "events", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    count = 0

    def audit(event, arguments):
        nonlocal count
        if event in _FILE_EVENTS and str(arguments[0]).startswith(watched):
            count += 1
            os.write(journal, f"{event} {arguments[1] if event == 'os.rename' else ''}\n".encode())
            if kill and count == kill[0]:
                _, number, delay = kill
                if delay:  # lands inside a write or a forward pass
                    threading.Timer(delay, os.kill, (os.getpid(), number)).start()
                else:
                    os.kill(os.getpid(), number)

    sys.addaudithook(audit)
    if "file_bytes" in limits:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits["file_bytes"],) * 2)
    if "more_memory" in limits:
        resource.setrlimit(
            resource.RLIMIT_AS, (psutil.Process().memory_info().vms + limits["more_memory"],) * 2
        )
    with (log / "output").open("w", buffering=1) as output, redirect_stdout(output), redirect_stderr(output):
        cli.main(words)


def run(*words, watched="\0", kill=None, **limits):
    """`kill` is the file event at which to send a signal, the signal, and seconds to wait first."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOAD)
    with TemporaryDirectory() as name:
        log = Path(name)
        child = context.Process(target=_main, args=(list(map(str, words)), str(watched), kill, limits, log))
        child.start()
        child.join()
        events = [line.partition(" ") for line in (log / "events").read_text().splitlines()]
        committed = [target for _, _, target in events if target]
        changes = [n for n, (event, _, _) in enumerate(events, 1) if event in ("os.rename", "os.remove")]
        return Outcome(child.exitcode, (log / "output").read_text(), len(events), committed, changes)
