import io

import pytest

from wack_lens import json_rows as reader
from wack_lens.errors import WackError


def rows(text, **options):
    return list(reader.json_rows(io.StringIO(text), **options))


def test_values_keep_their_types_and_know_their_line_and_item():
    assert rows('{"a": 1}\n\n{"a": 2.5}\n') == [(1, None, {"a": 1}, None), (3, None, {"a": 2.5}, None)]
    assert rows('\n[{"a": 1},\n [2]]') == [(2, 1, {"a": 1}, None), (2, 2, [2], None)]


def test_a_broken_line_is_an_error_unless_it_may_be_passed_over():
    text = '{"a": 1}\n{"a": oops}\n[3]\n'
    with pytest.raises(WackError, match=r"Line 2 is not valid JSON \(Expecting value, column 7\)"):
        rows(text)
    assert rows(text, skip_broken_lines=True)[1:] == [
        (2, None, None, "Expecting value, column 7"),
        (3, None, [3], None),
    ]


def test_json_lines_are_read_one_at_a_time():
    stream = io.StringIO("{}\n" * 100)
    next(reader.json_rows(stream))
    assert stream.tell() == 3


@pytest.mark.parametrize(
    ("limit", "text", "cause"),
    [
        ("MAX_LINE_CHARS", '{}\n{"a": 12345678}', "Line 2 is longer"),
        ("MAX_DOCUMENT_CHARS", "[\n1, 2, 3, 4]", "JSON Lines"),
    ],
)
def test_limits(monkeypatch, limit, text, cause):
    monkeypatch.setattr(reader, limit, 10)
    with pytest.raises(WackError, match=cause):
        rows(text, skip_broken_lines=True)
