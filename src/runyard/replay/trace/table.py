"""A history as a table, also after a spreadsheet has saved it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import TextIO

from runyard.replay.trace import cells
from runyard.replay.trace.model import Cause, Tally, Trace, TraceError, TraceJob, quoted

_TIMES = ("queued_at", "started_at", "completed_at")
_COLUMNS = ("job_id", "run_id", "repo", "workflow", "job", "labels", *_TIMES, "conclusion")
_HEADER_WITHIN_ROWS = 50
_HEADER_WITHIN_BYTES = 2**16  # under csv's limit on a cell, which a wrong delimiter could reach


def write_trace(jobs: Iterable[TraceJob], out: TextIO) -> None:
    """Times keep their microseconds. Open a file for `out` with encoding="utf-8" and newline=""."""
    plain = csv.writer(out, lineterminator="\n")
    # Before Python 3.13, csv leaves a carriage return unquoted unless lines end with one.
    all_quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    plain.writerow(_COLUMNS)
    for job in jobs:
        row = [
            str(job.job_id),
            str(job.run_id),
            *map(cells.write_text, (job.repo, job.workflow, job.name)),
            cells.write_labels(job.labels),
            *map(cells.write_time, (job.queued_at, job.started_at, job.completed_at)),
            cells.write_text(job.conclusion),
        ]
        (all_quoted if "\r" in "".join(row) else plain).writerow(row)


def read_csv(data: bytes) -> Trace:
    table = _find_table(data)
    reader = _JobReader(table)
    tally = Tally()
    pick = itemgetter(*table.positions)
    cells_needed = max(table.positions) + 1
    for number, row in table.body():
        if len(row) < cells_needed:
            tally.leave_out(Cause.TOO_FEW_CELLS, number)
        elif len(row) > len(table.header) and "".join(row[len(table.header) :]).strip():
            raise TraceError(
                f"row {number}: {quoted(row[len(table.header) :])} stands past the last column. "
                f"Put double quotes around names that contain {table.delimiter!r}."
            )
        elif job := reader.read(pick(row), number):
            _refuse_shared_id(job, tally.jobs.get(job.job_id), number)
            tally.add(job, number)
        else:
            tally.leave_out(Cause.NO_QUEUED_TIME, number)
    return tally.trace()


@dataclass(frozen=True, slots=True)
class _Table:
    data: bytes
    delimiter: str
    header_row: int
    header: list[str]
    positions: list[int]  # of _COLUMNS

    def body(self) -> Iterator[tuple[int, list[str]]]:
        """Leaves out blank rows, and the repeats of the header that joining files leaves."""
        for number, row in islice(_rows(self.data, self.delimiter, strict=True), self.header_row, None):
            # The first cell is not compared, because a joined file's byte-order mark sticks to it.
            if any(map(str.strip, row)) and row[1:] != self.header[1:]:
                yield number, row

    def times(self) -> Iterator[str]:
        positions = [self.positions[_COLUMNS.index(column)] for column in _TIMES]
        return (row[at] for _, row in self.body() for at in positions if at < len(row))


def _rows(data: bytes, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")
    number = 0
    try:
        for number, row in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
        ):
            yield number, row
    except csv.Error as error:
        raise TraceError(
            f"row {number + 1}: not valid CSV ({quoted(str(error))}). "
            'Close each double quote, and write one inside a name as "".'
        ) from None


def _find_table(data: bytes) -> _Table:
    """The header is the early row, under whichever delimiter, that names the most columns."""
    wanted = [_column_key(column) for column in _COLUMNS]
    head = data[:_HEADER_WITHIN_BYTES].decode(errors="ignore").encode()  # the cut may split a character
    candidates = (
        (delimiter, number, row, [_column_key(cell) for cell in row])
        for delimiter in ",;\t|"
        for number, row in islice(_rows(head, delimiter, strict=False), _HEADER_WITHIN_ROWS)
    )
    best = max(candidates, key=lambda candidate: len(set(wanted).intersection(candidate[3])), default=None)
    fix = f"A CSV header must name each of these once: {','.join(_COLUMNS)}"
    if best is None:
        raise TraceError(f"the file is empty. {fix}")
    delimiter, number, header, keys = best
    if set(wanted).isdisjoint(keys):
        raise TraceError(
            f"row {number}: {quoted(delimiter.join(header))} does not start JSON, and no CSV header follows. "
            f"Remove any text around JSON. {fix}"
        )
    if wrong := [column for column, key in zip(_COLUMNS, wanted, strict=True) if keys.count(key) != 1]:
        raise TraceError(
            f"row {number}: {quoted(delimiter.join(header))} lacks or repeats {', '.join(wrong)}. {fix}"
        )
    return _Table(data, delimiter, number, header, [keys.index(key) for key in wanted])


def _column_key(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell).lower()


class _JobReader:
    def __init__(self, table: _Table) -> None:
        self._time = cells.TimeReader(table.times).read
        # Names repeat, so each is read once and its jobs share the result.
        self._text = cache(cells.read_text)
        self._labels = cache(cells.read_labels)
        self._conclusion = cache(lambda cell: cells.read_text(cell).lower())

    def read(self, row: Sequence[str], number: int) -> TraceJob | None:
        """None for a row with no queued time, such as a note or a total."""
        job_id, run_id, repo, workflow, name, labels, queued, started, completed, conclusion = row
        time, text = self._time, self._text
        try:
            if (queued_at := time(queued)) is None:
                return None
            return TraceJob(
                cells.read_id(job_id),
                cells.read_id(run_id),
                text(repo),
                text(workflow),
                text(name),
                self._labels(labels),
                queued_at,
                time(started),
                time(completed),
                self._conclusion(conclusion),
            )
        except ValueError:
            self._name_the_bad_cell(row, number)
            raise

    def _name_the_bad_cell(self, row: Sequence[str], number: int) -> None:
        for column, cell in zip(_COLUMNS, row, strict=True):
            try:
                if column in _TIMES:
                    self._time(cell)
                elif column.endswith("_id"):
                    cells.read_id(cell)
            except ValueError as error:
                raise TraceError(f"row {number}: {column} {quoted(cell)} {error}") from None


def _refuse_shared_id(job: TraceJob, known: TraceJob | None, number: int) -> None:
    """Rounding can give two jobs one id, and counting them once would lose a job."""
    if known is None or known == job:
        return
    seen_unfinished = known.completed_at is None or job.completed_at is None
    if not seen_unfinished or (known.run_id, known.name) != (job.run_id, job.name):
        raise TraceError(
            f"row {number}: job_id {job.job_id} is also on an earlier row that differs from this one. "
            "Delete one of them or, if a spreadsheet rounded the ids, use the original file."
        )
