"""Text for a stream that cannot hold every character, as in a log under the C locale."""

import codecs

ERRORS = "kernelscope-ascii"  # the name of the handler, for `errors=`
_NEAREST = {"✓": "+", "✗": "x", "·": ".", "×": "x", "≤": "<=", "≥": ">=", "–": "-", "−": "-", "∞": "inf", "…": "..."}


def encodable(text: str, stream: object) -> str:
    """Returns the text in characters that the stream can write."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, ERRORS).decode(encoding)


def _replace(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_NEAREST.get(each) or ascii(each)[1:-1] for each in lacking), error.end


codecs.register_error(ERRORS, _replace)
