"""Job histories on disk: CSV or GitHub's jobs JSON, in UTF-8, gzipped or not."""

import gzip
import io
import re
import zlib
from pathlib import Path

from runyard.replay.trace.listing import read_json
from runyard.replay.trace.model import Cause, Trace, TraceError, TraceJob, Unusable
from runyard.replay.trace.table import read_csv, write_trace

__all__ = [
    "MAX_TRACE_BYTES",
    "Cause",
    "Trace",
    "TraceError",
    "TraceJob",
    "Unusable",
    "read_trace",
    "write_trace",
]

MAX_TRACE_BYTES = 128 * 2**20  # also once decompressed; about 700,000 jobs as CSV

_GZIP_START = b"\x1f\x8b"
_JSON_START = re.compile(r"\s*(\{|\[\s*[\[\]{])")


def read_trace(path: Path) -> Trace:
    """The content decides the format, whatever the file is called."""
    try:
        data = _content(path)
        text = _text(data)
        return read_json(text) if _JSON_START.match(text) else read_csv(data)
    except TraceError as error:
        raise TraceError(f"{path}: {error}") from None


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = _within_limit(file)
        return (
            _within_limit(gzip.GzipFile(fileobj=io.BytesIO(data))) if data.startswith(_GZIP_START) else data
        )
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise TraceError("the gzip data is damaged or cut short. Copy or export the file again.") from None
    except OSError as error:
        raise TraceError(f"{error.strerror}. Give the path of a history file that you can read.") from None


def _within_limit(stream: io.BufferedIOBase) -> bytes:
    data = stream.read(MAX_TRACE_BYTES + 1)
    if len(data) > MAX_TRACE_BYTES:
        raise TraceError(
            f"a history may hold {MAX_TRACE_BYTES // 2**20} MiB, uncompressed, and this one is larger. "
            "Use a shorter period."
        )
    return data


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TraceError(
            f"line {line}: byte 0x{error.object[error.start]:02x} is not UTF-8 text. "
            'Save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
        ) from None
