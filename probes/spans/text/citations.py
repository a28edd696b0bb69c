"""Finds citation marks, such as `[2]` and `[doc2]`. They point to the context and claim nothing."""

import regex

HIDDEN = "\x0b"  # stands in for each character of a mark; it counts as white space

_NAME = r"(?:(?:doc|document|source|passage|context|chunk|snippet|ref|reference|cite|citation)s?[ _:#.-]*)"
_MORE = rf"(?:\ ?(?:[,;&–-]|,?\ and)\ ?{_NAME}?\d{{1,3}})*"
_MARK = regex.compile(
    rf"""(?:```(?s:.*?)(?:```|$) | `[^`\n]*`)(*SKIP)(*FAIL)  # code is left as it is
    | (?<![ \t]|^|[=:]|\b(?:is|are|was|were|of|returns?|range|interval|list|array))  # a value stands here
      (?P<gap>[ \t]*)
      (?: \[\[? (?: (?P<bare>[\^\#sd]?\d{{1,3}}\^?) | {_NAME}{{1,2}}\d{{1,3}} ) {_MORE} \]\]? (?!\()
        | \[ (?: {_NAME}(?<=:\ ?)[^\[\]\n]{{1,80}} | [\w-]{{1,80}}\.(?:pdf|docx?|txt|md|html?) ) \] (?!\()
        | \( (?:see\ )? {_NAME}{{1,2}}\d{{1,3}} {_MORE} \)
        | 【\d[^【】\n]{{0,80}}】 )""",
    regex.VERBOSE | regex.IGNORECASE,
)


def hide_citations(answer: str, is_code: bool) -> str:
    """Returns `answer` with each citation mark, and the space before it, overwritten by `HIDDEN`.

    Links and citations by author stay, since they name something that the context may lack. In an answer
    about code, so do `[1]` and `x[doc1]`.
    """

    def hidden(mark: regex.Match[str]) -> str:
        return mark[0] if is_code and (mark["bare"] or not mark["gap"]) else HIDDEN * len(mark[0])

    return _MARK.sub(hidden, answer.replace(HIDDEN, " "))
