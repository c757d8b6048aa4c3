"""The log: one structured line for each decision, runner event and problem."""

import logging
import os
import sys

import structlog

from runyard.core.history import (
    AdmissionRecord,
    Counted,
    Decision,
    Entry,
    InstanceRecord,
    JobRecord,
    Notice,
    OutcomesRecord,
)
from runyard.core.reasons import Reason
from runyard.core.standing import Verdict
from runyard.insight import log_file
from runyard.insight.wording import WORDING

log = structlog.get_logger()

_ROUTINE = (Reason.RUNNER_INSTALLING, Reason.IMAGE_PULLING)
_HARM = (Reason.RUNNER_LOST, Reason.RACE_LOST, Reason.RECLAIMED, Reason.NEVER_REPORTED, Reason.RERUN_CAP)


def start_log(as_json: bool, problems_only: bool = False) -> None:
    """Both forms escape control characters in values. Tracebacks leave out locals, which can hold secrets."""
    renderer: structlog.typing.Processor = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            pad_event_to=18,
            repr_native_str=True,
            sort_keys=False,
            exception_formatter=structlog.dev.plain_traceback,
        )
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso" if as_json else "%Y-%m-%d %H:%M:%S", utc=as_json),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.WARNING if problems_only else logging.INFO
        ),
        logger_factory=lambda *_: _Stderr(),
    )


class _Stderr:
    """A log on a full disk or a closed terminal must not stop the controller."""

    def info(self, line: str) -> None:
        try:
            print(line, file=sys.stderr, flush=True)
            if path := os.environ.get(log_file.VARIABLE):
                log_file.roll_over_if_full(path)
        except (OSError, ValueError):
            return

    warning = error = critical = info


def announce(entry: Entry) -> None:
    if isinstance(entry, JobRecord | InstanceRecord | OutcomesRecord | Counted):
        return
    if isinstance(entry, AdmissionRecord):
        held = entry.admission
        fields = _given(
            held_s=round(held.held_s, 1), reason=held.held_for and held.held_for.value, evidence=held.detail
        )
        write = log.warning if held.verdict is Verdict.FAILED_OPEN else log.info
        write(
            "admission",
            verdict=held.verdict.value,
            host=entry.host,
            runner=held.runner,
            scope=held.repo,
            **fields,
        )
        return
    if isinstance(entry, Notice):
        reason = entry.problem.reason
        if entry.over:
            log.info("problem over", subject=entry.subject, reason=reason.value)
        else:
            write = log.info if reason in _ROUTINE else log.warning
            fields = _given(says=WORDING[reason].says, evidence=entry.problem.detail, fix=WORDING[reason].fix)
            write("problem", subject=entry.subject, reason=reason.value, **fields)
        return
    write = log.warning if entry.reason in _HARM else log.info
    fields = _given(
        runner=entry.runner, host=entry.host, scope=entry.scope, job=entry.job_id, evidence=entry.detail
    )
    what = entry.action if isinstance(entry, Decision) else entry.kind
    write(what, reason=entry.reason.value, says=WORDING[entry.reason].says, **fields)


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}
