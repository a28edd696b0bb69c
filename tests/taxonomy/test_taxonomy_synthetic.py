import ast
import json
import re
from collections import defaultdict
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taxonomy import TaxonomyError, inject
from taxonomy.synthetic.code_variants import Vocabulary, rewritten
from taxonomy.synthetic.edits import other_number
from taxonomy.synthetic.statements import reworded

DOCUMENT = """# Harbour 🚢

The ferry to Lisbon carries 240 passengers on each crossing. The pier was rebuilt in March 1998 after a storm.
Freight goes to Cadiz on the night boat, weather allowing. The fare follows from Equation 2 and nothing else.
Tides are listed by [the tide office](https://example.org/tides/77) every week.

```
The fenced sentence has 99 words and is never quoted at all.
```

| route | hours |
| --- | --- |
| north | 3 |
| south | 5 |

## Lighthouse

The lamp turns by clockwork that is wound nightly. Its lens is described by Okafor et al. (2011) at length.
Visitors book through [the keepers' guild](https://example.org/guild) in advance.
"""


def pairs(conversion):
    for clean, faulty in zip(conversion.samples[::2], conversion.samples[1::2], strict=True):
        [span] = faulty.labels
        assert (clean.labels, clean.context, clean.split) == ([], faulty.context, faulty.split)
        before, after = faulty.answer[: span.start], faulty.answer[span.end :]
        # The span is the only difference.
        assert clean.answer.startswith(before.rstrip()) and clean.answer.endswith(after.lstrip())
        assert clean.answer != faulty.answer
        right = clean.answer[len(before) : len(clean.answer) - len(after)]
        yield clean, faulty, span.label, right, faulty.answer[span.start : span.end]


def test_markdown_faults_are_what_their_labels_say(tmp_path):
    (tmp_path / "harbour.md").write_bytes(DOCUMENT.replace("\n", "\r\n").encode())
    seen = defaultdict(set)
    for seed in range(6):
        conversion = inject(tmp_path, context_size=460, seed=seed, verbatim=True)
        for clean, faulty, label, right, wrong in pairs(conversion):
            seen[label].add(right)
            assert len(clean.context) <= 460 and "fenced" not in faulty.answer
            assert right in clean.context
            if label.startswith(("fabricated", "extra")):
                assert wrong not in clean.context
    assert len(seen) == 8
    assert seen["contradicted_number"] == {"240"}
    assert seen["contradicted_date"] == {"March", "1998"}
    assert seen["contradicted_entity"] == {"Lisbon", "Cadiz"}
    assert seen["contradicted_table_cell"] == {"3", "5"}
    assert seen["fabricated_equation_ref"] == {"Equation 2"}


def test_faults_in_real_code_still_parse():
    folder = Path(json.__file__).parent
    labels = set()
    for clean, faulty, label, _, wrong in pairs(inject(folder, per_document=20, verbatim=True)):
        labels.add(label)
        assert clean.answer in clean.context and faulty.answer not in clean.context
        ast.parse(f"if 1:\n{faulty.answer}" if faulty.answer[0].isspace() else faulty.answer)
        if label == "structural":
            assert not re.search(rf"\b{wrong}\b", (folder / clean.metadata["file"]).read_text())
        if label == "semantic":
            assert wrong not in clean.context
    assert labels == {"structural", "behavioral", "semantic"}


def test_code_offsets_count_characters(tmp_path):
    (tmp_path / "a.py").write_bytes('\ufeffdef f():\r\n    return "🙂e\u0301", 40\r\n'.encode())
    [(_, _, label, right, wrong)] = pairs(inject(tmp_path / "a.py", verbatim=True))
    assert (label, right, wrong[1:]) == ("behavioral", "40", "0")


def test_splits_are_by_document_and_seeded(tmp_path):
    (tmp_path / ".venv").mkdir()
    for name, value in [*((f"{n}.py", n) for n in range(10)), ("copy.py", 0), (".venv/hidden.py", 99)]:
        (tmp_path / name).write_text(f"def f():\n    return {value}\n")
    conversion = inject(tmp_path, verbatim=True)
    documents = {(sample.metadata["source_id"], sample.split) for sample in conversion.samples}
    assert sorted(split for _, split in documents) == ["dev", "test", *["train"] * 8]
    assert conversion.left_out == {"copy of another file": 1}
    assert all(sample.metadata["synthetic"] is True for sample in conversion.samples)
    assert inject(tmp_path) == inject(tmp_path) != inject(tmp_path, seed=1)


def test_a_file_that_does_not_parse_is_named(tmp_path):
    (tmp_path / "good.py").write_text("def f():\n    return 1\n")
    (tmp_path / "old.py").write_text("print 'hello'\n")
    with pytest.raises(TaxonomyError, match=r"old\.py: it cannot be parsed as Python"):
        inject(tmp_path)
    assert len(inject(tmp_path, skip_invalid=True).invalid) == 1
    with pytest.raises(TaxonomyError, match="No fault could be injected"):
        inject(tmp_path / "good.py", context_size=5)


@given(st.from_regex(r"(0|[1-9][0-9]{0,4})(\.[0-9]{1,3})?", fullmatch=True), st.integers())
def test_another_number_has_the_same_form(number, seed):
    other = other_number(number, Random(seed))
    assert float(other) != float(number)
    assert re.sub(r"\d", "0", other) == re.sub(r"\d", "0", number)


def absent_words(sample):
    return set(re.findall(r"\w+", sample.answer)) - set(re.findall(r"\w+", sample.context + sample.question))


def test_most_faithful_answers_have_words_that_their_context_lacks(tmp_path):
    (tmp_path / "harbour.md").write_text(DOCUMENT)
    for path in (tmp_path, Path(json.__file__).parent):
        faithful = [sample for seed in range(4) for sample in inject(path, seed=seed).samples[::2]]
        assert sum(bool(absent_words(sample)) for sample in faithful) > len(faithful) / 2


def test_reworded_faults_are_what_their_labels_say(tmp_path):
    (tmp_path / "harbour.md").write_text(DOCUMENT)
    seen = defaultdict(set)
    for seed in range(8):
        for clean, _, label, right, wrong in pairs(inject([tmp_path, Path(json.__file__).parent], seed=seed)):
            seen[label].add((right, wrong) if label == "RELATIONAL" else clean.question.split()[0])
            if label == "structural":
                assert not re.search(rf"\b{wrong}\b", clean.context + clean.answer)
    assert seen["structural"] == {"Rewrite", "How", "Describe"}
    assert ("is", "is not") in seen["RELATIONAL"]
    assert "contradicted_table_cell" in seen


FUNCTION = """
def tally(numbers, limit=3):
    "Counts."
    small, total = [n for n in numbers if n < limit], 0
    for number in numbers:
        if number >= limit:
            total += number
        else:
            total -= 1
    try:
        share = total / len(small)
    except ZeroDivisionError as share:
        return str(share)
    return round(share, 2)
"""


def test_a_rewritten_function_computes_the_same():
    def results(source):
        scope = {}
        exec(source, scope)
        return [scope["tally"](numbers, limit=3) for numbers in ([], [1, 3, 9], [0, 1, 2, 5], [7])]

    tree = ast.parse(FUNCTION)
    rewrites = {rewritten(tree.body[0], Vocabulary(FUNCTION, tree), Random(seed)) for seed in range(20)}
    assert all(results(source) == results(FUNCTION) for source in rewrites)
    for change in ("if not ", "limit > n", "current"):
        assert any(change in source for source in rewrites)


def test_rewording_reorders_clauses_and_leaves_code_alone():
    sentence = "If the folder is large, run `npm run start --only 2` first."
    variants = {reworded(sentence, Random(seed)) for seed in range(30)}
    assert all("`npm run start --only 2`" in variant for variant in variants)
    assert any(variant.startswith("Run") and variant.endswith("directory is big.") for variant in variants)
