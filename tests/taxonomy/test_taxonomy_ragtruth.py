import gzip
import json
from collections import Counter

import pytest

from taxonomy import TaxonomyError, convert, score_table

CONTEXT = "It also has O'Neil's Café, two Labradors, U.S. flags and {'OutdoorSeating': 'yes\\nRome'}."


@pytest.mark.parametrize(
    ("answer", "wrong", "names"),
    [
        ("It was opened by Marta Quill.", "opened by Marta Quill", ["Marta", "Quill"]),
        ("It is run by Al.", "run by Al", ["Al"]),
        ("It is run by Quill.", "Quill", ["Quill"]),
        ("It is run by Dr. Quill.", "run by Dr. Quill", ["Quill"]),
        ("NASA owns it.", "NASA owns it", ["NASA"]),
        ("Quill owns it. We thank Quill.", "Quill owns it", ["Quill"]),
        ("It is cheap, says Quill.", "It is cheap", []),
        ("It is old. However, it is cheap.", "However, it is cheap", []),
        ("Steps:\r\n1. Boil it\r\n* Drain it", "Boil it\r\n* Drain it", []),
        ('A guest said, "Lovely place," and I agree.', '"Lovely place," and I agree', []),
        ("It shuts on Sundays at 9 PM in March.", "on Sundays at 9 PM in March", []),
        (
            "It has a Labrador from the US at O’Neil’s Cafe\u0301.",
            "Labrador from the US at O’Neil’s Cafe",
            [],
        ),
        ("It has Outdoor Seating like Rome.", "Outdoor Seating like Rome", []),
    ],
)
def test_the_refinement(answer, wrong, names, jsonl, row):
    labels = ["Evident Baseless Info", "Subtle Baseless Info", "Evident Conflict"]
    rows = jsonl([row(*((wrong, label) for label in labels), answer=answer, prompt=CONTEXT)])
    evident, subtle, conflict = convert("ragtruth", rows).samples[0].labels
    assert getattr(evident, "absent_names", []) == names
    assert [evident.subcategory, subtle.subcategory] == (
        ["entity"] * 2 if names else ["claim", "elaboration"]
    )
    assert evident.category == ("fabricated_reference" if names else "unsupported_addition")
    assert conflict.category == "contradiction"


def test_raw_files_are_joined_by_id(jsonl, tmp_path):
    qa = {"question": "Who?", "passages": "Ann did."}
    sources = [
        {"source_id": "2", "task_type": "Data2txt", "prompt": "p2", "source_info": {"name": "Inn"}},
        {"source_id": 1, "task_type": "QA", "prompt": "p1", "source_info": qa},
    ]
    label = {"start": 0, "end": 3, "text": "Bob", "label_type": "Evident Conflict", "implicit_true": False}
    response = {"split": "test", "response": "Bob did.", "labels": [label]}
    responses = jsonl([response | {"source_id": "1"}, response | {"source_id": 2}], "response.jsonl")
    source_info = jsonl(sources, "source_info.jsonl")

    first, second = convert("ragtruth", tmp_path).samples
    assert (first.prompt, first.context, first.question, first.task_type) == ("p1", "Ann did.", "Who?", "QA")
    assert (second.context, second.question, second.metadata["source_id"]) == ("{'name': 'Inn'}", None, "2")
    assert (first.labels[0].label, first.labels[0].implicit_true) == ("Evident Conflict", False)
    assert convert("ragtruth", responses, source_info).samples == [first, second]

    with pytest.raises(TaxonomyError, match="line 1: it has no source_info"):
        convert("ragtruth", responses)
    with pytest.raises(TaxonomyError, match="line 2: no source has the source_id '2'"):
        convert("ragtruth", responses, jsonl(sources[1:]))
    with pytest.raises(TaxonomyError, match="line 3: an earlier row has the source_id '2'"):
        convert("ragtruth", responses, jsonl([*sources, sources[0] | {"prompt": "other"}]))


@pytest.fixture(scope="module")
def real(shared_data):
    paths = {split: shared_data / "spans" / f"ragtruth_{split}.jsonl.gz" for split in ("test", "train")}
    return {split: (path, convert("ragtruth", path).samples) for split, path in paths.items()}


def test_every_real_span_gives_its_annotated_text(real):
    categories = Counter()
    for path, samples in real.values():
        with gzip.open(path) as lines:
            for raw, sample in zip(map(json.loads, lines), samples, strict=True):
                found = [(sample.answer[span.start : span.end], span.label) for span in sample.labels]
                assert found == [(label["text"], label["label_type"]) for label in raw["labels"]]
                assert sample.context.strip() in sample.prompt
                assert (sample.question is not None) == (sample.task_type == "QA")
                assert sample.metadata["source_id"] == raw["source_id"]
                categories.update(span.category for span in sample.labels)
    assert categories == {"contradiction": 678, "unsupported_addition": 965, "fabricated_reference": 91}


def test_the_real_raw_layout_equals_the_joined_one(real, shared_data):
    joined = {sample.metadata["id"]: sample for sample in real["test"][1]}
    raw = convert("ragtruth", shared_data / "spans" / "ragtruth_raw_sample").samples
    assert len(raw) == 30
    assert raw == [joined[sample.metadata["id"]] for sample in raw]


def test_the_floor_on_the_real_test_rows(real):
    samples = real["test"][1]
    assert score_table(samples, [[]] * len(samples))["floor_f1"][:2].round(3).tolist() == [0.525, 0.079]
