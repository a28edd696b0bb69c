"""The judge compares what an answer asserts: its final answer, and the values in that."""

import json
import random
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import date, time, timedelta
from pathlib import Path

import pytest
from babel.dates import format_date, format_time
from babel.numbers import format_compact_decimal, format_currency, format_decimal, format_scientific

from wack_lens.judge import Judge
from wack_lens.questions import load_questions

KINDS = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))
ACCEPTED = {"right": {"right"}, "wrong": {"wrong"}, "unsure": {"unsure"}, "not_right": {"wrong", "unsure"}}
FRAMES = ["{}", " {}.", "It is {}.", "Sure!\n\n**{}**", "<think>Is it 7?</think>The answer is {}"]


def verdict(question, answer, golds):
    return Judge()([question], [answer], [golds])[0].verdict


@pytest.mark.parametrize("kind", KINDS)
def test_written_cases(kind):
    misjudged = [
        (answer, block["golds"], found)
        for block in KINDS[kind]
        for expected, accepted in ACCEPTED.items()
        for answer in block.get(expected, ())
        if (found := verdict(block["question"], answer, block["golds"])) not in accepted
    ]
    assert not misjudged


def test_the_cases_from_bug_reports(shared_data):
    lines = (shared_data / "files" / "judge_cases.jsonl").read_text(encoding="utf-8").splitlines()
    cases = [json.loads(line) for line in lines]
    assert not [c for c in cases if verdict(c["question"], c["answer"], c["golds"]) not in c["verdicts"]]


def test_no_built_in_currency_accepts_that_of_another_country():
    questions = [q for q in load_questions() if q.relation == "currency" and len(q.answers) > 1]
    for question in questions:
        unit, full = question.answers[:2]
        assert verdict(question.question, full, question.answers) == "right"
        for other in {"US Dollar", "Mexican Peso", "Swiss Franc", "Indian Rupee", "Egyptian Pound"} - {full}:
            if other.lower().endswith(unit):
                assert verdict(question.question, other, question.answers) == "wrong", question


# Each of these returns a random value in several notations, and other values that look like it.


def numbers(rng):
    number = rng.randrange(11, 9999) * 10 ** rng.choice([3, 4, 6])
    same = [format_decimal(number, locale=locale) for locale in ("en", "fr", "en_IN")]
    same += [
        format_compact_decimal(number, format_type=f, locale="en", fraction_digits=3)
        for f in ("short", "long")
    ]
    same += [str(number), format_scientific(number, locale="en").lower()]
    return same, [f"-{number:,}", f"{number + 1:,}", f"{number * 10:,}", f"{number}.5", f"{number}k"]


def money(rng):
    amount = rng.randrange(101, 999_999) / 100
    code, name = rng.choice([("USD", "dollars"), ("EUR", "euros"), ("GBP", "pounds"), ("INR", "rupees")])
    same = [format_currency(amount, code, locale="en"), f"{amount} {name}", f"{code} {amount:.2f}"]
    other = [format_currency(n, code, locale="en") for n in (-amount, amount + 0.01, amount + 100)]
    return same, [*other, f"¥{amount}", f"{amount} cents"]


def quantities(rng):
    number = rng.randrange(2, 500)
    symbol, name, smaller, factor = rng.choice(
        [("km", "kilometres", "m", 1000), ("kg", "kilograms", "g", 1000), ("h", "hours", "minutes", 60)]
    )
    same = [f"{number} {symbol}", f"{number}{symbol}", f"{number} {name}", f"{number * factor:,} {smaller}"]
    return same, [f"{number} {smaller}", f"-{number} {symbol}", f"{number + 1} {name}", f"{number} litres"]


def dates(rng):
    day = date(1700, 1, 1) + timedelta(rng.randrange(120_000))
    same = [
        format_date(day, form, locale=locale) for form in ("medium", "long") for locale in ("en", "en_GB")
    ]
    other = [day + timedelta(days) for days in (-1, 31, 366)]
    other += [date(day.year, day.day, day.month)] if day.month != day.day <= 12 else []
    return [*same, day.isoformat()], [
        text for d in other for text in (d.isoformat(), format_date(d, locale="en"))
    ]


def times(rng):
    hour, minute = rng.randrange(13, 24), rng.randrange(59)
    same = [format_time(time(hour, minute), "short", locale=locale) for locale in ("en", "de")]
    return same, [f"{hour - 12}:{minute:02} am", f"{hour}:{minute + 1:02}", f"{hour - 1}:{minute:02}"]


def scores(rng):
    one, other = rng.sample(range(1, 10), 2)
    return [f"{one}{joint}{other}" for joint in ("-", "–", ":", " to ")], [
        f"{other}-{one}",
        f"{one}-{other + 1}",
    ]


def formulas(rng):
    a, b = rng.sample(range(2, 30), 2)
    same = [f"{a}x^2 + {b}", f"{b} + {a}x²", f"${a}x^{{2}}+{b}$", f"{a}*x*x + {b}"]
    return same, [f"{a}x^2 - {b}", f"{b}x^2 + {a}", f"{a}x^3 + {b}", f"-{a}x^2 + {b}"]


def inequalities(rng):
    n = rng.randrange(-50, 50)
    return [f"x > {n}", f"{n} < x", f"$x>{n}$"], [f"x < {n}", f"x ≥ {n}", f"{n} > x", f"x > {n + 1}"]


@pytest.mark.parametrize("draw", [numbers, money, quantities, dates, times, scores, formulas, inequalities])
def test_another_notation_is_right_and_another_sign_unit_digit_or_order_is_not(draw):
    rng = random.Random(0)
    for _ in range(20):
        same, other = draw(rng)
        gold = rng.choice(same)
        for text in same + other:
            answer = rng.choice(FRAMES).format(text)
            assert (verdict("What was recorded?", answer, [gold]) == "right") == (text in same), (
                answer,
                gold,
            )


@pytest.mark.parametrize(
    "answer",
    [
        "9^9^9^9^9^9",
        "5 m^99999999999",
        "1e99 " * 900,
        "(" * 3000 + "5^2" + ")" * 3000,
        "\\frac{" * 1000,
        "1/0 or 0^-1 or √-4 or 99/99/9999",
        "5 " * 4000,
        "9" * 5000,
        "*_`$" * 2000,
    ],
    ids=lambda answer: answer[:12],
)
def test_outsized_arithmetic_gets_a_verdict_in_any_thread(answer):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(verdict, "How far?", answer, ["7 km", "x^2 + 1"]).result() != "right"


def test_an_answer_is_never_run_as_code(tmp_path):
    target = tmp_path / "made"
    assert verdict("What?", f"x^2 + open('{target}', 'w').write('1')", ["x^2 + 1"]) != "right"
    assert not target.exists()
