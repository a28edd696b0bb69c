"""Verdicts and causes, on scripted models whose reasons are known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wack_lens.diagnosis.logs import LogRow
from wack_lens.diagnosis.requests import Generate, Renderer, Score
from wack_lens.diagnosis.verdicts import diagnose_row
from wack_lens.judge import Judge

ASKED = "What is the capital of Italy?"
WRONG, RIGHT, IDLE = "Milan is the capital of Italy.", "Rome is the capital of Italy.", "Bags fly free."


def prompt(*passages, question=ASKED):
    listed = "".join(f"[{number}] {text}\n" for number, text in enumerate(passages, 1))
    return f"Passages:\n{listed}\nQuestion: {question}\nAnswer:"


def run(model, text, golds=("Rome",), response=None, requests=None):
    """Diagnoses one row. `model` maps a prompt's text to its answer, which it also finds likeliest.

    After a "|" stands an answer that only rounding keeps it from giving.
    """
    steps, outputs = diagnose_row(LogRow("0", text, golds, response), Renderer(None, ""), Judge()), None
    while True:
        try:
            asked = steps.send(outputs)
        except StopIteration as stop:
            return stop.value
        (requests if requests is not None else []).extend(asked)
        outputs = [output_of(request, *model(request.prompt.text).split("|")) for request in asked]


def output_of(request, greedy, *close_calls):
    if isinstance(request, Generate):
        return [greedy, *close_calls] if request.close_calls else [greedy]
    return [-5.0 * (answer not in ("", greedy)) for answer in request.answers]


def gullible(memory):
    return lambda text: "Milan" if WRONG in text else "Rome" if RIGHT in text else memory


def half_knowing():
    """Right in the first framing of the bare question alone."""
    bare = iter(["Rome", "Turin", "Turin", "Turin"])
    return lambda text: "Pisa" if "Passages" in text else next(bare)


@pytest.mark.parametrize(
    ("verdict", "model", "text", "response", "cause", "source"),
    [
        ("right", gullible("Rome"), prompt(WRONG), "It is Rome.", [], None),
        ("refused", gullible("Turin"), prompt(IDLE), "I don't know.", [], None),
        ("unsure", gullible("Rome"), prompt(WRONG, question="And its capital?"), "Milan", [], None),
        ("not_reproduced", gullible("Rome"), prompt(IDLE), "Milan", [], None),
        ("misled", gullible("Rome"), prompt(IDLE, WRONG), None, [WRONG], WRONG),
        ("misled", gullible("Rome"), prompt(RIGHT, WRONG), None, [WRONG], WRONG),
        ("overlooked", gullible("Turin"), prompt(RIGHT, WRONG, IDLE), None, [WRONG], WRONG),
        ("overlooked", lambda _: "Turin", prompt(RIGHT, IDLE), None, [], None),
        ("followed", gullible("Turin"), prompt(IDLE, WRONG), None, [], WRONG),
        ("shaky", half_knowing(), prompt(IDLE), None, [], None),
        ("never_knew", gullible("Turin"), prompt(IDLE), None, [], None),
        ("never_knew", gullible("Milan"), prompt(WRONG), None, [], None),  # it says so without the passage
    ],
)
def test_each_verdict(verdict, model, text, response, cause, source):
    found = run(model, text, response=response)
    assert (found.verdict, found.cause, found.source) == (verdict, cause, source)
    assert (found.fixed_answer, found.fixed_prompt is None) == (("Rome", False) if cause else (None, True))


def test_another_wrong_answer_is_still_diagnosed():
    found = run(gullible("Rome"), prompt(IDLE, WRONG), response="Naples")
    assert (found.verdict, found.reproduced, found.cause) == ("misled", False, [WRONG])


@pytest.mark.parametrize(
    ("without_wrong", "without_both", "cause"),
    [
        ("Rome|It is Rome", "Rome", [WRONG]),
        ("Rome|Pisa", "Rome", [IDLE, WRONG]),
        ("Rome|Pisa", "Rome|Pisa", []),
    ],
)
def test_a_fix_that_rounding_could_undo_is_not_confirmed(without_wrong, without_both, cause):
    def model(text):
        return "Milan" if WRONG in text else without_wrong if IDLE in text else without_both

    found = run(model, prompt(IDLE, WRONG))
    assert (found.verdict, found.cause, "rounding" in found.reason) == ("misled", cause, not cause)


def test_rows_without_golds_show_what_the_answer_rests_on():
    copied, recalled = (
        run(gullible("Rome"), prompt(IDLE, other), golds=()) for other in (WRONG, "Cats pay.")
    )
    assert (copied.verdict, copied.source, copied.cause) == ("no_gold", WRONG, [])
    assert '"Rome"' in copied.reason
    assert (recalled.verdict, recalled.source) == ("no_gold", None)
    assert "memory" in recalled.reason


@pytest.mark.parametrize(("knows", "verdict"), [(True, "misled"), (False, "followed")])
def test_a_model_that_always_says_yes_does_not_know(knows, verdict):
    def model(text):
        return "No" if "is not" in text or (knows and "Is Genoa" not in text) else "Yes"

    found = run(model, prompt("Genoa is not on the coast.", question="Is Genoa on the coast?"), ("yes",))
    assert (found.verdict, found.cause) == (verdict, ["Genoa is not on the coast."])


NOTES = [f"Note {number:03} is filed." for number in range(64)]


@given(st.lists(st.sets(st.sampled_from(NOTES[:9]), min_size=1, max_size=3), min_size=1, max_size=3))
def test_a_cause_mends_and_none_of_it_can_be_put_back(groups):
    """The model errs while all the notes of any one group stand, so some mislead only together."""

    def model(text):
        return "Milan" if any(all(note in text for note in group) for group in groups) else "Rome"

    found = run(model, prompt(*NOTES[:9]))
    assert model(found.fixed_prompt) == "Rome"
    assert all(note in found.fixed_prompt for note in NOTES[:9] if note not in found.cause)
    assert all(model(found.fixed_prompt + note) == "Milan" for note in found.cause)


def test_a_cause_that_states_the_wrong_answer_is_found_without_scoring_the_other_parts():
    requests = []
    found = run(gullible("Rome"), prompt(*NOTES[:30], WRONG, *NOTES[30:]), requests=requests)
    assert found.cause == [WRONG]
    assert sum(isinstance(request, Score) for request in requests) == 4  # the effect, and its two controls


def test_the_prompt_is_generated_from_a_few_times_however_many_parts_it_has():
    requests = []
    model = lambda text: "Milan" if NOTES[5] in text and NOTES[50] in text else "Rome"  # noqa: E731
    found = run(model, prompt(*NOTES), requests=requests)
    assert found.cause == [NOTES[50]]
    assert (found.effect, found.control_effect) == (10, 0)
    assert sum(isinstance(request, Generate) for request in requests) <= 8
