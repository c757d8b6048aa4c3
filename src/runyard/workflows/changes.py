"""Which jobs an edit to a workflow file must force, whatever their path filters say."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from runyard.workflows.reader import Table, as_text, listed, table

SHARED_KEYS = ("env", "permissions", "defaults")
FULL_LABEL = "ci:full"

_FILTER_ACTION = re.compile(
    r"[^/]+/(paths-filter|paths-changes-filter|changed-files|skip-duplicate-actions)@"
)
_FILTER_INPUT = re.compile(r"filters|files(_ignore)?(_yaml)?|paths(_ignore|_filter)?")


class Why(StrEnum):
    COMPARED = "compared"  # the only one that does not force all
    SHARED_KEY = "shared-key"
    UNREADABLE_BASE = "unreadable-base"
    FULL_LABEL = "full-label"
    FULL_DISPATCH = "full-dispatch"


@dataclass(frozen=True, slots=True)
class Forced:
    jobs: list[str]
    steps: list[str]  # those with an `if:` of their own, as JOB/STEP
    all: bool
    reason: Why
    detail: str = ""


def force_all(head: Table, reason: Why, detail: str) -> Forced:
    steps = [step for key, job in head["jobs"].items() for step in _new_gated_steps(key, Table(), job)]
    return Forced(sorted(head["jobs"]), sorted(steps), True, reason, detail)


def compare(base: Table, head: Table) -> Forced:
    before, after = _with_text_values(base), _with_text_values(head)
    if shared := [key for key in SHARED_KEYS if _print(before.get(key)) != _print(after.get(key))]:
        return force_all(head, Why.SHARED_KEY, f"top-level {' and '.join(shared)} changed")
    jobs, steps = [], []
    for key, job in head["jobs"].items():
        old = base["jobs"].get(key)
        if old is None or _job_print(old) != _job_print(job):
            jobs.append(key)
            steps += _new_gated_steps(key, table(old), job)
    return Forced(sorted(jobs), sorted(steps), False, Why.COMPARED)


def asked_for_by(event: Any) -> Why | None:
    """`event` is the payload that started the run."""
    match event:
        case {"inputs": {"full": True | "true"}}:
            return Why.FULL_DISPATCH
        case {"pull_request": {"labels": [*labels]}}:
            names = (str(label.get("name")).lower() for label in labels if isinstance(label, dict))
            return Why.FULL_LABEL if FULL_LABEL in names else None
    return None


def _new_gated_steps(key: str, old: Table, job: Table) -> list[str]:
    known = {_step_print(step) for step in listed(old.get("steps"))}
    return [
        f"{key}/{as_text(step.get('id') or step.get('name') or place)}"
        for place, step in enumerate(map(table, listed(job.get("steps"))), 1)
        if "if" in step and _step_print(step) not in known
    ]


def _job_print(job: Table) -> str:
    kept = _with_text_values(job)
    kept["steps"] = [*map(_step_print, listed(job.get("steps")))]
    for key in ("needs", "runs-on"):  # neither order nor case matters to GitHub
        kept[key] = sorted(_print(each).lower() for each in listed(job.get(key)))
    return _print(kept)


def _step_print(step: object) -> str:
    if not isinstance(step, Table):
        return _print(step)
    kept = _with_text_values(step, "with")
    if _FILTER_ACTION.match(as_text(step.get("uses")).lower()) and isinstance(kept.get("with"), dict):
        kept["with"] = {key: text for key, text in kept["with"].items() if not _FILTER_INPUT.fullmatch(key)}
    if isinstance(script := kept.get("run"), str):
        kept["run"] = script.rstrip("\n")  # all that `run: |` adds to one line
    return _print(kept)


def _with_text_values(owner: Table, *more_keys: str) -> dict[str, Any]:
    """Less its `if`. Variables and an action's inputs arrive as text, so there 20 is "20"."""
    kept = {key: value for key, value in owner.items() if key != "if"}
    for key in ("env", *more_keys):
        if isinstance(values := kept.get(key), Table):
            kept[key] = {
                name: each if isinstance(each, dict | list) else as_text(each)
                for name, each in values.items()
            }
    return kept


def _print(value: object) -> str:
    """Unlike `==`, it tells true from 1."""
    return json.dumps(value, sort_keys=True)
