import json

import pytest


@pytest.fixture
def jsonl(tmp_path):
    """Writes rows as a JSONL file under the test's folder."""

    def write(rows, name="rows.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def row():
    """Makes a sample in LettuceDetect's form from (wrong text, native label) pairs."""

    def make(*spans, answer="The mill opened in 1902 and employs forty people.", **fields):
        labels = [
            {"start": answer.index(text), "end": answer.index(text) + len(text), "label": label}
            for text, label in spans
        ]
        base = {"prompt": "The mill opened in 1890.", "split": "train", "task_type": "qa"}
        return base | {"answer": answer, "labels": labels} | fields

    return make
