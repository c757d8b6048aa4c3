"""Playwright's JSON report, as lines of the outcomes file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any

MAX_REPORT_MB = 64
_LONGEST_TEXT = 500
_ENGINES = {
    "firefox": ("firefox",),
    "webkit": ("webkit", "safari", "iphone", "ipad"),
    "chromium": ("chrom", "edge", "pixel", "galaxy", "android"),
}


def read_report(path: str) -> Any:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_REPORT_MB << 20:
            raise ValueError(f"it is over {MAX_REPORT_MB} MB; shard the suite, or attach files by path")
        report = json.load(file)
    if not (isinstance(report, dict) and {"config", "suites", "stats"} <= report.keys()):
        raise ValueError("it is not from Playwright's json reporter")
    return report


def started_ms(report: Any) -> int:
    return _epoch_ms(report["stats"]["startTime"])


def outcomes(report: Any) -> Iterator[dict[str, object]]:
    config = report["config"]
    uses = {each["name"]: each.get("use", {}) for each in config.get("filteredProjects", ())}
    for file_suite in report["suites"]:
        for titles, spec in _specs(file_suite, ()):
            for place, test in enumerate(spec["tests"]):
                results, project = test["results"], test["projectName"]
                at_ms = _epoch_ms(results[0]["startTime"]) if results else started_ms(report)
                status = _status(test)
                identity = json.dumps([spec.get("id"), spec["file"], titles, project, place, at_ms])
                yield {
                    "ts": at_ms,
                    "id": hashlib.sha256(identity.encode()).hexdigest()[:24],
                    "browser": _browser(project, uses.get(project, {})),
                    "project": _text(project),
                    "file": _text(file_suite["file"]),
                    "title": _text(" > ".join(titles)),
                    "attempts": len(results),
                    "status": status,
                    "flaky": status == "passed" and test["status"] == "flaky",
                    "duration_ms": round(sum(max(each["duration"], 0) for each in results)),
                }


def _specs(suite: Any, titles: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for spec in suite["specs"]:
        yield (*titles, spec["title"]), spec
    for inner in suite.get("suites", ()):
        yield from _specs(inner, (*titles, inner["title"]) if inner["title"] else titles)


def _status(test: Any) -> str:
    if test["status"] in ("expected", "flaky"):
        return "expected-failure" if test["expectedStatus"] == "failed" else "passed"
    return {"unexpected": "failed", "skipped": "skipped"}[test["status"]]


def _browser(project: str, use: Any) -> str:
    """Not every version's report has a project's settings, so its name may have to tell."""
    name = (use.get("browserName") or use.get("defaultBrowserType") or project or "chromium").lower()
    return next((engine for engine, words in _ENGINES.items() if any(w in name for w in words)), "other")


def _epoch_ms(stamp: str) -> int:
    return round(datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp() * 1000)


def _text(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
