"""A run's model, which is known by its weights and not by its path."""

from dataclasses import asdict

from experiments.runs.manifest import Manifest
from wack_lens.errors import WackError
from wack_lens.models.identity import difference
from wack_lens.prompts.prompt import Message
from wack_lens.workers import Workers


def adopt_model(record: Manifest, workers: Workers) -> Workers:
    """Checks the model against the one that began the run, and records it."""
    options, identity = record.options, workers.identity
    began = record.data.get("model", identity)
    reason = difference(began, identity, exact=True)
    if options["chat"] and not record.began_in_format_1:
        chat = workers.call(lambda engine, _: engine.tokens.chat, None)
        if record.data.setdefault("chat_format", asdict(chat)) != asdict(chat):
            reason = reason or "has another chat template"
        record.data["chat_example"] = chat.render([Message("user", "QUESTION")])
    if reason:
        raise WackError(
            f"{options['model']} is not the model that began {record.folder}: "
            f"it {reason}; choose another --out."
        )
    # Now, so that a wrong hook or layer is found before hours of labelling.
    asked = [options["hooks"], options["layers"]]
    names = workers.call(lambda engine, _: engine.adapter.hook_names(*asked), None)
    record.data |= {"model": {**began, **identity}, "hook_points": {"asked": asked, "names": names}}
    options["dtype"], record.engine_paths = identity["dtype"], workers.paths
    record.save()
    return workers
